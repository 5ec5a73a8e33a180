// The throwaway identities with which a host and a plugin authenticate each other.
// The X.509 library is slow to load, so this module is imported only when TLS is on.

import { KeyObject, webcrypto } from "node:crypto";

import x509 from "./x509.cjs";

export interface Identity {
  readonly key: KeyObject;
  /** The self-signed certificate, as DER. */
  readonly certificate: Buffer;
  readonly certificatePEM: string;
}

/** Makes an identity with a P-256 key, the only kind that every known peer accepts. */
export async function newIdentity(): Promise<Identity> {
  const keys = await webcrypto.subtle.generateKey({ name: "ECDSA", namedCurve: "P-256" }, true, ["sign", "verify"]);
  const certificate = await x509.X509CertificateGenerator.createSelfSigned(
    {
      name: "CN=localhost",
      keys,
      signingAlgorithm: { name: "ECDSA", hash: "SHA-256" },
      // The key lasts for one launch, so dates would add nothing but a failure when the clock is
      // wrong.
      notBefore: new Date(0),
      notAfter: new Date("9999-12-31T23:59:59Z"),
      extensions: [
        new x509.SubjectAlternativeNameExtension([{ type: "dns", value: "localhost" }]),
        new x509.BasicConstraintsExtension(true, undefined, true),
        new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature | x509.KeyUsageFlags.keyCertSign, true),
        // The plugin is a client too, when it calls its host.
        new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth, x509.ExtendedKeyUsage.clientAuth]),
      ],
    },
    webcrypto,
  );
  return {
    key: KeyObject.from(keys.privateKey),
    certificate: Buffer.from(certificate.rawData),
    certificatePEM: certificate.toString("pem"),
  };
}

// The throwaway identities with which a host and a plugin authenticate each other.
//
// Node cannot make a certificate, and loading a library for all of X.509 took a third of a launch.
// So the one certificate that a plugin needs is laid out here, after RFC 5280, section 4.1.

import { generateKeyPairSync, randomBytes, sign, X509Certificate, type KeyObject } from "node:crypto";

import asn1 from "./asn1.cjs";

export interface Identity {
  readonly key: KeyObject;
  /** The certificate is self-signed. */
  readonly certificate: X509Certificate;
}

const ids = {
  ecdsaWithSHA256: "1.2.840.10045.4.3.2",
  commonName: "2.5.4.3",
  keyUsage: "2.5.29.15",
  subjectAltName: "2.5.29.17",
  basicConstraints: "2.5.29.19",
  extendedKeyUsage: "2.5.29.37",
  serverAuth: "1.3.6.1.5.5.7.3.1",
  clientAuth: "1.3.6.1.5.5.7.3.2",
} as const;

/** The class of the tags whose meaning depends on their place. */
const contextSpecific = 3;
const tags = { version: 0, dnsName: 2, extensions: 3 } as const;
/** X.509 counts its versions from 0. */
const version3 = 2;
const usages = { digitalSignature: 0x80, keyCertSign: 0x04 } as const;

/** Makes an identity with a P-256 key, the only kind that every known peer accepts. */
export function newIdentity(): Identity {
  const { publicKey, privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  const algorithm = sequence(objectID("ecdsaWithSHA256"));
  const localhost = sequence(objectID("commonName"), new asn1.Utf8String({ value: "localhost" }));
  const name = sequence(new asn1.Set({ value: [localhost] }));
  // The key lasts for one launch, so dates would add nothing but a failure when the clock is wrong.
  const validity = sequence(
    new asn1.UTCTime({ valueDate: new Date(0) }),
    new asn1.GeneralizedTime({ valueDate: new Date("9999-12-31T23:59:59Z") }),
  );
  const contents = sequence(
    explicit(tags.version, new asn1.Integer({ value: version3 })),
    // The first byte keeps the serial number positive.
    new asn1.Integer({ valueHex: Buffer.concat([Buffer.of(1), randomBytes(15)]) }),
    algorithm,
    name,
    validity,
    name,
    asn1.fromBER(publicKey.export({ type: "spki", format: "der" })).result,
    explicit(tags.extensions, extensions()),
  );
  const signature = new asn1.BitString({ valueHex: sign("sha256", Buffer.from(contents.toBER()), privateKey) });
  const certificate = new X509Certificate(Buffer.from(sequence(contents, algorithm, signature).toBER()));
  return { key: privateKey, certificate };
}

function extensions(): asn1.Sequence {
  const idBlock = { tagClass: contextSpecific, tagNumber: tags.dnsName };
  const dnsName = new asn1.Primitive({ idBlock, valueHex: Buffer.from("localhost") });
  const usageBits = Buffer.of(usages.digitalSignature | usages.keyCertSign);
  const usage = new asn1.BitString({ valueHex: usageBits, unusedBits: 2 });
  const yes = new asn1.Boolean({ value: true });
  const extension = (name: keyof typeof ids, value: asn1.BaseBlock, { isCritical = false } = {}): asn1.Sequence =>
    sequence(objectID(name), ...(isCritical ? [yes] : []), new asn1.OctetString({ valueHex: value.toBER() }));
  return sequence(
    extension("subjectAltName", sequence(dnsName)),
    // The peer trusts this certificate as its only authority.
    extension("basicConstraints", sequence(yes), { isCritical: true }),
    extension("keyUsage", usage, { isCritical: true }),
    // The plugin is a client too, when it calls its host.
    extension("extendedKeyUsage", sequence(objectID("serverAuth"), objectID("clientAuth"))),
  );
}

function sequence(...value: asn1.BaseBlock[]): asn1.Sequence {
  return new asn1.Sequence({ value });
}

function objectID(name: keyof typeof ids): asn1.ObjectIdentifier {
  return new asn1.ObjectIdentifier({ value: ids[name] });
}

function explicit(tagNumber: number, value: asn1.BaseBlock): asn1.Constructed {
  return new asn1.Constructed({ idBlock: { tagClass: contextSpecific, tagNumber }, value: [value] });
}

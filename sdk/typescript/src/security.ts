// The credentials of the plugin's server, and of its calls to the host.

import { X509Certificate } from "node:crypto";
import { connect, type NetConnectOpts, type Socket } from "node:net";
import tls from "node:tls";

import { ChannelCredentials, ServerCredentials } from "@grpc/grpc-js";

import { UsageError } from "./errors.js";
import { newIdentity } from "./identity.js";

export interface Security {
  readonly server: ServerCredentials;
  readonly client: () => ChannelCredentials;
  /** Returns a function that passes the host's connections to accept, and closes any other. */
  readonly authenticating: (accept: (socket: Socket) => void) => (socket: Socket) => void;
  /** What a worker needs to do the same. It is absent for plaintext. */
  readonly serverOptions?: tls.TlsOptions;
  /** Connects to the host, without gRPC. */
  readonly dial: (target: NetConnectOpts) => Socket;
  /** The plugin's certificate as DER, which is empty for plaintext. */
  readonly certificate: Buffer;
  /** The tls field of attach details, if the plugin has made its host's identity too. */
  readonly attach?: Readonly<Record<string, string>>;
}

/**
 * Returns mutual TLS that trusts only the host's certificate, or plaintext if the host has sent
 * none.
 */
export function secure(hostPEM: string): Security {
  if (hostPEM === "") {
    return {
      server: ServerCredentials.createInsecure(),
      client: () => ChannelCredentials.createInsecure(),
      authenticating: (accept) => accept,
      dial: (target) => connect(target).setNoDelay(),
      certificate: Buffer.alloc(0),
    };
  }
  try {
    // TLS would ignore a malformed root, and then refuse every connection in silence.
    new X509Certificate(hostPEM);
  } catch (cause) {
    throw new UsageError("PLUGIN_CLIENT_CERT is not a PEM certificate", { cause });
  }
  const own = newIdentity();
  const [host, chain] = [Buffer.from(hostPEM), Buffer.from(own.certificate.toString())];
  const key = Buffer.from(own.key.export({ type: "pkcs8", format: "pem" }));
  const credentials = { ca: host, cert: chain, key, rejectUnauthorized: true };
  const serverOptions = { ...credentials, requestCert: true };
  return {
    server: ServerCredentials.createSsl(host, [{ private_key: key, cert_chain: chain }], true),
    client: () => ChannelCredentials.createSsl(host, key, chain),
    serverOptions,
    authenticating(accept) {
      const server = tls.createServer(serverOptions, accept);
      return (socket) => server.emit("connection", socket);
    },
    dial: (target) => tls.connect({ ...target, ...credentials, servername: "localhost" }).setNoDelay(),
    certificate: own.certificate.raw,
  };
}

/** Makes the host's identity too, since there is no host yet to make its own. */
export function secureForAttach(): Security {
  const host = newIdentity();
  const security = secure(host.certificate.toString());
  const attach = {
    plugin_certificate: security.certificate.toString("base64"),
    host_certificate: host.certificate.raw.toString("base64"),
    host_key: host.key.export({ type: "pkcs8", format: "der" }).toString("base64"),
  };
  return { ...security, attach };
}

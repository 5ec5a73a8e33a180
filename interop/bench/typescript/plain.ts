// The benchmark's plugin as one would write it from docs/protocol.md: the same gRPC and protobuf
// libraries, mutual TLS, and no goplugin. It has no Drain, since handles are an extension.

import "reflect-metadata";

import { KeyObject, webcrypto } from "node:crypto";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Readable, type Writable } from "node:stream";

import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import { Server, ServerCredentials, type handleServerStreamingCall, type handleUnaryCall } from "@grpc/grpc-js";
import * as x509 from "@peculiar/x509";

import { DataSchema, SizeSchema, type Data, type Size } from "./gen/bench/v1/bench_pb.js";

if (process.env.GOPLUGIN_COOKIE !== "bench") {
  console.error("This binary is a plugin.");
  process.exit(1);
}

const keys = await webcrypto.subtle.generateKey({ name: "ECDSA", namedCurve: "P-256" }, true, ["sign", "verify"]);
const certificate = await x509.X509CertificateGenerator.createSelfSigned({
  name: "CN=localhost",
  keys,
  signingAlgorithm: { name: "ECDSA", hash: "SHA-256" },
  extensions: [
    new x509.SubjectAlternativeNameExtension([{ type: "dns", value: "localhost" }]),
    new x509.BasicConstraintsExtension(true),
    new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth, x509.ExtendedKeyUsage.clientAuth]),
  ],
});
const pair = {
  private_key: Buffer.from(KeyObject.from(keys.privateKey).export({ type: "pkcs8", format: "pem" })),
  cert_chain: Buffer.from(certificate.toString("pem")),
};
const credentials = ServerCredentials.createSsl(Buffer.from(process.env.PLUGIN_CLIENT_CERT ?? ""), [pair], true);

function encodeData(data: Data): Buffer {
  const bytes = toBinary(DataSchema, data);
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}

const echo: handleUnaryCall<Data, Data> = (call, respond) => {
  respond(null, call.request);
};

function* chunks(count: bigint): Generator<Data> {
  const chunk = create(DataSchema, { data: new Uint8Array(32 << 10) });
  for (let i = 0; i < count; i++) {
    yield chunk;
  }
}

const stream: handleServerStreamingCall<Size, Data> = (call) => {
  Readable.from(chunks(call.request.size)).pipe(call as Writable);
};

const shutdown: handleUnaryCall<Buffer, Buffer> = () => process.exit(0);

const server = new Server({ "grpc.max_receive_message_length": 256 << 20, "grpc.enable_channelz": 0 });
server.register("/bench.v1.Bench/Echo", echo, encodeData, (bytes) => fromBinary(DataSchema, bytes), "unary");
server.register("/bench.v1.Bench/Stream", stream, encodeData, (bytes) => fromBinary(SizeSchema, bytes), "serverStream");
server.register("/plugin.GRPCController/Shutdown", shutdown, (bytes) => bytes, (bytes) => bytes, "unary");

const socket = join(process.env.PLUGIN_UNIX_SOCKET_DIR ?? tmpdir(), `plugin${process.pid}`);
server.bindAsync(`unix:${socket}`, credentials, (error) => {
  if (error) {
    throw error;
  }
  console.log(`1|1|unix|${socket}|grpc|${Buffer.from(certificate.rawData).toString("base64").replaceAll("=", "")}`);
});

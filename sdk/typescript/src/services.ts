// The protocol's own services. They are registered after the application's, so an application's own
// health or reflection service wins.

import type { DescService } from "@bufbuild/protobuf";
import { status } from "@grpc/grpc-js";

import { lanesPath, receiveOnly, type Inbound, type Route, type Routes } from "./carrier.js";
import { invalidHandle, StatusError } from "./errors.js";
import { encodeStatus, fit, type Failure } from "./failure.js";
import {
  AbandonedCallSchema,
  HandleCountSchema,
  HandleRequestSchema,
  HandleResponseSchema,
  HelloSchema,
  SchemaPartSchema,
  SchemaRequestSchema,
  StacksRequestSchema,
  StacksSchema,
  StdioDataSchema,
  type Hello,
} from "./gen/goplugin/wire/v1/wire_pb.js";
import { controlPath, type Host } from "./host.js";
import type { Ledger } from "./ledger.js";
import { decode, empty, encode, encodeFields, Fields, type Init } from "./messages.js";
import { stdout } from "./output.js";
import { serveReflection } from "./reflection.js";
import { schemaOf } from "./schema.js";
import { describeWaiting, type Running } from "./stacks.js";
import type { Shared } from "./table.js";

/** What the protocol's services ask of the plugin. */
export interface Controls {
  services: readonly DescService[];
  link: () => Host;
  ledger: Ledger;
  running: Iterable<Running>;
  hello: (hello: Hello) => Promise<Init<typeof HelloSchema>>;
  start: () => Promise<void>;
  serveLanes: (stream: Inbound) => Promise<void>;
  shutdown: () => void;
  explain: (thrown: unknown, path: string) => Failure;
  /** Resolves when the streams of these services must end. */
  finished: Promise<void>;
}

export function registerServices(routes: Routes, controls: Controls): void {
  const add = (path: string, kind: Route["kind"], handle: (call: Inbound) => Promise<Uint8Array | undefined>): void => {
    const serve = async (call: Inbound): Promise<void> => {
      try {
        call.end({ response: await handle(call) });
      } catch (thrown) {
        call.end({ failure: fit(controls.explain(thrown, path), controls.link().maxHeaderSize) });
      }
    };
    routes.add(path, { kind, serve });
  };
  const unary = (path: string, handle: (request: Buffer) => Promise<Uint8Array> | Uint8Array): void => {
    add(path, "unary", async (call) => handle(await receiveOnly(call)));
  };
  unary(`${controlPath}Hello`, async (request) =>
    encode(HelloSchema, await controls.hello(decode(HelloSchema, request))),
  );
  unary(`${controlPath}Start`, () => controls.start().then(() => empty));
  unary(`${controlPath}ReadSchema`, (request) => {
    const { package: name, offset, size } = decode(SchemaRequestSchema, request);
    return encode(SchemaPartSchema, { data: schemaOf(name).subarray(offset, offset + size) });
  });
  unary(`${controlPath}Read`, (request) => transfer(controls, request, read));
  unary(`${controlPath}Write`, (request) => transfer(controls, request, write));
  unary(`${controlPath}Close`, async (request) => {
    await controls.link().table.close(decode(HandleRequestSchema, request).id);
    return empty;
  });
  unary(`${controlPath}Abandon`, (request) => abandon(controls, request));
  unary(`${controlPath}CountHandles`, () => encode(HandleCountSchema, { live: BigInt(controls.link().table.size) }));
  unary(`${controlPath}Drain`, () => {
    controls.link().drain();
    return empty;
  });
  unary(`${controlPath}Stacks`, (request) => {
    const size = Math.min(decode(StacksRequestSchema, request).size, controls.link().maxMessageSize / 2);
    return encode(StacksSchema, { text: Buffer.from(describeWaiting(controls.running)).subarray(0, size) });
  });
  unary("/grpc.health.v1.Health/Check", checkHealth);
  unary("/plugin.GRPCController/Shutdown", () => {
    controls.shutdown();
    return empty;
  });
  add(lanesPath, "bidi_streaming", (call) => controls.serveLanes(call).then(() => undefined));
  add("/plugin.GRPCStdio/StreamStdio", "server_streaming", (call) => streamStdout(call, controls.finished));
  for (const version of ["v1", "v1alpha"]) {
    const path = `/grpc.reflection.${version}.ServerReflection/ServerReflectionInfo`;
    add(path, "bidi_streaming", (call) => serveReflection(call, controls.services));
  }
}

/** The request's field 1 is the name of a service, and the response's field 1 is 1 for SERVING. */
function checkHealth(request: Buffer): Buffer {
  if (!["", "plugin"].includes(new Fields(request).string(1))) {
    throw new StatusError(status.NOT_FOUND, "unknown service");
  }
  return encodeFields([1, 1]);
}

/**
 * Closes the handles that the host's caller never saw, and replies when the handler has returned.
 */
async function abandon({ ledger, link }: Controls, request: Buffer): Promise<Uint8Array> {
  const { call, received, unseen } = decode(AbandonedCallSchema, request);
  if (call === 0n) {
    // The notice names no call, only handles in fields that the host's .proto lacks.
    void link().table.takeBack(unseen);
    return empty;
  }
  const returned = ledger.abandon(call.toString());
  // A value that is slow to close must not keep the call's place.
  void link().table.abandon(call.toString(), Number(received));
  await returned;
  return empty;
}

type Moved = Init<typeof HandleResponseSchema>;

/**
 * Serves a read or a write. The operation's error goes in the response, and the call fails only if
 * the handle has ended.
 */
async function transfer(
  controls: Controls,
  bytes: Buffer,
  operation: (shared: Shared, size: number, data: Uint8Array) => Promise<Moved>,
): Promise<Uint8Array> {
  const { id, size, data } = decode(HandleRequestSchema, bytes);
  const { table, chunkSize } = controls.link();
  const failed = (thrown: unknown): Moved => ({ status: encodeStatus(controls.explain(asFailure(thrown), "")) });
  const response = await table.use(id, (shared) => operation(shared, Math.min(size, chunkSize), data).catch(failed));
  return encode(HandleResponseSchema, response);
}

/** Streams report ordinary failures with plain errors, so those are not panics here. */
function asFailure(thrown: unknown): StatusError {
  return thrown instanceof StatusError
    ? thrown
    : new StatusError(status.UNKNOWN, thrown instanceof Error ? thrown.message : String(thrown), { cause: thrown });
}

async function read(shared: Shared, size: number): Promise<Moved> {
  if (!shared.read) {
    throw invalidHandle(status.INVALID_ARGUMENT, "it is not a reader");
  }
  const data = await shared.read(size);
  return data ? { data } : { eof: true };
}

async function write(shared: Shared, _size: number, data: Uint8Array): Promise<Moved> {
  if (!shared.write) {
    throw invalidHandle(status.INVALID_ARGUMENT, "it is not a writer");
  }
  await shared.write(data);
  return { written: data.length };
}

/**
 * The most that one message of the stdio stream carries. It fits within the smallest limit on
 * messages.
 */
const stdioChunk = 1000;

/**
 * Sends stdout to a hashicorp/go-plugin host, which discards the real one. Stderr stays where it
 * is, since a stream would lose last words.
 */
async function streamStdout(call: Inbound, finished: Promise<void>): Promise<undefined> {
  const send = async (data: Buffer): Promise<void> => {
    for (let start = 0; start < data.length; start += stdioChunk) {
      await call.send(encode(StdioDataSchema, { channel: 1, data: data.subarray(start, start + stdioChunk) }));
    }
  };
  stdout.divert((data, done) => void send(data).then(done));
  await Promise.race([finished, new Promise<void>(call.onCancel.bind(call))]);
  stdout.divert(undefined);
}

// Opens the readers, writers and services that the host has shared.

import { Readable, Writable } from "node:stream";

import { status } from "@grpc/grpc-js";

import { makeClient } from "./client.js";
import { Scope, type Context } from "./context.js";
import { invalidHandle } from "./errors.js";
import { makeLocalClient } from "./local.js";
import { Opened } from "./opened.js";
import type { Spec } from "./spec.js";
import type { Handle, ServiceHandle } from "./table.js";

/** The service behind a handle. */
export interface OpenedService<Client> {
  readonly client: Client;
  /** Releases a handle of the host's. One of the plugin's own stays open, since the host still holds it. */
  close(): Promise<void>;
}

/**
 * Returns the reader behind a handle. Its reads end with the context, and nothing is read ahead.
 * Reading to the end, or destroying the stream, closes the handle.
 */
export function openReader(context: Context, handle: Handle | undefined): Readable {
  const opened = new Opened(context, handle);
  return opened.adopt(Readable.from(opened.chunks(), { objectMode: false, highWaterMark: 0 }));
}

/**
 * Returns the writer behind a handle. Its writes end with the context. Ending the stream
 * closes the handle: wait for that, as pipeline does, to know that the host has all the bytes.
 */
export function openWriter(context: Context, handle: Handle | undefined): Writable {
  const opened = new Opened(context, handle);
  const writer = new Writable({
    write(chunk: Buffer, _encoding, done) {
      callBack(opened.write(chunk), done);
    },
    writev(chunks, done) {
      callBack(opened.write(Buffer.concat(chunks.map(({ chunk }) => chunk as Buffer))), done);
    },
    final(done) {
      callBack(opened.close(), done);
    },
  });
  return opened.adopt(writer);
}

/**
 * Returns a client of the service behind a handle. Its calls end with the context.
 * If the plugin shared the handle itself, the client calls the implementation directly.
 */
export function openService<Impl extends object, Client>(
  context: Context,
  spec: Spec<Impl, Client>,
  handle: ServiceHandle | undefined,
): OpenedService<Client> {
  const scope = Scope.of(context);
  const { table } = scope.params.link();
  if (handle?.owner === table.owner) {
    const binding = table.service(handle.id.toString());
    requireService([binding.service.typeName], spec.service.typeName);
    return { client: makeLocalClient(binding, scope) as Client, close: () => Promise.resolve() };
  }
  const opened = new Opened(context, handle);
  requireService(handle?.services ?? [], spec.service.typeName);
  return { client: makeClient(spec.methods, { scope, handle: opened.id }) as Client, close: () => opened.close() };
}

function requireService(services: readonly string[], wanted: string): void {
  if (!services.includes(wanted)) {
    throw invalidHandle(status.INVALID_ARGUMENT, `it is for ${JSON.stringify(services)}, not ${wanted}`);
  }
}

function callBack(work: Promise<void>, done: (error?: Error) => void): void {
  work.then(() => {
    done();
  }, done);
}

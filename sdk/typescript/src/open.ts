// Opens the readers, writers and services that the host has shared.

import { Readable, Writable } from "node:stream";
import { finished } from "node:stream/promises";

import { status } from "@grpc/grpc-js";

import { makeClient } from "./client.js";
import type { Handle, ServiceHandle } from "./contents.js";
import type { Context } from "./context.js";
import { invalidHandle } from "./errors.js";
import { makeLocalClient } from "./local.js";
import { Opened } from "./opened.js";
import { Scope } from "./scope.js";
import type { Spec } from "./spec.js";
import { write } from "./values.js";

/** The service behind a handle. */
export interface OpenedService<Client> {
  readonly client: Client;
  /**
   * Releases a handle of the host's. One of the plugin's own stays open, since the host still holds
   * it.
   */
  close(): Promise<void>;
}

/**
 * Returns the reader behind a handle. Its reads end with the context, and nothing is read ahead.
 * Reading to the end, or destroying the stream, closes the handle.
 */
export function openReader(context: Context, handle: Handle | undefined): Readable {
  const opened = new Opened(context, handle);
  const reader = Readable.from(opened.chunks(), { objectMode: false, highWaterMark: 0 });
  closeWith(reader, opened);
  reader.on("error", () => undefined); // An error that nobody listens for must not end the process.
  return reader;
}

/**
 * Returns the writer behind a handle. Its writes end with the context, and ending the stream closes
 * the handle. The call's reply waits for what the handler has written, and the call fails if a
 * write has failed while nothing listened for the stream's error.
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
  closeWith(writer, opened);
  guardWrites(writer, Scope.of(context));
  return writer;
}

/** Closes a handle when its stream is destroyed. */
function closeWith(stream: Readable | Writable, opened: Opened): void {
  const destroy = stream._destroy.bind(stream);
  stream._destroy = (error, done) => {
    opened.close().catch(() => undefined); // A stream that is given up has no use for that error.
    destroy(error, done);
  };
}

/** Keeps a call from succeeding without the bytes that its handler wrote and did not wait for. */
function guardWrites(writer: Writable, scope: Scope): void {
  let unheard: Error | undefined;
  writer.on("error", (error) => {
    if (writer.listenerCount("error") === 1) {
      unheard = error;
      console.error("a write to the host has failed, and nothing was waiting for it", { error: error.message });
    }
  });
  const forget = scope.addFlush(async () => {
    if (unheard) {
      forget();
      throw unheard;
    }
    await flush(writer);
  });
  writer.on("close", () => {
    if (!unheard) {
      forget();
    }
  });
}

async function flush(writer: Writable): Promise<void> {
  if (writer.destroyed) {
    return;
  }
  if (writer.writableEnded) {
    await finished(writer);
    return;
  }
  while (writer.writableCorked > 0) {
    writer.uncork();
  }
  await write(writer, new Uint8Array());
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

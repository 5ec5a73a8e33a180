// Lets the host use a reader, a writer or a service of the plugin's.

import { Readable, type Writable } from "node:stream";
import { finished } from "node:stream/promises";

import { Scope, type Context } from "./context.js";
import type { Binding } from "./spec.js";
import type { Lease, ServiceHandle, Shared, ShareOptions } from "./table.js";

type Chunk = Uint8Array | string;
type Source = Uint8Array | Iterable<Chunk> | AsyncIterable<Chunk>;

/**
 * Lets the host read some bytes, a stream or a generator. A chunk is taken only when the host asks for
 * more. When the host closes the handle, a stream is destroyed and a generator is ended.
 */
export function shareReader(context: Context, source: Source, options: ShareOptions = {}): Lease {
  return share(context, readerOf(source), options);
}

/** Lets the host write to a stream. Each write waits for the stream, which is ended when the host closes the handle. */
export function shareWriter(context: Context, destination: Writable, options: ShareOptions = {}): Lease {
  return share(context, writerOf(destination), options);
}

/** Lets the host call an implementation. The binding comes from a generated bind function. */
export function shareService(context: Context, binding: Binding, options: ShareOptions = {}): Lease<ServiceHandle> {
  const lease = share(context, { binding }, options);
  return { ...lease, handle: { ...lease.handle, services: [binding.service.typeName] } };
}

function share(context: Context, shared: Shared, options: ShareOptions): Lease {
  const scope = Scope.of(context);
  const host = scope.params.link();
  host.requireHello("handles");
  const lease = host.table.add(shared, options);
  (scope.shared ??= new Set()).add(lease.handle.id);
  return lease;
}

export function readerOf(source: Source): Shared {
  const chunks = source instanceof Uint8Array || typeof source === "string" ? [source] : source;
  if (chunks instanceof Readable) {
    chunks.on("error", () => undefined); // The host gets the error when it reads. Until then, it must not end the process.
  }
  const iterator = Symbol.asyncIterator in chunks ? chunks[Symbol.asyncIterator]() : chunks[Symbol.iterator]();
  let rest: Uint8Array = new Uint8Array();
  let reading = false;
  let failure: { error: unknown } | undefined;
  return {
    async read(size) {
      if (failure) {
        throw failure.error; // An iterator that has failed reports a clean end, which would hide the loss.
      }
      reading = true;
      try {
        while (rest.length === 0) {
          const step = await iterator.next();
          if (step.done) {
            return undefined;
          }
          rest = bytesOf(step.value);
        }
      } catch (error) {
        failure = { error };
        throw error;
      } finally {
        reading = false;
      }
      const data = rest.subarray(0, size);
      rest = rest.subarray(size);
      return data;
    },
    async close() {
      if (chunks instanceof Readable) {
        chunks.destroy();
        return;
      }
      const returned = Promise.resolve(iterator.return?.());
      if (reading) {
        returned.catch(() => undefined); // A generator ends only when its step has, and that may be never.
      } else {
        await returned;
      }
    },
  };
}

function bytesOf(chunk: unknown): Uint8Array {
  if (chunk instanceof Uint8Array) {
    return chunk;
  }
  if (typeof chunk === "string") {
    return Buffer.from(chunk);
  }
  throw new TypeError(`a shared reader must give bytes or strings, and gave a value of type ${typeof chunk}`);
}

export function writerOf(destination: Writable): Shared {
  destination.on("error", () => undefined); // The host gets the error from its write or its Close.
  return {
    write: (data) =>
      new Promise((resolve, reject) => {
        destination.write(data, (error) => {
          if (error) {
            reject(destination.errored ?? error);
          } else {
            resolve();
          }
        });
      }),
    close: () => finished(destination.end(), { readable: false }),
  };
}

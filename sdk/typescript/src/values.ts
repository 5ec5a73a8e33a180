// Serves a handle from bytes, a stream or a generator.

import { Readable, type Writable } from "node:stream";
import { finished } from "node:stream/promises";

import type { Shared } from "./table.js";

type Chunk = Uint8Array | string;
export type Source = Uint8Array | Iterable<Chunk> | AsyncIterable<Chunk>;

export function readerOf(source: Source): Shared {
  const chunks = source instanceof Uint8Array || typeof source === "string" ? [source] : source;
  if (chunks instanceof Readable) {
    muteErrors(chunks);
  }
  const iterator = Symbol.asyncIterator in chunks ? chunks[Symbol.asyncIterator]() : chunks[Symbol.iterator]();
  let rest: Uint8Array = new Uint8Array();
  let reading = false;
  let failure: { error: unknown } | undefined;
  return {
    async read(size) {
      if (failure) {
        // An iterator that has failed reports a clean end, which would hide the loss.
        throw failure.error;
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
      if (isStandardStream(chunks)) {
        return;
      }
      if (chunks instanceof Readable) {
        chunks.destroy();
        return;
      }
      const returned = Promise.resolve(iterator.return?.());
      if (reading) {
        // A generator ends only when its step has, and that may be never.
        returned.catch(() => undefined);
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
  if (typeof chunk !== "string") {
    throw new TypeError(`a shared reader must give bytes or strings, and gave a value of type ${typeof chunk}`);
  }
  if (!chunk.isWellFormed()) {
    throw new TypeError("a shared reader gave a string with half of a surrogate pair; cut text between characters");
  }
  return Buffer.from(chunk);
}

export function writerOf(destination: Writable): Shared {
  muteErrors(destination);
  return {
    write: (data) => write(destination, data),
    async close() {
      if (!isStandardStream(destination)) {
        await finished(destination.end(), { readable: false });
      }
    },
  };
}

/** Resolves when a stream has taken some bytes, and all that were written before them. */
export function write(destination: Writable, data: Uint8Array): Promise<void> {
  return new Promise((resolve, reject) => {
    destination.write(data, (error) => {
      if (error) {
        reject(destination.errored ?? error);
      } else {
        resolve();
      }
    });
  });
}

/** The standard streams belong to the whole process, so they are lent and never closed. */
function isStandardStream(stream: object): boolean {
  return "fd" in stream && (stream.fd === 0 || stream.fd === 1 || stream.fd === 2);
}

const ignore = (): void => undefined;

/** The host gets a stream's error from its next operation. Until then, the process must go on. */
function muteErrors(stream: Readable | Writable): void {
  stream.off("error", ignore); // A stream may be shared any number of times.
  stream.on("error", ignore);
}

// Opens the readers, writers and services that the host has shared.

import { Readable, Writable } from "node:stream";

import { status } from "@grpc/grpc-js";

import { makeClient, Outgoing } from "./client.js";
import { Scope, type Context } from "./context.js";
import { invalidHandle, StatusError } from "./errors.js";
import { decodeStatus } from "./failure.js";
import { HandleRequestSchema, HandleResponseSchema, type HandleResponse } from "./gen/goplugin/wire/v1/wire_pb.js";
import { controlPath, type Host } from "./host.js";
import { makeLocalClient } from "./local.js";
import { decode, encode } from "./messages.js";
import type { Spec } from "./spec.js";
import type { Handle, ServiceHandle } from "./table.js";

/** Keeps a frozen host from hanging the closing of a handle. */
const closeTimeoutMs = 30_000;

/** How often a reader may return no bytes and no error, as in Go's bufio. */
const maxEmptyReads = 100;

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

/** A handle that the host has shared. */
class Opened {
  readonly id: bigint;
  readonly #scope: Scope;
  readonly #host: Host;
  #closed: Promise<void> | undefined;

  constructor(context: Context, handle: Handle | undefined) {
    this.#scope = Scope.of(context);
    this.#host = this.#scope.params.link();
    if (!handle?.owner) {
      throw invalidHandle(status.INVALID_ARGUMENT, "the field is not set");
    }
    if (handle.owner === this.#host.table.owner) {
      throw invalidHandle(status.INVALID_ARGUMENT, "this side shared it, so use the original");
    }
    if (handle.owner !== this.#host.requireHello("handles").handleOwner) {
      throw invalidHandle(status.FAILED_PRECONDITION, "it is not from this host; a handle ends with the process that shared it, and cannot be passed on");
    }
    this.id = handle.id;
  }

  /** Closes the handle when a stream is destroyed, and keeps an error that nobody listens for from ending the process. */
  adopt<S extends Readable | Writable>(stream: S): S {
    const destroy = stream._destroy.bind(stream);
    stream._destroy = (error, done) => {
      this.close().catch(() => undefined); // A stream that is given up has no use for that error.
      destroy(error, done);
    };
    stream.on("error", (error: Error) => {
      if (stream instanceof Writable && stream.listenerCount("error") === 1) {
        console.error("a write to the host has failed, and nothing was waiting for it", { error: error.message });
      }
    });
    return stream;
  }

  async *chunks(): AsyncGenerator<Uint8Array> {
    // Sizes grow, so that a short stream does not cost the host a large buffer.
    for (let size = 16 << 10, emptyReads = 0; ; size = Math.min(2 * size, this.#host.chunkSize)) {
      const response = await this.#call(this.#scope, "Read", { size: Math.min(size, this.#host.chunkSize) });
      if (response.data.length > 0) {
        emptyReads = 0;
        yield response.data;
      }
      throwIfFailed(response);
      if (response.eof) {
        await this.close();
        return;
      }
      if (response.data.length === 0 && ++emptyReads === maxEmptyReads) {
        throw new StatusError(status.UNKNOWN, "the host's reader keeps returning no bytes and no error");
      }
    }
  }

  async write(bytes: Buffer): Promise<void> {
    for (let start = 0; start < bytes.length; start += this.#host.chunkSize) {
      const data = bytes.subarray(start, start + this.#host.chunkSize);
      const response = await this.#call(this.#scope, "Write", { data });
      throwIfFailed(response);
      if (response.written < data.length) {
        throw new StatusError(status.UNKNOWN, "the host's writer took only some of the bytes", { sentinels: ["io.short_write"] });
      }
    }
  }

  close(): Promise<void> {
    if (!this.#closed) {
      // A handle is often closed after its context has ended, and must still be released.
      const scope = new Scope({ link: () => this.#host, deadline: Date.now() + closeTimeoutMs, chain: this.#scope.params.chain });
      this.#closed = this.#call(scope, "Close", {}).then(throwIfFailed);
      // The host's lease usually ends with the call, and a Close that came after the reply would close nothing.
      this.#scope.addChore(this.#closed);
    }
    return this.#closed;
  }

  async #call(scope: Scope, method: string, request: { size?: number; data?: Uint8Array }): Promise<HandleResponse> {
    const bytes = encode(HandleRequestSchema, { ...request, id: this.id });
    return decode(HandleResponseSchema, await new Outgoing(controlPath + method, { scope }).unary(bytes));
  }
}

/** A read or a write can move bytes and also fail, so its error is in the response. */
function throwIfFailed(response: HandleResponse): void {
  if (response.status.length > 0) {
    throw decodeStatus(response.status);
  }
}

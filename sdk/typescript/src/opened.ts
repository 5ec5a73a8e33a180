// Reads, writes and closes a handle that the host has shared.

import { Writable, type Readable } from "node:stream";

import { status } from "@grpc/grpc-js";

import { Outgoing } from "./client.js";
import { Scope, type Context } from "./context.js";
import { invalidHandle, StatusError } from "./errors.js";
import { decodeStatus } from "./failure.js";
import { HandleRequestSchema, HandleResponseSchema, type HandleResponse } from "./gen/goplugin/wire/v1/wire_pb.js";
import { controlPath, type Host } from "./host.js";
import { decode, encode } from "./messages.js";
import type { Handle } from "./table.js";

/** Keeps a frozen host from hanging the closing of a handle. */
const closeTimeoutMs = 30_000;

/** How often a reader may return no bytes and no error, as in Go's bufio. */
const maxEmptyReads = 100;

/** A handle that the host has shared. */
export class Opened {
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

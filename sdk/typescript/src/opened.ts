// Reads, writes and closes a handle that the host has shared.

import { status } from "@grpc/grpc-js";

import type { Handle } from "./contents.js";
import type { Context } from "./context.js";
import { invalidHandle, StatusError } from "./errors.js";
import { decodeStatus } from "./failure.js";
import { HandleRequestSchema, HandleResponseSchema, type HandleResponse } from "./gen/goplugin/wire/v1/wire_pb.js";
import type { Host } from "./host.js";
import { callControl, cleanupTimeoutMs } from "./outgoing.js";
import { Scope } from "./scope.js";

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
      throw invalidHandle(
        status.FAILED_PRECONDITION,
        "it is not from this host; a handle ends with the process that shared it, and cannot be passed on",
      );
    }
    this.id = handle.id;
  }

  async *chunks(): AsyncGenerator<Uint8Array> {
    // Sizes grow, so that a short stream does not cost the host a large buffer.
    let size = Math.min(16 << 10, this.#host.chunkSize);
    let emptyReads = 0;
    for (;;) {
      const response = await this.#call(this.#scope, "Read", { size });
      size = Math.min(2 * size, this.#host.chunkSize);
      emptyReads++;
      if (response.data.length > 0) {
        emptyReads = 0;
        yield response.data;
      }
      throwIfFailed(response);
      if (response.eof) {
        await this.close();
        return;
      }
      if (emptyReads === maxEmptyReads) {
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
        throw new StatusError(status.UNKNOWN, "the host's writer took only some of the bytes", {
          sentinels: ["io.short_write"],
        });
      }
    }
  }

  close(): Promise<void> {
    if (!this.#closed) {
      // A handle is often closed after its context has ended, and must still be released.
      const { handling } = this.#scope.params;
      const scope = new Scope({ link: () => this.#host, deadline: Date.now() + cleanupTimeoutMs, handling });
      this.#closed = this.#call(scope, "Close", {}).then(throwIfFailed);
      // The host's lease usually ends with the call, and a Close that came after the reply would
      // close nothing.
      this.#scope.addChore(this.#closed);
    }
    return this.#closed;
  }

  #call(scope: Scope, name: string, request: { size?: number; data?: Uint8Array }): Promise<HandleResponse> {
    const method = { name, input: HandleRequestSchema, output: HandleResponseSchema };
    return callControl(scope, method, { ...request, id: this.id });
  }
}

/** A read or a write can move bytes and also fail, so its error is in the response. */
function throwIfFailed(response: HandleResponse): void {
  if (response.status.length > 0) {
    throw decodeStatus(response.status);
  }
}

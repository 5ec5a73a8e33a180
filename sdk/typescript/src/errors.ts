import type { Any } from "@bufbuild/protobuf/wkt";
import { status } from "@grpc/grpc-js";

import { shared } from "./copies.js";

/** The instances of StatusError, from every copy of this package. */
const statusErrors = shared("statusErrors", () => new WeakSet());

export interface StatusErrorOptions {
  /**
   * The status's details. Make them with anyPack, and read them with anyUnpack, from
   * "@bufbuild/protobuf/wkt".
   */
  details?: readonly Any[];
  /** The names of the Go errors that this one matches under errors.Is, such as "fs.not_exist". */
  sentinels?: readonly string[];
  cause?: unknown;
}

/**
 * A gRPC status. A handler throws one to fail its call, and a failed call to the host throws one.
 */
export class StatusError extends Error {
  override name = "StatusError";
  readonly code: status;
  readonly details: readonly Any[];
  readonly sentinels: readonly string[];

  constructor(code: status, message: string, options: StatusErrorOptions = {}) {
    super(message, "cause" in options ? { cause: options.cause } : {});
    this.code = code;
    this.details = options.details ?? [];
    this.sentinels = options.sentinels ?? [];
    statusErrors.add(this);
  }

  /** A StatusError from another copy of this package is a StatusError too. */
  static override [Symbol.hasInstance](value: unknown): boolean {
    return this === StatusError ? statusErrors.has(value as object) : super[Symbol.hasInstance](value);
  }
}

export function deadlineExceeded(): StatusError {
  return new StatusError(status.DEADLINE_EXCEEDED, "the deadline has passed");
}

export function drained(): StatusError {
  const message = "ended early, because the process is being replaced or stopped";
  return new StatusError(status.UNAVAILABLE, message, { sentinels: ["goplugin.drained"] });
}

export function invalidHandle(code: status, reason: string): StatusError {
  return new StatusError(code, `invalid handle: ${reason}`, { sentinels: ["goplugin.invalid_handle"] });
}

/**
 * A mistake in how the plugin was set up or run. The message says it all, so no stack is printed.
 */
export class UsageError extends Error {}

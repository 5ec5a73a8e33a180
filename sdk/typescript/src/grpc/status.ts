// gRPC carries a status, and its details, in a call's trailer.

import { status, type Metadata, type StatusObject } from "@grpc/grpc-js";

import type { Outcome } from "../carrier.js";
import { StatusError } from "../errors.js";
import { decodeStatus, encodeStatus, type Failure } from "../failure.js";
import { take } from "../metadata.js";
import { heldCodeKey, unsupported } from "./http2.js";

const detailsKey = "grpc-status-details-bin";

/** Returns what gRPC sends for a failed call, with the handler's trailer. */
export function toGrpc(failure: Failure, trailer: Metadata): StatusObject {
  if (failure.details?.length || failure.sentinels?.length || failure.panic) {
    trailer.set(detailsKey, encodeStatus(failure));
  }
  return { code: failure.code, details: failure.message, metadata: trailer };
}

/** Returns how a call to the host has ended. */
export function fromGrpc({ code: reported, details, metadata: trailer }: StatusObject): Outcome {
  const held = take(trailer, heldCodeKey);
  if (held === undefined && reported === status.OK) {
    return { error: new StatusError(status.INTERNAL, unsupported) };
  }
  // A code that gRPC does not define is passed on as it is.
  // eslint-disable-next-line @typescript-eslint/no-unsafe-enum-assignment
  const code: status = Number(held ?? reported);
  const [encoded] = trailer.get(detailsKey);
  trailer.remove(detailsKey);
  if (code === status.OK) {
    return { trailer };
  }
  return { error: Buffer.isBuffer(encoded) ? decodeStatus(encoded) : new StatusError(code, details), trailer };
}

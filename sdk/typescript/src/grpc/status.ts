// gRPC carries the details of a status in a call's trailer.

import { status, type Metadata, type StatusObject } from "@grpc/grpc-js";

import type { Outcome } from "../carrier.js";
import { StatusError } from "../errors.js";
import { decodeStatus, encodeStatus, type Failure } from "../failure.js";

const detailsKey = "grpc-status-details-bin";

/** Returns what gRPC sends for a failed call, with the handler's trailer. */
export function toGrpc(failure: Failure, trailer: Metadata): StatusObject {
  if (failure.details?.length || failure.sentinels?.length || failure.panic) {
    trailer.set(detailsKey, encodeStatus(failure));
  } else {
    // A trailer that is passed on from another server describes another error.
    trailer.remove(detailsKey);
  }
  return { code: failure.code, details: failure.message, metadata: trailer };
}

/** Returns how a call to the host has ended. */
export function fromGrpc({ code, details, metadata: trailer }: StatusObject): Outcome {
  const [encoded] = trailer.get(detailsKey);
  trailer.remove(detailsKey);
  if (code === status.OK) {
    return { trailer };
  }
  return { error: Buffer.isBuffer(encoded) ? decodeStatus(encoded) : new StatusError(code, details), trailer };
}

// gRPC carries a status, and its details, in a call's trailer.

import type { ClientHttp2Stream } from "node:http2";

import { status, type Metadata, type StatusObject } from "@grpc/grpc-js";

import type { Outcome } from "../carrier.js";
import { StatusError } from "../errors.js";
import { decodeStatus, encodeStatus, type Failure } from "../failure.js";
import { take } from "../metadata.js";

const detailsKey = "grpc-status-details-bin";
const codeKey = "grpc-status";
/** This key never leaves the process. */
const heldCodeKey = "goplugin-status";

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

/**
 * Makes a call's status come after all of its responses.
 *
 * When a call fails, grpc-js drops the responses that have not been read. So grpc-js is told that
 * each call has succeeded, and the true code goes on in the trailer. A write that came after the
 * trailer would fail the call again, so that write is never finished.
 */
export function holdStatusBack(stream: ClientHttp2Stream): void {
  let hasEnded = false;
  stream.on("trailers", (trailers) => {
    hasEnded = true;
    if (trailers[codeKey] !== undefined) {
      trailers[heldCodeKey] = trailers[codeKey];
      trailers[codeKey] = String(status.OK);
    }
  });
  const write = stream.write.bind(stream);
  const guarded = (chunk: Buffer, done: (error?: Error | null) => void): boolean =>
    !hasEnded &&
    write(chunk, (error) => {
      if (!hasEnded) {
        done(error);
      }
    });
  stream.write = guarded as typeof stream.write;
}

/** Returns how a call to the host has ended. */
export function fromGrpc({ code: reported, details, metadata: trailer }: StatusObject): Outcome {
  // A code that gRPC does not define is passed on as it is.
  // eslint-disable-next-line @typescript-eslint/no-unsafe-enum-assignment
  const code: status = Number(take(trailer, heldCodeKey) ?? reported);
  const [encoded] = trailer.get(detailsKey);
  trailer.remove(detailsKey);
  if (code === status.OK) {
    return { trailer };
  }
  return { error: Buffer.isBuffer(encoded) ? decodeStatus(encoded) : new StatusError(code, details), trailer };
}

import { addAbortSignal, Duplex } from "node:stream";

import type { Call } from "@grpc/grpc-js";

/** The private fields that lead from a call down to its HTTP/2 stream, in grpc-js 1.14. */
const pathToStream = ["call", "call", "child", "underlyingCalls", "0", "call", "child", "http2Stream"];

/**
 * Cancels a call whose requests may be unfinished.
 *
 * grpc-js ends the stream of requests in good order just before it resets the stream, so the host's
 * handler could take half of an upload for all of it. Destroying the stream first sends only the
 * reset.
 */
export function cancel(call: Call): void {
  const stream = pathToStream.reduce<unknown>(
    (outer, key) => (outer instanceof Object ? Reflect.get(outer, key) : undefined),
    call,
  );
  if (stream instanceof Duplex && !stream.writableEnded) {
    // Of all errors, only an abort is sent as a cancellation.
    addAbortSignal(AbortSignal.abort(), stream);
  }
  call.cancel();
}

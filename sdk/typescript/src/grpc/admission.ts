// Keeps a call that the host will send again from running twice.
//
// After about a thousand cancellations, Node's HTTP/2 library takes its peer for an attacker. It
// queues a GOAWAY, which says that no later call has run, but goes on passing up later calls until
// that frame has been sent. The host repeats those on a new connection. So a call may start only at
// a moment when its connection has no frame queued.

import type { Http2Session, ServerHttp2Stream } from "node:http2";

/** How many turns of the event loop may pass before a connection counts as stalled. */
const quickChecks = 16;

/** The calls that wait on each connection, in the order in which they came. */
const waiting = new WeakMap<Http2Session, (() => void)[]>();

/** Calls start as soon as the stream can no longer be refused, unless it has closed by then. */
export function admit(stream: ServerHttp2Stream, start: () => void): void {
  const { session } = stream;
  if (!session || (!waiting.has(session) && isFlushed(session) && !stream.closed)) {
    start();
    return;
  }
  // A stream that is refused reports an error, which would end the process.
  stream.on("error", () => undefined);
  const queue = waiting.get(session) ?? awaitFlush(session);
  queue.push(() => {
    if (stream.closed || stream.destroyed) {
      stream.destroy();
      return;
    }
    start();
    if (stream.readableEnded) {
      // A stream with no requests ends even if nothing reads it, and gRPC was not listening then.
      stream.emit("end");
    }
  });
}

function isFlushed(session: Http2Session): boolean {
  return !session.state.outboundQueueSize;
}

/**
 * Node has no event for a flush, which normally comes within one turn of the event loop. A stalled
 * connection is checked less often.
 */
function awaitFlush(session: Http2Session): (() => void)[] {
  const queue: (() => void)[] = [];
  const check = (tries: number): void => {
    if (isFlushed(session)) {
      waiting.delete(session);
      queue.forEach((start) => {
        start();
      });
    } else if (tries < quickChecks) {
      setImmediate(check, tries + 1);
    } else {
      setTimeout(check, 1, tries);
    }
  };
  waiting.set(session, queue);
  setImmediate(check, 1);
  return queue;
}

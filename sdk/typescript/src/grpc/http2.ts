// Mends the HTTP/2 servers and connections that grpc-js makes for the runtime.
//
// grpc-js has no option or hook for any of this, so the runtime comes between grpc-js and Node's
// public functions. That uses nothing private, but assumes that grpc-js calls those functions. If a
// release of grpc-js stops doing so, the launch or the call fails with the text of unsupported.

import http2, { type ClientHttp2Stream, type Http2Server, type IncomingHttpHeaders } from "node:http2";
import { addAbortSignal } from "node:stream";

import { UsageError } from "../errors.js";
import { maxHeaderSize } from "../metadata.js";

export const unsupported =
  "the installed @grpc/grpc-js does not use node:http2 as goplugin's runtime expects; upgrade the runtime, " +
  "or install the lowest version of @grpc/grpc-js that the runtime allows";

const codeKey = "grpc-status";
/** The key of a call's true code in its trailer. It never leaves the process. */
export const heldCodeKey = "goplugin-status";

/**
 * Node cannot decode a header of over 64 KiB, but does not tell its peer so. When one arrives, the
 * connection stops without closing, and every call on it hangs. A peer that knows the limit fails
 * the one call instead.
 */
function withLimits<Options extends http2.SessionOptions>(options: Options): Options {
  const settings = { ...options.settings, maxHeaderListSize: maxHeaderSize };
  // HTTP/2 counts 32 bytes for each header beside its text. Node's default is 128 headers.
  return { ...options, maxHeaderListPairs: maxHeaderSize / 32, settings };
}

/** Runs make, in which grpc-js makes a server. It gives that server the limits, and returns it. */
export function captureServer<T>(make: () => T): { made: T; server: Http2Server } {
  const { createServer, createSecureServer } = http2;
  const servers: Http2Server[] = [];
  const capturing = (create: (options: object) => unknown) => (options: object) => {
    const server = create(withLimits(options)) as Http2Server;
    servers.push(server);
    return server;
  };
  Object.assign(http2, { createServer: capturing(createServer), createSecureServer: capturing(createSecureServer) });
  try {
    const made = make();
    const [server] = servers;
    if (!server?.listenerCount("stream")) {
      throw new UsageError(unsupported);
    }
    return { made, server };
  } finally {
    Object.assign(http2, { createServer, createSecureServer });
  }
}

/** The authorities of the hosts that the plugin has called. */
const authorities = new Set<string>();

/** Mends the connections that grpc-js makes to a target, and leaves all others alone. */
export function prepareConnections(target: string): void {
  if (authorities.size === 0) {
    http2.connect = new Proxy(http2.connect, {
      apply(connect, self, args: [string | URL, http2.ClientSessionOptions?]): unknown {
        const [url, options] = args;
        if (!options?.createConnection || !authorities.has(String(url).replace(/^https?:\/\//, ""))) {
          return Reflect.apply(connect, self, args);
        }
        const session = connect(url, withLimits(options));
        const request = session.request.bind(session);
        session.request = (headers, requestOptions) => {
          const stream = request(headers, requestOptions);
          stream.on("response", separateValues).on("trailers", separateValues);
          holdStatusBack(stream);
          resetWithoutEnding(stream);
          return stream;
        };
        return session;
      },
    });
  }
  authorities.add(target.startsWith("unix:") ? "localhost" : target.replace(/^ipv[46]:/, ""));
}

/**
 * Makes a call's status come after all of its responses.
 *
 * When a call fails, grpc-js drops the responses that have not been read. So grpc-js is told that
 * each call has succeeded, and the true code goes on in the trailer. A write that came after the
 * trailer would fail the call again, so that write is never finished.
 */
function holdStatusBack(stream: ClientHttp2Stream): void {
  let hasEnded = false;
  const hold = (headers: IncomingHttpHeaders): void => {
    if (headers[codeKey] !== undefined) {
      hasEnded = true;
      headers[heldCodeKey] = headers[codeKey];
      headers[codeKey] = "0";
    }
  };
  // A call that sends nothing else has its status in its header.
  stream.on("response", hold).on("trailers", hold);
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

/**
 * Node's close ends a stream of requests in good order just before it resets the stream, so the
 * host's handler could take half of an upload for all of it. Destroying the stream sends only the
 * reset.
 */
function resetWithoutEnding(stream: ClientHttp2Stream): void {
  const close = stream.close.bind(stream);
  stream.close = (code, callback) => {
    if (stream.writableEnded) {
      close(code, callback);
    } else {
      // Of all errors, only an abort is sent as a cancellation.
      addAbortSignal(AbortSignal.abort(), stream);
    }
  };
}

/**
 * Gives each repeated key its own values again. Node joins them with commas, and for a key such as
 * authorization keeps only the first. The raw headers are keys and values in turn.
 */
export function separateValues(headers: IncomingHttpHeaders, _flags: number, raw: readonly string[]): void {
  if (raw.length === 2 * Object.keys(headers).length) {
    return;
  }
  const values = new Map<string, string[]>();
  for (let i = 0; i < raw.length; i += 2) {
    const [key = "", value = ""] = raw.slice(i, i + 2);
    const found = values.get(key) ?? [];
    found.push(value);
    values.set(key, found);
  }
  for (const [key, found] of values) {
    if (found.length > 1) {
      headers[key] = found;
    }
  }
}

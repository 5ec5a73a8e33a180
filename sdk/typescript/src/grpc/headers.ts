// How Node receives headers.
//
// Node cannot decode a header of over 64 KiB, but does not tell its peer so. When one arrives, the
// connection stops without closing, and every call on it hangs. A peer that knows the limit fails
// the one call instead. grpc-js has no option for these limits, so they are added to the options
// that it gives to Node.

import http2, { type IncomingHttpHeaders } from "node:http2";

import type { Server } from "@grpc/grpc-js";

import { maxHeaderSize } from "../metadata.js";
import { holdStatusBack } from "./status.js";

/**
 * HTTP/2 counts 32 bytes for each header beside its text, so no list within the size has more.
 * Node's default is 128.
 */
const maxHeaderListPairs = maxHeaderSize / 32;

function withLimits<Options extends http2.SessionOptions>(options: Options): Options {
  const settings = { ...options.settings, maxHeaderListSize: maxHeaderSize };
  return { ...options, maxHeaderListPairs, settings };
}

/** Applies the limits to a server that has no connections yet. */
export function limitRequestHeaders(server: Server): void {
  Reflect.set(
    server,
    "commonServerOptions",
    withLimits(Reflect.get(server, "commonServerOptions") as http2.ServerOptions),
  );
}

/** The authorities of the hosts that the plugin has called. */
const authorities = new Set<string>();

/**
 * Applies the limits to the connections that grpc-js makes to a target, and keeps grpc-js from
 * losing a repeated header or a response there. Connections to other servers are left alone.
 */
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
          return stream;
        };
        return session;
      },
    });
  }
  authorities.add(target.startsWith("unix:") ? "localhost" : target.replace(/^ipv[46]:/, ""));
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

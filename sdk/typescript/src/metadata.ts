// Metadata: the keys that are meant for the runtime, and what Node would drop or merge.

import type { IncomingHttpHeaders } from "node:http2";

import { status, type Metadata } from "@grpc/grpc-js";

import { StatusError } from "./errors.js";

/** The keys that are meant for the runtime. */
export const marks = {
  handle: "goplugin-handle",
  nested: "goplugin-nested",
  chain: "goplugin-chain",
  within: "goplugin-within",
  call: "goplugin-call",
  /** This key never leaves the process. See server.ts. */
  distantTimeout: "goplugin-timeout-ms",
} as const;

export type Marks = Record<keyof typeof marks, string | undefined>;

/** Removes the runtime's keys, so that a handler that forwards its metadata leaves them out. */
export function takeMarks(metadata: Metadata): Marks {
  const take = (key: string): string | undefined => {
    const value = metadata.get(key).at(-1);
    metadata.remove(key);
    return value?.toString();
  };
  return {
    handle: take(marks.handle),
    nested: take(marks.nested),
    chain: take(marks.chain),
    within: take(marks.within),
    call: take(marks.call),
    distantTimeout: take(marks.distantTimeout),
  };
}

/** Fails for the one key that grpc-js loses, since it copies metadata through plain objects. */
export function refuseProtoKey(metadata: Metadata): void {
  if (metadata.get("__proto__").length > 0) {
    throw new StatusError(status.INVALID_ARGUMENT, "the metadata key __proto__ cannot pass through gRPC in Node");
  }
}

// Node throws for these headers, or for a second value of those below. By then grpc-js is out of
// the handler's reach, and the exception would end the process or the connection.
const forbiddenKey = /^(connection|http2-settings|keep-alive|proxy-connection|transfer-encoding|upgrade)$/;
const singleValueKeys = new Set(
  `access-control-allow-credentials access-control-max-age access-control-request-method age authorization
  content-encoding content-language content-length content-location content-md5 content-range content-type date dnt
  etag expires from host if-match if-modified-since if-none-match if-range if-unmodified-since last-modified location
  max-forwards proxy-authorization range referer retry-after tk upgrade-insecure-requests user-agent
  x-content-type-options`.split(/\s+/),
);

/** Fails unless all of the metadata can be sent. */
export function checkSendable(metadata: Metadata): void {
  refuseProtoKey(metadata);
  for (const [key, values] of Object.entries(metadata.toJSON())) {
    if (forbiddenKey.test(key) || (key === "te" && values.join() !== "trailers")) {
      throw new StatusError(status.INVALID_ARGUMENT, `HTTP/2 does not allow the metadata key ${key}`);
    }
    if (values.length > 1 && singleValueKeys.has(key)) {
      throw new StatusError(status.INVALID_ARGUMENT, `Node can send only one value for the metadata key ${key}`);
    }
  }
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

// Metadata: the keys that are meant for the runtime, and those that gRPC in Node cannot send.

import { status, type Metadata } from "@grpc/grpc-js";

import { StatusError } from "./errors.js";

/** The plugin's limit on a call's metadata, or an error's details. Node can decode no more. */
export const maxHeaderSize = 64 << 10;

/** The keys that are meant for the runtime. */
const markKeys = {
  handle: "goplugin-handle",
  nested: "goplugin-nested",
  chain: "goplugin-chain",
  within: "goplugin-within",
  call: "goplugin-call",
} as const;

export type Marks = { [Name in keyof typeof markKeys]?: string | undefined };

/** Removes the runtime's keys, so that a handler that forwards its metadata leaves them out. */
export function takeMarks(metadata: Metadata): Marks {
  return {
    handle: take(metadata, markKeys.handle),
    nested: take(metadata, markKeys.nested),
    chain: take(metadata, markKeys.chain),
    within: take(metadata, markKeys.within),
    call: take(metadata, markKeys.call),
  };
}

/** Removes a key, and returns its last value. */
export function take(metadata: Metadata, key: string): string | undefined {
  const value = metadata.get(key).at(-1);
  metadata.remove(key);
  return value?.toString();
}

/** Returns a copy of some metadata that has the runtime's keys too. */
export function withMarks(metadata: Metadata, marks: Marks): Metadata {
  const marked = metadata.clone();
  for (const [name, value] of Object.entries(marks)) {
    if (value !== undefined) {
      marked.set(markKeys[name as keyof Marks], value);
    }
  }
  return marked;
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

const reservedKey = /^(:.*|connection|content-type|host|te|user-agent|grpc-(?!(trace|tags)-bin$).*)$/;

/** Reports whether HTTP/2 or gRPC's protocol has a use of its own for a key. */
export function isReserved(key: string): boolean {
  return reservedKey.test(key);
}

/**
 * Returns what can be sent of a response's metadata. Reserved keys are left out, since they
 * describe another call, whose metadata the handler is passing on.
 */
export function forResponse(metadata: Metadata): Metadata {
  refuseProtoKey(metadata);
  const sendable = metadata.clone();
  for (const key of Object.keys(metadata.toJSON()).filter(isReserved)) {
    sendable.remove(key);
  }
  checkSendable(sendable);
  return sendable;
}

/** Fails for a lane's head that is over the plugin's limit, which no option of the host raises. */
export function checkHeadSize(size: number): void {
  if (size > maxHeaderSize) {
    const message = `the host's metadata or error has ${size} bytes, and a TypeScript plugin takes ${maxHeaderSize}`;
    throw new StatusError(status.RESOURCE_EXHAUSTED, `${message}; send large values in a message`);
  }
}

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

// How a thrown value becomes a gRPC status, and a status becomes an error again.

import { inspect } from "node:util";

import type { Any } from "@bufbuild/protobuf/wkt";
import { status } from "@grpc/grpc-js";

import { StatusError } from "./errors.js";
import { ErrorDetailSchema } from "./gen/goplugin/wire/v1/wire_pb.js";
import { decode, encode, encodeFields, Fields } from "./messages.js";

const errorDetailURL = `type.googleapis.com/${ErrorDetailSchema.typeName}`;

// A status travels in a header, so its text is bounded.
const maxErrorText = 1 << 20;
const maxPanicText = 16 << 10;
const maxQuotedText = 512;
/** The room that a status leaves for the headers beside it. */
const otherHeaders = 1 << 10;

/** Node's codes for the errors that Go has sentinels for. */
const systemSentinels = new Map([
  ["ENOENT", "fs.not_exist"],
  ["EEXIST", "fs.exist"],
  ["ENOTEMPTY", "fs.exist"],
  ["EACCES", "fs.permission"],
  ["EPERM", "fs.permission"],
]);

/** The classes of errors that the host knows by name. */
export type Sentinels = Readonly<Record<string, abstract new (...args: never[]) => Error>>;

/** An error on its way to the host. */
export interface Failure {
  code: status;
  message: string;
  details?: readonly Any[];
  sentinels?: readonly string[];
  panic?: { value: string; stack: string };
}

/**
 * Describes a thrown value. It is a panic unless it is a status, an abort or a sentinel, or has a
 * sentinel among its causes.
 */
export function failureOf(thrown: unknown, known: Sentinels): Failure {
  try {
    const sentinels = sentinelsOf(thrown, known);
    const reason =
      thrown instanceof Error && thrown.name === "AbortError" && thrown.cause instanceof Error ? thrown.cause : thrown;
    if (reason instanceof StatusError) {
      // A thrown error must not read as success.
      const code = Number.isInteger(reason.code) && reason.code > status.OK ? reason.code : status.UNKNOWN;
      return { code, message: reason.message, details: reason.details, sentinels };
    }
    if (reason instanceof DOMException && reason.name === "TimeoutError") {
      return { code: status.DEADLINE_EXCEEDED, message: reason.message, sentinels };
    }
    if (thrown instanceof Error && (thrown.name === "AbortError" || sentinels.length > 0)) {
      return {
        code: thrown.name === "AbortError" ? status.CANCELLED : status.UNKNOWN,
        message: thrown.message,
        sentinels,
      };
    }
    return panicOf(
      thrown instanceof Error || typeof thrown === "string" ? String(thrown) : inspect(thrown),
      inspect(thrown),
    );
  } catch {
    return panicOf("a value that throws when it is examined", "");
  }
}

function panicOf(value: string, stack: string): Failure {
  // A JavaScript stack starts with the message, so a long message would crowd out the frames.
  const frames = stack.indexOf("\n    at ");
  const shortened = frames < 0 ? stack : clip(stack.slice(0, frames), maxPanicText / 4) + stack.slice(frames);
  const panic = { value: clip(value, maxPanicText), stack: clip(shortened, maxPanicText) };
  return { code: status.INTERNAL, message: `panic: ${panic.value}`, panic };
}

function sentinelsOf(thrown: unknown, known: Sentinels): string[] {
  const names = new Set<string>();
  const seen = new Set<unknown>();
  for (let error = thrown; error instanceof Error && !seen.has(error); error = error.cause) {
    seen.add(error);
    const system = "code" in error && typeof error.code === "string" ? systemSentinels.get(error.code) : undefined;
    const own = error instanceof StatusError ? error.sentinels : [];
    const registered = Object.entries(known).flatMap(([name, type]) => (error instanceof type ? [name] : []));
    for (const name of [...own, ...registered, ...(system === undefined ? [] : [system])]) {
      names.add(name);
    }
  }
  return [...names].sort();
}

/**
 * Cuts text to about size bytes. It also repairs half of a surrogate pair, on which gRPC's encoder
 * would throw.
 */
function clip(text: string, size: number): string {
  const bytes = Buffer.from(text);
  return bytes.length > size ? `${bytes.toString("utf8", 0, size)}...` : bytes.toString();
}

/**
 * Returns a failure that fits within a host's limit on headers, where 0 means the highest. Far past
 * that limit, the host would drop the whole connection.
 */
export function fit(failure: Failure, hostLimit: number): Failure {
  const limit = hostLimit || 16 << 20;
  const message = clip(failure.message, Math.min(maxErrorText, limit >> 3));
  const shortened = { ...failure, message };
  // gRPC's protocol sends the text with percent signs, and the whole status again in base 64.
  const size = 3 * Buffer.byteLength(message) + (4 * encodeStatus(shortened).length) / 3;
  if (size + otherHeaders <= limit) {
    return shortened;
  }
  const refusal = `the details of an error are over the host's limit of ${limit} bytes on headers`;
  return { code: status.RESOURCE_EXHAUSTED, message: `${refusal}; the error was: ${clip(message, maxQuotedText)}` };
}

/** Returns a serialized google.rpc.Status. */
export function encodeStatus({ code, message, details = [], sentinels = [], panic }: Failure): Buffer {
  const packed = details.map((detail) => encodeFields([1, detail.typeUrl], [2, detail.value]));
  if (sentinels.length > 0 || panic) {
    const own = encode(ErrorDetailSchema, { sentinels: [...sentinels], ...(panic && { panic }) });
    packed.push(encodeFields([1, errorDetailURL], [2, own]));
  }
  return encodeFields([1, code], [2, clip(message, maxErrorText)], ...packed.map((any) => [3, any] as const));
}

/** Reads a serialized google.rpc.Status. */
export function decodeStatus(bytes: Uint8Array): StatusError {
  const fields = new Fields(bytes);
  const details: Any[] = [];
  let sentinels: string[] = [];
  for (const any of fields.repeated(3).map((packed) => new Fields(packed))) {
    const [typeUrl, value] = [any.string(1), any.bytes(2) ?? new Uint8Array()];
    if (typeUrl !== errorDetailURL) {
      details.push({ $typeName: "google.protobuf.Any", typeUrl, value });
      continue;
    }
    sentinels = decode(ErrorDetailSchema, value).sentinels;
  }
  // A code that gRPC does not define is passed on as it is.
  // eslint-disable-next-line @typescript-eslint/no-unsafe-enum-assignment
  return new StatusError(fields.int32(1), fields.string(2), { details, sentinels });
}

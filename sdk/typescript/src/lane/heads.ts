// The heads of a lane's frames, which carry what gRPC puts in HTTP/2's headers.

import { Metadata } from "@grpc/grpc-js";

import type { Opening } from "../carrier.js";
import { encodeStatus, type Failure } from "../failure.js";
import {
  LaneCallSchema,
  LaneResultSchema,
  type Metadata as Entry,
  type MetadataSchema,
} from "../gen/goplugin/wire/v1/wire_pb.js";
import { decode, empty, encode, type Init } from "../messages.js";
import { withMarks } from "../metadata.js";

/** The keys that gRPC drops or interprets. */
const reservedKey =
  /^(:.*|content-type|host|te|user-agent|grpc-((accept-)?encoding|message(-type)?|status(-details-bin)?|timeout))$/;

const nanosecondsInMs = 1_000_000n;
const maxInt64 = 2n ** 63n - 1n;

export interface CallHead {
  readonly path: string;
  readonly metadata: Metadata;
  /** In milliseconds, or Infinity. */
  readonly timeout: number;
  /** The deadline by the caller's clock, in milliseconds since 1970, or Infinity. */
  readonly sentDeadline: number;
}

/** Returns undefined if gRPC would not pass the metadata on as it is. */
export function encodeCall({ path, deadline, metadata, marks }: Opening): Buffer | undefined {
  const entries = entriesOf(withMarks(metadata, marks));
  if (entries.some(isReserved)) {
    return undefined;
  }
  const times = { timeout: nanoseconds(Math.max(deadline - Date.now(), 1)), deadline: nanoseconds(deadline) };
  return encode(LaneCallSchema, { method: path, metadata: entries, ...times });
}

export function decodeCall(head: Buffer): CallHead {
  const { method, metadata, timeout, deadline } = decode(LaneCallSchema, head);
  return {
    path: method,
    metadata: metadataOf(metadata),
    timeout: milliseconds(timeout),
    sentDeadline: milliseconds(deadline),
  };
}

export function encodeHeader(header: Metadata): Buffer {
  return encode(LaneResultSchema, { header: sendable(header) });
}

export function encodeEnding(failure: Failure | undefined, trailer: Metadata | undefined): Buffer {
  if (!failure && !trailer) {
    return empty;
  }
  return encode(LaneResultSchema, {
    status: failure ? encodeStatus(failure) : empty,
    trailer: trailer ? sendable(trailer) : [],
  });
}

export function metadataOf(entries: readonly Entry[]): Metadata {
  const metadata = new Metadata();
  for (const { key, values } of entries) {
    for (const value of values) {
      const bytes = Buffer.from(value);
      metadata.add(key, key.endsWith("-bin") ? bytes : bytes.toString("latin1"));
    }
  }
  return metadata;
}

function entriesOf(metadata: Metadata): Init<typeof MetadataSchema>[] {
  return Object.entries(metadata.toJSON()).map(([key, values]) => ({
    key,
    values: values.map((value) => Buffer.from(value)),
  }));
}

function sendable(metadata: Metadata): Init<typeof MetadataSchema>[] {
  return entriesOf(metadata).filter((entry) => !isReserved(entry));
}

function isReserved({ key = "" }: Init<typeof MetadataSchema>): boolean {
  return reservedKey.test(key);
}

/** On the wire, 0 stands for a time that never comes. */
function nanoseconds(ms: number): bigint {
  const exact = ms === Infinity ? 0n : BigInt(Math.max(Math.ceil(ms), 1)) * nanosecondsInMs;
  return exact > maxInt64 ? 0n : exact;
}

function milliseconds(ns: bigint): number {
  return ns === 0n ? Infinity : Math.ceil(Number(ns) / 1e6);
}

// The heads of a lane's frames, which carry what gRPC puts in HTTP/2's headers.

import { BinaryReader } from "@bufbuild/protobuf/wire";
import { Metadata } from "@grpc/grpc-js";

import type { Opening } from "../carrier.js";
import { encodeStatus, type Failure } from "../failure.js";
import {
  LaneCallSchema,
  LaneResultSchema,
  MetadataSchema,
  type Metadata as Entry,
} from "../gen/goplugin/wire/v1/wire_pb.js";
import { decode, empty, encode, type Init } from "../messages.js";
import { isReserved, withMarks } from "../metadata.js";

/** The first byte of the field LaneCall.method, which most heads have and no other. */
const methodTag = 0x0a;

const nanosecondsInMs = 1_000_000n;
const maxInt64 = 2n ** 63n - 1n;

export interface CallHead {
  path: string;
  metadata: Metadata | undefined;
  /** In milliseconds, or Infinity. */
  timeout: number;
  /** The deadline by the caller's clock, in milliseconds since 1970, or Infinity. */
  sentDeadline: number;
}

/** Returns undefined if gRPC would not pass the metadata on as it is. */
export function encodeCall({ path, deadline, metadata, marks }: Opening): Uint8Array | undefined {
  const entries = entriesOf(withMarks(metadata, marks));
  if (entries.some(({ key = "" }) => isReserved(key))) {
    return undefined;
  }
  const times = { timeout: nanoseconds(Math.max(deadline - Date.now(), 1)), deadline: nanoseconds(deadline) };
  return encode(LaneCallSchema, { method: path, metadata: entries, ...times });
}

/** Every call has a head, and decoding that by its schema costs more than a small request does. */
export function decodeCall(head: Buffer): CallHead {
  const call: CallHead = { path: "", metadata: undefined, timeout: Infinity, sentDeadline: Infinity };
  if (head[0] === methodTag && head[1] === head.length - 2 && head.length - 2 < 0x80) {
    call.path = head.toString("utf8", 2);
    return call;
  }
  const { field } = LaneCallSchema;
  for (const reader = new BinaryReader(head); reader.pos < reader.len; ) {
    const [number, type] = reader.tag();
    if (number === field.method.number) {
      call.path = reader.string();
    } else if (number === field.timeout.number) {
      call.timeout = milliseconds(reader.int64());
    } else if (number === field.deadline.number) {
      call.sentDeadline = milliseconds(reader.int64());
    } else if (number === field.metadata.number) {
      call.metadata ??= new Metadata();
      addEntry(call.metadata, decode(MetadataSchema, reader.bytes()));
    } else {
      reader.skip(type, number);
    }
  }
  return call;
}

export function encodeHeader(header: Metadata): Uint8Array {
  return encode(LaneResultSchema, { header: entriesOf(header) });
}

export function encodeEnding(failure: Failure | undefined, trailer: Metadata | undefined): Uint8Array {
  if (!failure && !trailer) {
    return empty;
  }
  return encode(LaneResultSchema, {
    status: failure ? encodeStatus(failure) : empty,
    trailer: trailer ? entriesOf(trailer) : [],
  });
}

export function metadataOf(entries: readonly Entry[]): Metadata {
  const metadata = new Metadata();
  for (const entry of entries) {
    addEntry(metadata, entry);
  }
  return metadata;
}

function addEntry(metadata: Metadata, { key, values }: Entry): void {
  for (const value of values) {
    const bytes = Buffer.from(value);
    metadata.add(key, key.endsWith("-bin") ? bytes : bytes.toString("latin1"));
  }
}

function entriesOf(metadata: Metadata): Init<typeof MetadataSchema>[] {
  return Object.entries(metadata.toJSON()).map(([key, values]) => ({
    key,
    values: values.map((value) => Buffer.from(value)),
  }));
}

/** On the wire, 0 stands for a time that never comes. */
function nanoseconds(ms: number): bigint {
  const exact = ms === Infinity ? 0n : BigInt(Math.max(Math.ceil(ms), 1)) * nanosecondsInMs;
  return exact > maxInt64 ? 0n : exact;
}

function milliseconds(ns: bigint | string): number {
  return Math.ceil(Number(ns) / 1e6) || Infinity;
}

// Encoding of generated messages, and of the few that belong to other projects' .proto files.

import { create, fromBinary, toBinary, type DescMessage, type MessageInitShape, type MessageShape } from "@bufbuild/protobuf";
import { BinaryReader, BinaryWriter, configureTextEncoding, getTextEncoding, WireType } from "@bufbuild/protobuf/wire";
import { status } from "@grpc/grpc-js";

import { StatusError } from "./errors.js";

// protobuf-es takes U+FEFF at the start of a string for a byte order mark and drops it, although it is a part of the value.
const textEncoding = getTextEncoding();
if (textEncoding.decodeUtf8(Buffer.from("\uFEFF")) === "") {
  configureTextEncoding({
    ...textEncoding,
    decodeUtf8: (bytes, strict) => (bytes[0] === 0xef && bytes[1] === 0xbb && bytes[2] === 0xbf ? "\uFEFF" : "") + textEncoding.decodeUtf8(bytes, strict),
  });
}

/** A message, or a plain object with some of its fields. */
export type Init<Schema extends DescMessage> = MessageInitShape<Schema>;

/** What a handler with one response returns. */
export type Reply<Schema extends DescMessage> = Init<Schema> | Promise<Init<Schema>>;

/** Messages to send, such as those of a generator. Each is taken only when the one before it has been sent. */
export type Stream<Schema extends DescMessage> = AsyncIterable<Init<Schema>> | Iterable<Init<Schema>>;

/** The encoding of any message with no fields set. */
export const empty = Buffer.alloc(0);

/** Stands in for gRPC's serializers. The runtime encodes messages itself, since gRPC would hide why one cannot be encoded. */
export const raw = (bytes: Buffer): Buffer => bytes;

export function encode<Schema extends DescMessage>(schema: Schema, message: Init<Schema>): Buffer {
  const given: unknown = message; // A handler in JavaScript may return anything.
  if (typeof given !== "object" || given === null) {
    throw new TypeError(`expected an object with the fields of ${schema.typeName}, and got ${String(given)}`);
  }
  return asBuffer(toBinary(schema, create(schema, message)));
}

export function decode<Schema extends DescMessage>(schema: Schema, bytes: Uint8Array): MessageShape<Schema> {
  try {
    return fromBinary(schema, bytes);
  } catch (cause) {
    throw new StatusError(status.INTERNAL, `the message is not a valid ${schema.typeName}: ${String(cause)}`, { cause });
  }
}

/** A field's number and value. A number is an int32, and anything else has a length. */
type Field = readonly [number, number | string | Uint8Array];

export function encodeFields(...fields: Field[]): Buffer {
  const writer = new BinaryWriter();
  for (const [number, value] of fields) {
    if (typeof value === "number") {
      writer.tag(number, WireType.Varint).int32(value);
    } else {
      writer.tag(number, WireType.LengthDelimited).bytes(typeof value === "string" ? Buffer.from(value) : value);
    }
  }
  return asBuffer(writer.finish());
}

/** Reads a message that has no schema here. */
export class Fields {
  readonly #numbers = new Map<number, number>();
  readonly #bytes: [number, Buffer][] = [];

  constructor(message: Uint8Array) {
    for (const reader = new BinaryReader(message); reader.pos < reader.len; ) {
      const [number, type] = reader.tag();
      if (type === WireType.Varint) {
        this.#numbers.set(number, reader.int32());
      } else if (type === WireType.LengthDelimited) {
        this.#bytes.push([number, asBuffer(reader.bytes())]);
      } else {
        reader.skip(type, number);
      }
    }
  }

  int32(number: number): number {
    return this.#numbers.get(number) ?? 0;
  }

  repeated(number: number): Buffer[] {
    return this.#bytes.filter(([found]) => found === number).map(([, value]) => value);
  }

  bytes(number: number): Buffer | undefined {
    return this.repeated(number).at(-1);
  }

  string(number: number): string {
    return this.bytes(number)?.toString() ?? "";
  }
}

function asBuffer(bytes: Uint8Array): Buffer {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}

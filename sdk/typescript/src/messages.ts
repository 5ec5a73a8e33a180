// Encoding of generated messages, and of the few that belong to other projects' .proto files.

import {
  create,
  fromBinary,
  toBinary,
  type DescMessage,
  type MessageInitShape,
  type MessageShape,
} from "@bufbuild/protobuf";
import { BinaryReader, BinaryWriter, configureTextEncoding, getTextEncoding, WireType } from "@bufbuild/protobuf/wire";
import { status } from "@grpc/grpc-js";

import { Check } from "./check.js";
import { canHoldMap } from "./contents.js";
import { StatusError } from "./errors.js";

/** Whether the runtime, and not the application, is using protobuf-es to decode. */
let decoding = false;

// protobuf-es drops U+FEFF from the start of a string, as if it were a byte order mark. In a proto2
// string, it also replaces whatever is not UTF-8.
const strictText = new TextDecoder("utf-8", { ignoreBOM: true, fatal: true });
const lenientText = new TextDecoder("utf-8", { ignoreBOM: true });
configureTextEncoding({
  ...getTextEncoding(),
  decodeUtf8: (bytes, strict = false) => (strict || decoding ? strictText : lenientText).decode(bytes),
});

/** A message, or a plain object with some of its fields. */
export type Init<Schema extends DescMessage> = MessageInitShape<Schema>;

/** What a handler with one response returns. */
export type Reply<Schema extends DescMessage> = Init<Schema> | Promise<Init<Schema>>;

/**
 * Messages to send, such as those of a generator. Each is taken only when there is room to send
 * it.
 */
export type Stream<Schema extends DescMessage> = AsyncIterable<Init<Schema>> | Iterable<Init<Schema>>;

/** The encoding of any message with no fields set. */
export const empty = Buffer.alloc(0);

/**
 * Stands in for gRPC's serializers. The runtime encodes messages itself, since gRPC would hide why
 * one cannot be encoded.
 */
export const raw = (bytes: Buffer): Buffer => bytes;

/** Returns a message with the fields of a plain object. It throws if a value would be lost. */
export function complete<Schema extends DescMessage>(schema: Schema, message: Init<Schema>): MessageShape<Schema> {
  return keepingProtoKey(new Check(schema, message).hasProtoKey, () => create(schema, message));
}

export function encode<Schema extends DescMessage>(schema: Schema, message: Init<Schema>): Uint8Array {
  const { hasProtoKey } = new Check(schema, message);
  return keepingProtoKey(hasProtoKey, () => toBinary(schema, create(schema, message)));
}

export function decode<Schema extends DescMessage>(schema: Schema, bytes: Uint8Array): MessageShape<Schema> {
  const mayHaveProtoKey = canHoldMap(schema) && asBuffer(bytes).includes("__proto__");
  decoding = true;
  try {
    return keepingProtoKey(mayHaveProtoKey, () => fromBinary(schema, bytes));
  } catch (cause) {
    const message = `the message is not a valid ${schema.typeName}: ${String(cause)}`;
    throw new StatusError(status.INTERNAL, message, { cause });
  } finally {
    decoding = false;
  }
}

/** Fails for a message that is over a limit. */
export function checkSize(what: string, size: number, limit: number): void {
  if (size > limit) {
    throw new StatusError(status.RESOURCE_EXHAUSTED, `the ${what} is larger than max (${size} vs. ${limit})`);
  }
}

/**
 * protobuf-es fills a map by assignment, so the key __proto__ reaches the accessor of that name on
 * Object.prototype, and the entry is lost. While the accessor is away, the key is like any other.
 * The work is synchronous, so no other code notices. Changing Object.prototype discards optimized
 * code, so it is done only for a message that needs it.
 */
function keepingProtoKey<T>(needed: boolean, work: () => T): T {
  const accessor = needed ? Object.getOwnPropertyDescriptor(Object.prototype, "__proto__") : undefined;
  if (!accessor) {
    return work();
  }
  if (!Reflect.deleteProperty(Object.prototype, "__proto__")) {
    throw new TypeError("the map key __proto__ cannot be kept while Object.prototype is frozen");
  }
  try {
    return work();
  } finally {
    Object.defineProperty(Object.prototype, "__proto__", accessor);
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
    for (const reader = new BinaryReader(message); reader.pos < reader.len;) {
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

export function asBuffer(bytes: Uint8Array): Buffer {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}

// Refuses the values that protobuf-es would drop or change without a word.
//
// It sends a Map or a Set as empty, a Date as 1970, "false" as true and half of a surrogate pair as
// U+FFFD, and it leaves out a misspelt field. The compiler catches only some of these, and none in
// JavaScript or in a value of the type any.

import { ScalarType, type DescField, type DescMessage, type DescOneof } from "@bufbuild/protobuf";
import { isWrapperDesc } from "@bufbuild/protobuf/wkt";

import { isObject, isPlainObject } from "./contents.js";

type MapField = Extract<DescField, { fieldKind: "map" }>;

/** The check of one message that is about to be sent. */
export class Check {
  /** Whether a map or a Struct has the key __proto__. */
  hasProtoKey = false;

  /** It throws a TypeError that names the field, but not the value, which may be a secret. */
  constructor(schema: DescMessage, message: unknown) {
    this.#message(schema, message, undefined);
  }

  #message(schema: DescMessage, message: unknown, holder: DescField | undefined): void {
    if (!isObject(message) || Object.prototype.toString.call(message) !== "[object Object]") {
      throw mismatch(holder, `an object with the fields of ${schema.typeName}`, message);
    }
    let known = "$typeName" in message ? 1 : 0;
    for (const member of schema.members) {
      const value = message[member.localName];
      if (value === undefined || (value === null && message.$typeName !== schema.typeName)) {
        continue;
      }
      known += Number(Object.hasOwn(message, member.localName));
      if (member.kind === "oneof") {
        this.#oneof(member, value);
      } else {
        this.#field(member, value);
      }
    }
    // An instance of a class may have state of its own beside the fields.
    if (Object.keys(message).length > known && (isPlainObject(message) || "$typeName" in message)) {
      refuseStrayKeys(schema, message);
    }
  }

  #oneof(oneof: DescOneof, choice: unknown): void {
    if (isObject(choice) && choice.case === undefined && Object.values(choice).every((part) => part === undefined)) {
      return;
    }
    const field = oneof.fields.find(({ localName }) => isObject(choice) && localName === choice.case);
    if (!field || !isObject(choice)) {
      const cases = oneof.fields.map(({ localName }) => localName).join(", ");
      throw mismatch(oneof, `{ case, value }, where the case is one of ${cases}`, choice);
    }
    this.#item(field, choice.value);
  }

  #field(field: DescField, value: unknown): void {
    if (field.fieldKind === "map") {
      this.#map(field, value);
    } else if (field.fieldKind === "list") {
      this.#list(field, value);
    } else if (field.message && isWrapperDesc(field.message)) {
      // A singular field holds a wrapper's bare value.
      checkScalar(field, field.message.fields[0].scalar, value);
    } else {
      this.#item(field, value);
    }
  }

  #list(field: DescField, list: unknown): void {
    if (!Array.isArray(list)) {
      throw mismatch(field, "an array", list);
    }
    for (const item of list) {
      this.#item(field, item);
    }
  }

  #map(field: MapField, map: unknown): void {
    if (!isPlainObject(map)) {
      throw mismatch(field, "a plain object, such as Object.fromEntries makes of a Map", map);
    }
    for (const [key, item] of Object.entries(map)) {
      this.#key(field, field.mapKey, key);
      this.#item(field, item);
    }
  }

  #key(field: DescField, type: ScalarType, key: string): void {
    if (type === ScalarType.STRING) {
      this.hasProtoKey ||= key === "__proto__";
      checkScalar(field, type, key);
      return;
    }
    const [pattern, want] = type === ScalarType.BOOL ? [/^(true|false)$/, "true or false"] : [integer, "an integer"];
    if (!pattern.test(key)) {
      throw new TypeError(`${nameOf(field)}: expected each key to be ${want}`);
    }
  }

  /** Checks a singular field's value, or one of those in a list or a map. */
  #item(field: DescField, value: unknown): void {
    if (!field.message) {
      checkScalar(field, field.scalar, value);
    } else if (
      field.message.typeName !== "google.protobuf.Struct" ||
      field.parent.typeName === "google.protobuf.Value"
    ) {
      this.#message(field.message, value, field);
    } else if (isPlainObject(value)) {
      this.#json(field, value);
    } else {
      throw mismatch(field, "a plain object", value);
    }
  }

  #json(field: DescField, value: unknown): void {
    if (typeof value === "string") {
      checkScalar(field, ScalarType.STRING, value);
    } else if (Array.isArray(value)) {
      for (const item of value) {
        this.#json(field, item);
      }
    } else if (isPlainObject(value)) {
      for (const [key, item] of Object.entries(value)) {
        this.#key(field, ScalarType.STRING, key);
        this.#json(field, item);
      }
    } else if (value !== null && typeof value !== "number" && typeof value !== "boolean") {
      throw mismatch(field, "only the values that JSON has", value);
    }
  }
}

function refuseStrayKeys(schema: DescMessage, message: Record<string, unknown>): void {
  const names = schema.members.map(({ localName }) => localName);
  for (const [key, value] of Object.entries(message)) {
    if (value !== undefined && !key.startsWith("$") && !names.includes(key)) {
      throw new TypeError(`${schema.typeName} has no field ${key}; it has ${names.join(", ") || "none"}`);
    }
  }
}

const integer = /^(0|-?[1-9]\d*)$/;

/** Checks a value's type. protobuf-es checks a number's range itself. An enum has no ScalarType. */
function checkScalar(field: DescField, type: ScalarType | undefined, value: unknown): void {
  const want = lacking(type, value);
  if (want !== undefined) {
    throw mismatch(field, want, value);
  }
}

/** Returns what a value should be, unless it is that already. */
function lacking(type: ScalarType | undefined, value: unknown): string | undefined {
  switch (type) {
    case ScalarType.STRING:
      if (typeof value !== "string") {
        return "a string";
      }
      return value.isWellFormed() ? undefined : "text with no half of a surrogate pair (see toWellFormed)";
    case ScalarType.BOOL:
      return typeof value === "boolean" ? undefined : "true or false";
    case ScalarType.BYTES:
      return value instanceof Uint8Array || (Array.isArray(value) && value.every(isByte)) ? undefined : "a Uint8Array";
    case ScalarType.INT64:
    case ScalarType.UINT64:
    case ScalarType.SINT64:
    case ScalarType.FIXED64:
    case ScalarType.SFIXED64:
      return isExactInteger(value) ? undefined : "a bigint";
    default:
      return typeof value === "number" ? undefined : "a number";
  }
}

function isByte(value: unknown): boolean {
  return typeof value === "number" && (value & 0xff) === value;
}

function isExactInteger(value: unknown): boolean {
  return typeof value === "bigint" || Number.isSafeInteger(value) || (typeof value === "string" && integer.test(value));
}

function nameOf(member: DescField | DescOneof): string {
  return `${member.parent.typeName}.${member.name}`;
}

function mismatch(member: DescField | DescOneof | undefined, want: string, got: unknown): TypeError {
  const place = member ? `${nameOf(member)}: ` : "";
  const type = Object.prototype.toString.call(got).slice("[object ".length, -1);
  const found = got === undefined || got === null ? String(got) : `a value of the type ${type}`;
  return new TypeError(`${place}expected ${want}, and got ${found}`);
}

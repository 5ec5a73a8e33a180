// Finds what a type of message can hold, and the handles that a message does hold.

import type { DescField, DescMessage } from "@bufbuild/protobuf";

/** The fields of a goplugin.v1.ReaderHandle or WriterHandle. */
export interface Handle {
  owner: bigint;
  id: bigint;
}

/** The fields of a goplugin.v1.ServiceHandle. */
export interface ServiceHandle extends Handle {
  services: string[];
}

const handleTypes = new Set(["goplugin.v1.ReaderHandle", "goplugin.v1.WriterHandle", "goplugin.v1.ServiceHandle"]);

/** Returns a function that reports whether a type, or any type within it, passes a test. */
function anyWithin(test: (schema: DescMessage) => boolean): (schema: DescMessage) => boolean {
  const answers = new WeakMap<DescMessage, boolean>();
  return (schema) => {
    let answer = answers.get(schema);
    if (answer === undefined) {
      answer = typesWithin(schema).some(test);
      answers.set(schema, answer);
    }
    return answer;
  };
}

function typesWithin(schema: DescMessage): DescMessage[] {
  const types = new Set([schema]);
  for (const type of types) {
    for (const { message } of type.fields) {
      if (message) {
        types.add(message);
      }
    }
  }
  return [...types];
}

export const canHoldHandle = anyWithin(({ typeName }) => handleTypes.has(typeName));

export const canHoldMap = anyWithin(({ fields }) => fields.some(({ fieldKind }) => fieldKind === "map"));

/** Returns the handles in a message or a plain object. It need not be fit to send. */
export function handlesIn(schema: DescMessage, message: unknown): Partial<Handle>[] {
  const handles: Partial<Handle>[] = [];
  const visit = (type: DescMessage | undefined, value: unknown): void => {
    if (!type || !canHoldHandle(type) || !isObject(value)) {
      return;
    }
    if (handleTypes.has(type.typeName)) {
      handles.push(value);
      return;
    }
    for (const field of type.fields) {
      for (const item of field.message ? itemsOf(field, value) : []) {
        visit(field.message, item);
      }
    }
  };
  visit(schema, message);
  return handles;
}

function itemsOf(field: DescField, message: Record<string, unknown>): unknown[] {
  const value = message[(field.oneof ?? field).localName];
  if (!isObject(value)) {
    return [];
  }
  if (field.oneof) {
    return value.case === field.localName ? [value.value] : [];
  }
  return field.fieldKind === "message" ? [value] : Object.values(value);
}

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null;
}

/** Reports whether a value is an object that no class has made. */
export function isPlainObject(value: unknown): value is Record<string, unknown> {
  if (!isObject(value)) {
    return false;
  }
  const prototype: unknown = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";

import { create, createFileRegistry } from "@bufbuild/protobuf";
import * as wkt from "@bufbuild/protobuf/wkt";

import { complete, decode, encode, encodeFields } from "../dist/messages.js";

const { FieldDescriptorProto_Type: Type, FieldDescriptorProto_Label: Label } = wkt;

/** A message with a field of each kind, built here so that the test needs no generator. */
const Sample = (() => {
  const fields = (...list) => list.map((field, i) => ({ number: i + 1, label: Label.OPTIONAL, ...field }));
  const message = (name, typeName, more) => ({ name, type: Type.MESSAGE, typeName, ...more });
  const entry = (name, type) => ({
    name,
    options: { mapEntry: true },
    field: fields({ name: "key", type }, { name: "value", type: Type.BYTES }),
  });
  const imports = [
    wkt.file_google_protobuf_struct,
    wkt.file_google_protobuf_timestamp,
    wkt.file_google_protobuf_wrappers,
  ];
  const sample = {
    name: "Sample",
    nestedType: [entry("BlobsEntry", Type.STRING), entry("NumberedEntry", Type.INT32)],
    oneofDecl: [{ name: "choice" }],
    field: fields(
      { name: "user_name", type: Type.STRING },
      { name: "flag", type: Type.BOOL },
      { name: "data", type: Type.BYTES },
      { name: "big", type: Type.INT64 },
      { name: "real", type: Type.DOUBLE },
      { name: "names", type: Type.STRING, label: Label.REPEATED },
      message("blobs", ".Sample.BlobsEntry", { label: Label.REPEATED }),
      message("numbered", ".Sample.NumberedEntry", { label: Label.REPEATED }),
      message("object", ".google.protobuf.Struct"),
      message("when", ".google.protobuf.Timestamp"),
      message("label", ".google.protobuf.StringValue"),
      message("inner", ".Sample"),
      { name: "picked", type: Type.STRING, oneofIndex: 0 },
    ),
  };
  const dependency = imports.map(({ proto }) => proto.name);
  const file = create(wkt.FileDescriptorProtoSchema, {
    name: "a",
    syntax: "proto3",
    dependency,
    messageType: [sample],
  });
  return createFileRegistry(file, (name) => imports.find(({ proto }) => proto.name === name)).getMessage("Sample");
})();

test("a value that would be dropped or changed is refused by its field's name", () => {
  for (const [message, want] of [
    [{ user_name: "secret" }, /Sample has no field user_name; it has userName, /],
    [{ userName: "ada", flga: true }, /no field flga/],
    [{ ...create(Sample), flga: true }, /no field flga/],
    [{ picked: "secret" }, /no field picked/],
    [{ userName: 1 }, /Sample.user_name: expected a string/],
    [{ ...create(Sample), userName: null }, /user_name: expected a string, and got null/],
    [{ userName: "secret😀".slice(0, -1) }, /user_name: .*surrogate pair/],
    [{ flag: "false" }, /flag: expected true or false/],
    [{ data: new Uint16Array([1]) }, /data: expected a Uint8Array/],
    [{ data: [256] }, /data: expected a Uint8Array/],
    [{ big: 2 ** 53 }, /big: expected a bigint/],
    [{ real: "secret" }, /real: expected a number/],
    [{ names: new Set(["secret"]) }, /names: expected an array, .* Set/],
    [{ names: [undefined] }, /names: expected a string/],
    [{ blobs: new Map([["a", Buffer.from("b")]]) }, /blobs: expected a plain object.* Map$/],
    [{ numbered: { 1.5: Buffer.from("b") } }, /numbered: expected each key to be an integer/],
    [{ object: { at: new Date() } }, /object: expected only the values that JSON has.* Date/],
    [{ object: { list: [1n] } }, /object: .* BigInt/],
    [{ when: new Date() }, /when: expected an object with the fields of google.protobuf.Timestamp/],
    [{ label: { value: "secret" } }, /label: expected a string/],
    [{ inner: Promise.resolve({}) }, /inner: .* Promise/],
    [{ inner: { inner: { flag: 1 } } }, /flag: expected true or false/],
    [{ choice: { case: "pickde", value: "secret" } }, /choice: .* one of picked/],
    [{ choice: { picked: "secret" } }, /choice: .* one of picked/],
  ]) {
    for (const convert of [encode, complete]) {
      assert.throws(() => convert(Sample, message), want);
      assert.throws(
        () => convert(Sample, message),
        ({ message }) => !message.includes("secret"),
      );
    }
  }
});

test("what protobuf-es sends faithfully is accepted", () => {
  class Row {
    state = { name: "ada" };
    get userName() {
      return this.state.name;
    }
  }
  const message = {
    userName: null,
    other: undefined,
    big: 5,
    data: [1],
    choice: { case: undefined },
    inner: new Row(),
  };
  const got = decode(Sample, encode(Sample, message));
  assert.deepEqual([got.big, [...got.data], got.inner.userName], [5n, [1], "ada"]);
});

test("the key __proto__ is an entry, and changes no prototype", () => {
  const object = JSON.parse('{"__proto__": {"admin": true}}');
  const message = { object, blobs: Object.fromEntries([["__proto__", Buffer.from("a")]]) };
  for (const got of [decode(Sample, encode(Sample, message)), complete(Sample, message)]) {
    assert.equal(JSON.stringify(got.object), '{"__proto__":{"admin":true}}');
    assert.equal(got.object.admin, undefined);
    assert.deepEqual(Object.keys(got.blobs), ["__proto__"]);
  }
  assert.equal({}.__proto__, Object.prototype);
});

test("where the key __proto__ cannot be kept, decoding fails", () => {
  const code = `
    import { StructSchema } from "@bufbuild/protobuf/wkt";
    import { decode, encodeFields } from "./dist/messages.js";
    Object.freeze(Object.prototype);
    decode(StructSchema, encodeFields([1, encodeFields([1, "__proto__"])]));`;
  const options = { cwd: new URL("..", import.meta.url), stdio: "pipe" };
  assert.throws(() => execFileSync(process.execPath, ["--input-type=module", "-e", code], options), /cannot be kept/);
});

test("a proto2 string that is not UTF-8 is refused", () => {
  const bytes = encodeFields([1, Buffer.from([0xff])]);
  assert.throws(() => decode(wkt.FileDescriptorProtoSchema, bytes), /not a valid google.protobuf.FileDescriptorProto/);
});

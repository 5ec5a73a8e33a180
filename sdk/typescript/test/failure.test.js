import assert from "node:assert/strict";
import { test } from "node:test";

import { decodeStatus, encodeStatus, failureOf } from "../dist/failure.js";
import { Code, StatusError } from "../dist/index.js";

test("a thrown status never reads as success", () => {
  for (const code of [Code.OK, undefined, -1, "NOT_FOUND"]) {
    assert.equal(failureOf(new StatusError(code, "no"), {}).code, Code.UNKNOWN);
  }
});

test("a subclass of StatusError has only its own instances", () => {
  class Gone extends StatusError {}
  const instances = [new Gone(Code.NOT_FOUND, ""), new StatusError(Code.NOT_FOUND, ""), new Error(), undefined];
  assert.deepEqual(
    instances.map((value) => [value instanceof Gone, value instanceof StatusError].map(Number).join("")),
    ["11", "01", "00", "00"],
  );
});

test("any value can be thrown", () => {
  const hostile = new Proxy({}, { getPrototypeOf: () => assert.fail("examined") });
  const cycle = new Error("cycle");
  cycle.cause = cycle;
  for (const thrown of [undefined, null, Symbol("s"), 1n, Object.create(null), hostile, cycle]) {
    const failure = failureOf(thrown, {});
    assert.ok(failure.panic);
    assert.equal(decodeStatus(encodeStatus(failure)).code, Code.INTERNAL);
  }
});

test("a long message leaves room for the frames", () => {
  const { panic } = failureOf(new Error("x".repeat(1 << 20)), {});
  assert.ok(panic.value.length < 17_000, `the value has ${panic.value.length} characters`);
  assert.match(panic.stack, /failure\.test\.js/);
});

test("sentinels are found among the causes", () => {
  class Busy extends Error {}
  const thrown = new StatusError(Code.ABORTED, "outer", {
    sentinels: ["own"],
    cause: new Busy("", { cause: Object.assign(new Error(), { code: "EACCES" }) }),
  });
  const decoded = decodeStatus(encodeStatus(failureOf(thrown, { busy: Busy, unrelated: RangeError })));
  assert.deepEqual(
    [decoded.code, decoded.message, decoded.sentinels],
    [Code.ABORTED, "outer", ["busy", "fs.permission", "own"]],
  );
});

import assert from "node:assert/strict";
import { test } from "node:test";

import { formatRecord, logToHost } from "../dist/logging.js";

function record(...args) {
  const { "@level": level, "@timestamp": timestamp, ...rest } = JSON.parse(formatRecord("warn", args, 1024));
  assert.equal(level, "warn");
  assert.match(timestamp, /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z$/);
  return rest;
}

test("a last plain object gives attributes, unless the format uses it", () => {
  assert.deepEqual(record("full", { free: 3 }), { "@message": "full", free: 3 });
  assert.deepEqual(record("%s is 100%% full", "disk", { free: 3 }), { "@message": "disk is 100% full", free: 3 });
  assert.deepEqual(record("got %j", { free: 3 }), { "@message": 'got {"free":3}' });
  assert.deepEqual(record({ free: 3 }), { "@message": "{ free: 3 }" });
  assert.deepEqual(record("list", [1]), { "@message": "list [ 1 ]" });
  assert.deepEqual(record(), { "@message": "" });
});

test("no attribute is lost or throws", () => {
  const cycle = {};
  cycle.self = cycle;
  const got = record("x", { small: 3n, large: 2n ** 63n, missing: undefined, nan: NaN, set: new Set([1]), cycle });
  const { cycle: described, ...rest } = got;
  assert.deepEqual(rest, {
    "@message": "x",
    small: 3,
    large: "9223372036854775808",
    missing: "undefined",
    nan: "NaN",
    set: "Set(1) { 1 }",
  });
  assert.match(described, /Circular/);
  const broken = Object.defineProperty({ kept: 1 }, "lazy", { enumerable: true, get: () => JSON.parse("{") });
  assert.deepEqual(record("x", broken), { "@message": "x", kept: 1, lazy: "[Getter]" });
});

test("an attribute cannot displace the keys that hashicorp/go-plugin reads", () => {
  assert.deepEqual(record("x", { "@level": 1, "@message": 2 }), { "@message": "x", "_@level": 1, "_@message": 2 });
});

test("a long record is cut to a line that the host parses", () => {
  const line = formatRecord("error", ["\0".repeat(5000), { text: "\0".repeat(5000) }], 4096);
  assert.ok(Buffer.byteLength(line) < 4096, `the line has ${Buffer.byteLength(line)} bytes`);
  assert.equal(JSON.parse(line)["@level"], "error");
});

test("nothing is produced below the host's level", (t) => {
  const levels = ["trace", "debug", "info", "warn", "error"];
  const original = { ...console };
  t.after(() => Object.assign(console, original));
  for (const [logLevel, first] of [
    ["-8", 0],
    ["-4", 1],
    ["0", 2],
    ["1", 3],
    ["8", 4],
    ["12", 5],
    ["", 0],
    ["high", 0],
  ]) {
    logToHost({ extended: true, logLevel });
    const write = t.mock.method(process.stderr, "write", () => true);
    levels.forEach((level) => console[level]("a record"));
    write.mock.restore();
    const produced = write.mock.calls.map(({ arguments: [text] }) => JSON.parse(text)["@level"]);
    assert.deepEqual(produced, levels.slice(first), `at the level "${logLevel}"`);
  }
});

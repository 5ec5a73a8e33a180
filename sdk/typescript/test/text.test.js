import assert from "node:assert/strict";
import { test } from "node:test";

import { lastWords, line, shellWord } from "../dist/text.js";

test("what could end a line or move the cursor is escaped", () => {
  assert.equal(line("é\ta\nb\r\x1b[2J\u009b\u2028\u202e"), "é\ta\\nb\\r\\u001b[2J\\u009b\\u2028\\u202e");
});

test("a word of a suggested command is quoted", () => {
  assert.deepEqual(["dir/a.js", "x;>y", "it's", ""].map(shellWord), ["dir/a.js", "'x;>y'", "'it'\\''s'", "''"]);
});

test("last words end with the cause", () => {
  assert.match(lastWords("hook", new Error("no database")), /^Error: no database\n {4}at [^]*\nhook: no database$/);
});

test("no message in an error's chain starts a line", () => {
  const text = "a\n[ERROR] forged\n    at forged";
  const cause = new AggregateError([new Error(text), text], text);
  const thrown = Object.assign(new Error(text, { cause }), { code: text });
  const lines = lastWords("hook", thrown).split("\n");
  assert.equal(lines.filter((line) => line.startsWith("caused by ")).length, 3);
  assert.deepEqual(
    lines.filter((line) => /^(\[ERROR\]| {4}at forged)/.test(line)),
    [],
  );
});

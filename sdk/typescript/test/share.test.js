import assert from "node:assert/strict";
import { PassThrough, Writable } from "node:stream";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";

import { readerOf, writerOf } from "../dist/share.js";
import { Table } from "../dist/table.js";

const invalidHandle = { sentinels: ["goplugin.invalid_handle"] };

test("closing a handle interrupts a read that is waiting, and destroys the stream", async () => {
  const [table, source] = [new Table(), new PassThrough()];
  const lease = table.add(readerOf(source), {});
  const interrupted = assert.rejects(table.use(lease.handle.id, (shared) => shared.read(1)), invalidHandle);
  await setImmediate();
  await table.close(lease.handle.id);
  await Promise.all([interrupted, lease.done]);
  assert.equal(source.destroyed, true);
});

test("a signal ends the lease, and leaves the stream open", async () => {
  const [table, source, controller] = [new Table(), new PassThrough(), new AbortController()];
  const lease = table.add(readerOf(source), { signal: controller.signal, onClose: () => assert.fail("closed") });
  controller.abort();
  await lease.done;
  await assert.rejects(table.use(lease.handle.id, assert.fail), invalidHandle);
  await table.close(lease.handle.id);
  assert.equal(source.destroyed, false);
  assert.throws(() => table.add(readerOf(source), { signal: controller.signal }), { name: "AbortError" });
});

test("writes wait for the stream, one at a time", async () => {
  const pending = [];
  const table = new Table();
  const { id } = table.add(writerOf(new Writable({ write: (chunk, _, done) => pending.push([chunk.toString(), done]) })), {}).handle;
  const finished = [];
  const writes = ["a", "b"].map((text) => table.use(id, (shared) => shared.write(Buffer.from(text))).then(() => finished.push(text)));
  for (const [i, text] of ["a", "b"].entries()) {
    await setImmediate();
    assert.deepEqual([pending.length, pending[i][0], finished.length], [i + 1, text, i]);
    pending[i][1]();
  }
  await Promise.all(writes);
});

test("a stream's failure reaches every write, and Close", async () => {
  const writer = writerOf(new Writable({ write: (_chunk, _encoding, done) => done(new Error("disk is full")) }));
  await assert.rejects(writer.write(Buffer.from("a")), /disk is full/);
  await assert.rejects(writer.write(Buffer.from("b")), /disk is full/);
  await assert.rejects(writer.close(), /disk is full/);
});

test("a source that gives no bytes is an error", () => assert.rejects(readerOf([{}]).read(1), /must give bytes or strings/));

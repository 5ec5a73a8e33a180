import assert from "node:assert/strict";
import { PassThrough, Writable } from "node:stream";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";

import { detached, Scope } from "../dist/scope.js";
import { shareReader } from "../dist/share.js";
import { Table } from "../dist/table.js";
import { readerOf, writerOf } from "../dist/values.js";

const invalidHandle = { sentinels: ["goplugin.invalid_handle"] };

test("closing a handle interrupts a read that is waiting, and destroys the stream", async () => {
  const [table, source] = [new Table(), new PassThrough()];
  const lease = table.add(readerOf(source), {});
  const interrupted = assert.rejects(
    table.use(lease.handle.id, (shared) => shared.read(1)),
    invalidHandle,
  );
  await setImmediate();
  await table.close(lease.handle.id);
  await Promise.all([interrupted, lease.done]);
  assert.equal(source.destroyed, true);
});

/** Returns a table, and the context of a running handler that shares through the table. */
function handlerContext() {
  const table = new Table();
  const host = { table, requireHello: () => undefined };
  return [table, new Scope({ link: () => host, deadline: Infinity, handling: { returned: false } })];
}

test("a signal ends the lease, and leaves the stream open", async () => {
  const [table, context] = handlerContext();
  const [source, controller] = [new PassThrough(), new AbortController()];
  const lease = shareReader(context, source, { signal: controller.signal, onClose: () => assert.fail("closed") });
  table.give([lease.handle], { call: "1", index: 0 });
  controller.abort();
  await lease.done;
  await assert.rejects(table.use(lease.handle.id, assert.fail), invalidHandle);
  await table.close(lease.handle.id);
  assert.equal(source.destroyed, false);
  assert.throws(() => shareReader(context, source, { signal: controller.signal }), { name: "AbortError" });
});

test("the end of the call does not revoke a handle that has the call's own signal", () => {
  const [table, context] = handlerContext();
  for (const signal of [context.signal, AbortSignal.any([context.signal])]) {
    shareReader(context, Buffer.from("before the end"), { signal });
  }
  context.end();
  shareReader(context, Buffer.from("after the end"), { signal: context.signal });
  assert.equal(table.size, 3);
});

test("only a detached context shares after its handler has returned", () => {
  const [, context] = handlerContext();
  const { handling } = context.params;
  const lent = shareReader(context, []);
  shareReader(detached(context), []);
  assert.deepEqual([...handling.loans], [lent.handle.id]);
  handling.returned = true;
  assert.throws(() => shareReader(context, []), /use detached/);
  shareReader(detached(context), []);
});

test("a bad option of a share is refused", () => {
  const [table, context] = handlerContext();
  assert.throws(() => shareReader(context, [], { onclose: assert.fail }), /shareReader: there is no option onclose/);
  assert.throws(() => shareReader(context, [], { onClose: true }), /onClose is true; it must be a function/);
  assert.equal(table.size, 0);
});

test("a lost response closes only what the host has in no other way", async () => {
  const table = new Table();
  const closed = [];
  const share = (name) => table.add(readerOf([]), { onClose: () => closed.push(name) }).handle;
  const [seen, used, lent, lost] = ["seen", "used", "lent", "lost"].map(share);
  table.lend([lent]);
  table.give([seen], { call: "1", index: 0 });
  table.give([used, lent, lost, lost], { call: "1", index: 1 });
  await table.use(used.id, (shared) => shared.read(1));
  await table.abandon("2", 0);
  await table.abandon("1", 1);
  assert.deepEqual(closed, ["lost"]);
});

test("the standard streams are never closed", async () => {
  for (const fd of [0, 1, 2, 3]) {
    const [source, destination] = [new PassThrough(), new PassThrough()].map((stream) => Object.assign(stream, { fd }));
    await readerOf(source).close();
    await writerOf(destination).close();
    assert.deepEqual([source.destroyed, destination.writableEnded], [fd > 2, fd > 2]);
  }
});

test("writes wait for the stream, one at a time", async () => {
  const pending = [];
  const table = new Table();
  const { id } = table.add(
    writerOf(new Writable({ write: (chunk, _, done) => pending.push([chunk.toString(), done]) })),
    {},
  ).handle;
  const finished = [];
  const writes = ["a", "b"].map((text) =>
    table.use(id, (shared) => shared.write(Buffer.from(text))).then(() => finished.push(text)),
  );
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

test("a source that gives no bytes is an error", () =>
  assert.rejects(readerOf([{}]).read(1), /must give bytes or strings/));

test("a source that cuts a character in half is an error", () =>
  assert.rejects(readerOf(["😀"[0]]).read(1), /surrogate/));

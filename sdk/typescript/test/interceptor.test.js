import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";

import { Interception } from "../dist/interceptor.js";

const around = (interceptors, work, cancel = assert.fail) => new Interception(interceptors, {}, cancel).around(work);

test("an interceptor that swallows an error leaves the call failed", () =>
  assert.rejects(
    around([(next) => next().catch(() => undefined)], () => Promise.reject(new Error("the handler's"))),
    /the handler's/,
  ));

test("an interceptor must call next, once and in time", async () => {
  let late;
  await assert.rejects(around([async (next) => void (late = next)], assert.fail), /without calling next/);
  assert.throws(late, /not after it has returned/);
  await assert.rejects(
    around([(next) => next().then(next)], async () => "response"),
    /only once/,
  );
});

test("a call ends only with its handler, even if an interceptor does not wait", async () => {
  const slow = () => setImmediate("response");
  assert.equal(await around([async (next) => void next()], slow), "response");

  const events = [];
  const impatient = (next) => Promise.race([next(), Promise.reject(new Error("too slow"))]);
  const handler = () => slow().then(() => events.push("returned"));
  await assert.rejects(
    around([impatient], handler, () => events.push("cancelled")),
    /too slow/,
  );
  assert.deepEqual(events, ["cancelled", "returned"]);
});

test("a listener's objection fails the call, even if the handler catches it", async () => {
  const validate = (next, call) => {
    assert.throws(() => call.onResponse(async () => undefined), /cannot be async/);
    call.onRequest(() => assert.fail("invalid"));
    return next();
  };
  const interception = new Interception([validate], {}, assert.fail);
  const handler = async () => assert.throws(() => interception.show("request", () => ({})));
  await assert.rejects(interception.around(handler), /invalid/);
});

import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { createServer } from "node:net";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import tls from "node:tls";

import { newIdentity } from "../dist/identity.js";
import { END, Framer, MESSAGE } from "../dist/lane/framer.js";
import { ServedLane } from "../dist/lane/inbound.js";
import { encodeFields } from "../dist/messages.js";
import { secure } from "../dist/security.js";

class FakeSocket extends EventEmitter {
  destroyed = false;
  failure = null;

  write(_bytes, done) {
    done?.(this.failure);
  }

  destroy() {
    this.destroyed = true;
    this.emit("close");
  }
}

function frame(flags, head, body) {
  const prefix = Buffer.alloc(9);
  prefix[0] = flags;
  prefix.writeUInt32BE(head.length, 1);
  prefix.writeUInt32BE(body.length, 5);
  return Buffer.concat([prefix, Buffer.from(head), Buffer.from(body)]);
}

test("frames are the same however their bytes are divided", () => {
  const frames = [
    [0, "head", ""],
    [MESSAGE, "", ""],
    [MESSAGE, "", "a body of some length"],
    [MESSAGE | END, "last", "word"],
  ];
  const bytes = Buffer.concat(frames.map((parts) => frame(...parts)));
  for (let size = 1; size <= bytes.length; size++) {
    const [socket, got] = [new FakeSocket(), []];
    const onFrame = (flags, head, body) => got.push([flags, String(head), String(body)]);
    new Framer(socket, () => undefined, { onFrame, onClose: assert.fail });
    for (let at = 0; at < bytes.length; at += size) {
      socket.emit("data", bytes.subarray(at, at + size));
    }
    assert.deepEqual(got, frames, `in chunks of ${size}`);
  }
});

/** Returns the socket of a lane whose handlers never return, and the calls that have started. */
function servedLane() {
  const [socket, started] = [new FakeSocket(), []];
  const routes = { get: () => ({ serve: (call) => started.push(call) }) };
  new ServedLane(socket, { routes, maxMessageSize: 1024 });
  return [socket, started];
}

const call = frame(MESSAGE | END, encodeFields([1, "/a/b"]), "request");

test("a lane closes when its caller breaks a rule", () => {
  for (const [name, bytes, calls] of [
    ["a body over the limit", frame(MESSAGE, "", Buffer.alloc(1025)).subarray(0, 9), 0],
    ["a head over the limit", frame(0, Buffer.alloc(65_537), "").subarray(0, 9), 0],
    ["a head that does not decode", frame(END, [0x0a, 0x7f], ""), 0],
    ["two calls at once", Buffer.concat([call, call]), 1],
  ]) {
    const [socket, started] = servedLane();
    socket.emit("data", bytes);
    assert.deepEqual([socket.destroyed, started.length], [true, calls], name);
  }
});

test("a call that lay unread past its deadline runs only if its caller is still there", async () => {
  for (const failure of [null, new Error("EPIPE")]) {
    const [socket, started] = servedLane();
    socket.failure = failure;
    socket.emit("data", frame(MESSAGE | END, encodeFields([1, "/a/b"], [4, 1]), ""));
    await setImmediate();
    assert.equal(started.length, failure ? 0 : 1);
  }
});

/** Returns the address of a server on the loopback interface. */
async function listen(t, server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  return { host: "127.0.0.1", port: server.address().port };
}

/** Resolves with all that a socket has read when it closes. */
function readAll(socket) {
  let text = "";
  socket.on("data", (chunk) => (text += chunk)).on("error", () => undefined);
  return new Promise((resolve) => socket.on("close", () => resolve(text)));
}

test("only the host is at the other end of a lane, in either direction", async (t) => {
  const credentialsOf = ({ key, certificate }) => ({
    key: key.export({ type: "pkcs8", format: "pem" }),
    cert: certificate.toString(),
  });
  const [host, stranger] = [newIdentity(), newIdentity()].map(credentialsOf);
  const security = secure(host.cert);
  const greet = (socket) => socket.on("error", () => undefined).end("greeting");

  const plugin = await listen(t, createServer(security.authenticating(greet)));
  const greetingFor = (peer) => readAll(tls.connect({ ...plugin, ...peer, rejectUnauthorized: false }));
  assert.deepEqual(await Promise.all([host, stranger, {}].map(greetingFor)), ["greeting", "", ""]);

  const greetingFrom = async (peer) => readAll(security.dial(await listen(t, tls.createServer(peer, greet))));
  assert.deepEqual(await Promise.all([host, stranger].map(greetingFrom)), ["greeting", ""]);
});

import assert from "node:assert/strict";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { test } from "node:test";

import { Metadata, ServerCredentials } from "@grpc/grpc-js";

import { captureServer } from "../dist/grpc/http2.js";
import { fromGrpc } from "../dist/grpc/status.js";
import { raw } from "../dist/messages.js";
import { PluginServer } from "../dist/grpc/server.js";

const [DATA, HEADERS, RST_STREAM, SETTINGS, GOAWAY] = [0, 1, 3, 4, 7];
const [END_STREAM, END_HEADERS] = [1, 4];

function frame(type, flags, id, payload = []) {
  const head = Buffer.from([0, 0, 0, type, flags, 0, 0, 0, 0]);
  head.writeUIntBE(payload.length, 0, 3);
  head.writeUInt32BE(id, 5);
  return Buffer.concat([head, Buffer.from(payload)]);
}

async function* framesOf(socket) {
  let rest = Buffer.alloc(0);
  for await (const chunk of socket) {
    for (rest = Buffer.concat([rest, chunk]); rest.length >= 9 && rest.length >= 9 + rest.readUIntBE(0, 3);) {
      const end = 9 + rest.readUIntBE(0, 3);
      yield { type: rest[3], id: rest.readUInt32BE(5), payload: rest.subarray(9, end) };
      rest = rest.subarray(end);
    }
  }
}

const literal = (text) => [text.length, ...Buffer.from(text)];
const headers = Object.entries({
  ":method": "POST",
  ":scheme": "http",
  ":authority": "a",
  ":path": "/a/b",
  "content-type": "application/grpc",
}).flatMap(([key, value]) => [0, ...literal(key), ...literal(value)]);

const preface = Buffer.concat([Buffer.from("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), frame(SETTINGS, 0, 0)]);

/** Returns a connection to a server that has one method. */
async function connectTo(t, handler, type) {
  const server = new PluginServer(1024);
  server.register("/a/b", handler, raw, raw, type);
  const listener = createServer(server.acceptor(ServerCredentials.createInsecure()));
  await once(listener.listen(0, "127.0.0.1"), "listening");
  const socket = connect(listener.address().port, "127.0.0.1");
  t.after(() => {
    socket.destroy();
    listener.close();
    server.dropConnections();
    server.forceShutdown();
  });
  return socket;
}

test("a grpc-js that goes around the runtime's mends is refused", () => {
  const unsupported = /does not use node:http2 as goplugin's runtime expects/;
  assert.throws(() => captureServer(() => undefined), unsupported);
  assert.match(fromGrpc({ code: 0, details: "", metadata: new Metadata() }).error.message, unsupported);
});

test("a stream with no requests ends, though it had to wait", { timeout: 30_000 }, async (t) => {
  const handler = (call, respond) => call.resume().on("end", () => respond(null, Buffer.from("done")));
  const socket = await connectTo(t, handler, "clientStream");
  // The server has yet to acknowledge the settings when the call comes.
  socket.write(Buffer.concat([preface, frame(HEADERS, END_HEADERS, 1, headers), frame(DATA, END_STREAM, 1)]));
  for await (const { type, payload } of framesOf(socket)) {
    if (type === DATA) {
      assert.match(payload.toString(), /done/);
      return;
    }
  }
  assert.fail("the connection ended with no response");
});

test("a call does not run if the server says that it has not", async (t) => {
  const ran = [];
  const handler = (call, respond) => {
    ran.push(call.request.readUInt32BE());
    respond(null, call.request);
  };
  const socket = await connectTo(t, handler, "unary");
  socket.write(preface);

  // Each write has cancellations and then a call, which the server reads together.
  let id = -1;
  const cancelThenCall = () => {
    const frames = Array.from({ length: 64 }, () => [
      frame(HEADERS, END_HEADERS, (id += 2), headers),
      frame(RST_STREAM, 0, id, [0, 0, 0, 8]),
    ]).flat();
    const message = Buffer.from([0, 0, 0, 0, 4, 0, 0, 0, 0]);
    message.writeUInt32BE((id += 2), 5);
    socket.write(
      Buffer.concat([...frames, frame(HEADERS, END_HEADERS, id, headers), frame(DATA, END_STREAM, id, message)]),
    );
  };
  cancelThenCall();
  for await (const { type, id: answered, payload } of framesOf(socket)) {
    if (type === GOAWAY) {
      const last = payload.readUInt32BE();
      assert.ok(ran.length > 0);
      assert.deepEqual(
        ran.filter((call) => call > last),
        [],
      );
      return;
    }
    if (type === DATA && answered === id) {
      assert.ok(id < 100_000, "the server never sends its peer away, so this test shows nothing");
      cancelThenCall();
    }
  }
  assert.fail("the connection ended with no GOAWAY");
});

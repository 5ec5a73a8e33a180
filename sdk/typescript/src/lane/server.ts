// Serves the lanes of one offer.

import type { Socket } from "node:net";

import { laneVersion, type Inbound, type Routes } from "../carrier.js";
import { LaneOfferSchema, LaneRefSchema } from "../gen/goplugin/wire/v1/wire_pb.js";
import type { Listener } from "../listen.js";
import { decode, encode } from "../messages.js";
import { greetingSize } from "./framer.js";
import { ServedLane } from "./inbound.js";

export interface LaneServerParams {
  routes: Routes;
  maxMessageSize: number;
  /** Opens a new socket, and passes on each connection that has been authenticated. */
  listen: (accept: (socket: Socket) => void) => Promise<Listener>;
  /** Resolves when the plugin has no more answers to give. */
  finished: Promise<void>;
}

/** Serves the stream Lanes/Open. The lanes end with the stream. */
export async function serveLanes(stream: Inbound, params: LaneServerParams): Promise<void> {
  const { routes, maxMessageSize } = params;
  const lanes = new Map<bigint, ServedLane>();
  let lastID = 0n;
  let isOpen = true;
  const listener = await params.listen((socket) => {
    if (!isOpen) {
      socket.destroy();
      return;
    }
    lastID++;
    const id = lastID;
    const endedEarly = (call: number): void => void stream.send(encode(LaneRefSchema, { id, call: BigInt(call) }));
    lanes.set(id, new ServedLane(socket, { routes, maxMessageSize, endedEarly }));
    socket.on("close", () => lanes.delete(id));
    socket.write(greeting(id));
  });
  try {
    await stream.send(encode(LaneOfferSchema, { address: listener.address, maxMessageSize: BigInt(maxMessageSize) }));
    await Promise.race([obeyCancellations(stream, lanes), params.finished.then(() => flushAll(lanes))]);
  } finally {
    isOpen = false;
    listener.close();
    for (const lane of lanes.values()) {
      lane.close();
    }
  }
}

function greeting(id: bigint): Buffer {
  const bytes = Buffer.alloc(greetingSize);
  bytes.writeUInt8(laneVersion);
  bytes.writeBigUInt64BE(id, 1);
  return bytes;
}

/** A lane that is paused does not notice that the host has closed it, so the host says so here. */
async function obeyCancellations(stream: Inbound, lanes: ReadonlyMap<bigint, ServedLane>): Promise<void> {
  for (let bytes = await stream.receive(); bytes; bytes = await stream.receive()) {
    lanes.get(decode(LaneRefSchema, bytes).id)?.close();
  }
}

/** Resolves when the last answers have been written. */
async function flushAll(lanes: ReadonlyMap<bigint, ServedLane>): Promise<void> {
  await Promise.all([...lanes.values()].map(({ socket }) => new Promise((resolve) => socket.write("", resolve))));
}

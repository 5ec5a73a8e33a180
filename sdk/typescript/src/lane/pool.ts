// The lanes on which the plugin calls its host.

import type { Socket } from "node:net";

import { laneVersion, type Opening, type Outbound } from "../carrier.js";
import { LaneOfferSchema, LaneRefSchema, type Address, type LaneOffer } from "../gen/goplugin/wire/v1/wire_pb.js";
import { decode, encode } from "../messages.js";
import { within } from "../wait.js";
import { greetingSize } from "./framer.js";
import { encodeCall } from "./heads.js";
import { DialedLane } from "./outbound.js";

const maxLanes = 16;
/** A lane costs a TLS handshake, which is worth it after this many calls have found no lane. */
const missesPerLane = 16;
/** How long a stream waits for a new lane, before it takes gRPC. */
const streamWaitMs = 100;
/** How long a lane may take to open. */
const dialTimeoutMs = 10_000;
/** How long the pool opens no lane, after the host has refused one. */
const retryDelayMs = 1000;
/** How often lanes are closed if no call has needed them since the last time. */
const sweepMs = 5000;

export interface PoolParams {
  /** Starts the stream Lanes/Open. */
  openStream: () => Outbound;
  dial: (address: Address | undefined) => Socket;
  maxMessageSize: number;
  /** The limit on headers in the host's Hello, where 0 means 16 MiB. */
  maxHeaderSize: number;
}

/** The stream Lanes/Open, with the offer that came on it. */
interface Session {
  readonly stream: Outbound;
  readonly offer: LaneOffer;
}

export class LanePool {
  readonly #params: PoolParams;
  readonly #lanes = new Map<bigint, DialedLane>();
  /** The lane that was used last comes last, and is used next. */
  #idle: DialedLane[] = [];
  /** How many lanes have stayed idle since the last sweep. */
  #unneeded = 0;
  #sweeper: NodeJS.Timeout | undefined;
  #session: Promise<Session> | undefined;
  #maxHeadSize = 0;
  #dialing = 0;
  #misses = 0;
  #retryAt = 0;

  constructor(params: PoolParams) {
    this.#params = params;
  }

  /** Starts a call on an idle lane. It returns undefined if the call must take gRPC. */
  open(opening: Opening): Outbound | undefined {
    const lane = this.#idle.at(-1);
    if (!lane || lane.socket.destroyed) {
      this.#miss();
      return undefined;
    }
    const head = encodeCall(opening);
    if (!head || head.length > this.#maxHeadSize || (opening.request?.length ?? 0) > lane.params.maxRequestSize) {
      return undefined;
    }
    this.#idle.pop();
    this.#unneeded = Math.min(this.#unneeded, this.#idle.length);
    return lane.open(head, opening);
  }

  /** Waits a moment for an idle lane. A stream may be long, so a lane is worth opening for it. */
  async prepare(): Promise<void> {
    if (this.#idle.length === 0) {
      await within(streamWaitMs, this.#grow());
    }
  }

  /** Closes every lane, and opens no more. */
  close(): void {
    this.#retryAt = Infinity;
    for (const lane of this.#lanes.values()) {
      lane.framer.close();
    }
    void this.#session?.then(({ stream }) => {
      stream.cancel();
    }, ignore);
  }

  #miss(): void {
    this.#misses++;
    if (this.#misses >= missesPerLane && this.#dialing === 0) {
      this.#misses = 0;
      void this.#grow();
    }
  }

  /** Opens a lane, if one is allowed. A failure only leaves the calls on gRPC. */
  async #grow(): Promise<void> {
    if (this.#lanes.size + this.#dialing >= maxLanes || Date.now() < this.#retryAt) {
      return;
    }
    this.#dialing++;
    try {
      this.#session ??= this.#openSession();
      await this.#dial(await this.#session);
    } catch {
      this.#retryAt = Math.max(this.#retryAt, Date.now() + retryDelayMs);
    } finally {
      this.#dialing--;
    }
  }

  async #openSession(): Promise<Session> {
    const stream = this.#params.openStream();
    const first = await stream.receive();
    if (!first) {
      this.#session = undefined;
      throw new Error("the host has offered no lanes");
    }
    const offer = decode(LaneOfferSchema, first);
    this.#maxHeadSize = offer.maxHeadSize || this.#params.maxHeaderSize || 16 << 20;
    void this.#follow(stream);
    return { stream, offer };
  }

  /**
   * Passes on the host's notices. When the stream ends, the host closes the busy lanes itself,
   * after their last answers.
   */
  async #follow(stream: Outbound): Promise<void> {
    try {
      for (let bytes = await stream.receive(); bytes; bytes = await stream.receive()) {
        const { id, call } = decode(LaneRefSchema, bytes);
        this.#lanes.get(id)?.stopSending(call);
      }
    } catch {
      stream.cancel();
    }
    this.#session = undefined;
    this.#lanes.clear();
    this.#closeIdle(this.#idle.length);
  }

  async #dial({ stream, offer }: Session): Promise<void> {
    const socket = this.#params.dial(offer.address);
    const id = await readGreeting(socket);
    const lane: DialedLane = new DialedLane(socket, {
      maxResponseSize: this.#params.maxMessageSize,
      maxRequestSize: Number(offer.maxMessageSize) || Infinity,
      onIdle: () => {
        this.#release(id, lane);
      },
      onGiveUp: () => void stream.send(encode(LaneRefSchema, { id })),
    });
    socket.on("close", () => {
      this.#idle = this.#idle.filter((other) => other !== lane);
      if (this.#lanes.get(id) === lane) {
        this.#lanes.delete(id);
      }
    });
    this.#lanes.set(id, lane);
    this.#release(id, lane);
  }

  #release(id: bigint, lane: DialedLane): void {
    if (this.#lanes.get(id) !== lane || this.#retryAt === Infinity) {
      lane.framer.close();
      return;
    }
    this.#idle.push(lane);
    this.#sweeper ??= setTimeout(this.#sweep.bind(this), sweepMs);
  }

  #sweep(): void {
    this.#closeIdle(this.#unneeded);
    this.#unneeded = this.#idle.length;
    this.#sweeper = this.#idle.length > 0 ? this.#sweeper?.refresh() : undefined;
  }

  /** Closes the lanes that have been idle for longest. */
  #closeIdle(count: number): void {
    for (const lane of this.#idle.splice(0, count)) {
      lane.framer.close();
    }
  }
}

/** Resolves with a new lane's id. Nothing follows the greeting until the first call. */
function readGreeting(socket: Socket): Promise<bigint> {
  return new Promise((resolve, reject) => {
    let greeting = Buffer.alloc(0);
    const timer = setTimeout(() => socket.destroy(), dialTimeoutMs);
    const read = (chunk: Buffer): void => {
      greeting = Buffer.concat([greeting, chunk]);
      if (greeting.length === greetingSize && greeting[0] === laneVersion) {
        clearTimeout(timer);
        socket.off("data", read);
        resolve(greeting.readBigUInt64BE(1));
      } else if (greeting.length >= greetingSize) {
        socket.destroy();
      }
    };
    socket.on("data", read);
    socket.on("error", ignore); // The socket then closes.
    socket.on("close", () => {
      clearTimeout(timer);
      reject(new Error("the host has refused a lane"));
    });
  });
}

const ignore = (): void => undefined;

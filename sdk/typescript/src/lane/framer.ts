// The frames of a lane, which docs/reference/extensions.md specifies.

import type { Socket } from "node:net";
import { setImmediate } from "node:timers/promises";

import { empty } from "../messages.js";

export const greetingSize = 9;

/** The flags of a frame. */
export const MESSAGE = 1;
export const END = 2;
export const HEADER = 4;

const prefixSize = 9;
/** How many bytes a sender may run ahead of its peer, as in gRPC. */
const sendWindow = 4 << 20;
/** A sender lets the event loop turn after so many bytes, which are written together. */
const batchSize = 128 << 10;
/** A body of this size is not worth copying to join others. */
const largeBody = 8 << 10;

export interface FrameListener {
  onFrame(flags: number, head: Buffer, body: Buffer): void;
  /** The socket has closed. There is an error if a frame was refused, or onFrame has thrown. */
  onClose(error: unknown): void;
}

/** Reads and writes the frames on one socket. */
export class Framer {
  readonly #socket: Socket;
  readonly #checkSizes: (head: number, body: number) => void;
  readonly #listener: FrameListener;
  #error: unknown;
  /** The start of a prefix or of a frame, for as long as the rest has not arrived. */
  #partial: Buffer | undefined;
  #filled = 0;
  #batch: Buffer[] = [];
  /** How many bytes have been queued since a sender last let the event loop turn. */
  #sinceTurn = 0;
  /** When that was, in milliseconds since 1970. */
  #turnedAt = 0;
  #onRoom: (() => void) | undefined;

  /** checkSizes throws to refuse a frame, before any memory is set aside for the frame. */
  constructor(socket: Socket, checkSizes: (head: number, body: number) => void, listener: FrameListener) {
    this.#socket = socket;
    this.#checkSizes = checkSizes;
    this.#listener = listener;
    socket.on("data", this.#read.bind(this));
    socket.on("drain", this.wakeSender.bind(this));
    socket.on("error", () => undefined); // The socket then closes.
    // A peer never closes only its own half, so what is unwritten has no reader.
    socket.on("end", this.close.bind(this));
    socket.on("close", () => {
      listener.onClose(this.#error);
      this.wakeSender();
    });
  }

  /** Queues a frame, which is written at the latest when the program next waits for an event. */
  write(flags: number, head: Uint8Array, body: Uint8Array): void {
    const gathered = body.length < largeBody ? body : empty;
    const frame = Buffer.allocUnsafe(prefixSize + head.length + gathered.length);
    frame[0] = flags;
    frame.writeUInt32BE(head.length, 1);
    frame.writeUInt32BE(body.length, 5);
    frame.set(head, prefixSize);
    frame.set(gathered, prefixSize + head.length);
    this.#batch.push(frame);
    this.#sinceTurn += prefixSize + body.length;
    if (body.length >= largeBody) {
      this.#socket.cork();
      this.#flush();
      this.#socket.write(body);
      this.#socket.uncork();
    } else if (flags & END) {
      this.#flush();
    } else if (this.#batch.length === 1) {
      process.nextTick(this.#flush);
    }
  }

  /**
   * Writes one message of a stream, and resolves when there is room for another.
   *
   * A generator that never waits would keep the event loop from turning, and so from writing its
   * messages or noticing a cancellation. So the loop turns after the first message of a call, after
   * each batch, and once in each millisecond.
   */
  async send(body: Uint8Array, isFirst: boolean): Promise<void> {
    this.write(MESSAGE, empty, body);
    if (this.#socket.writableLength >= sendWindow) {
      await new Promise<void>((resolve) => {
        this.#onRoom = resolve;
      });
    } else if (isFirst || this.#sinceTurn >= batchSize || Date.now() !== this.#turnedAt) {
      this.#flush();
      await setImmediate();
      this.#sinceTurn = 0;
      this.#turnedAt = Date.now();
    }
  }

  /** Ends a send's wait for room. */
  wakeSender(): void {
    this.#onRoom?.();
    this.#onRoom = undefined;
  }

  /** Writes a frame with no flags, and reports whether the peer still has the lane open. */
  probe(): Promise<boolean> {
    return new Promise((resolve) => {
      this.#socket.write(Buffer.alloc(prefixSize), (error) => {
        resolve(!error);
      });
    });
  }

  close(): void {
    this.#socket.destroy();
  }

  readonly #flush = (): void => {
    const [first] = this.#batch;
    if (first) {
      this.#socket.write(this.#batch.length === 1 ? first : Buffer.concat(this.#batch));
      this.#batch = [];
    }
  };

  #read(chunk: Buffer): void {
    try {
      for (let at = 0; at < chunk.length && !this.#socket.destroyed; ) {
        at = this.#partial ? this.#readRest(this.#partial, chunk, at) : this.#readStart(chunk, at);
      }
    } catch (error) {
      this.#error = error;
      this.close();
    }
  }

  /** Reads a frame that starts in a chunk. It returns how far the chunk has been read. */
  #readStart(chunk: Buffer, at: number): number {
    const size = chunk.length - at < prefixSize ? prefixSize : this.#sizeOfFrame(chunk, at);
    if (at + size <= chunk.length) {
      this.#deliver(chunk, at, at + size);
      return at + size;
    }
    this.#partial = Buffer.allocUnsafe(size);
    this.#filled = chunk.copy(this.#partial, 0, at);
    return chunk.length;
  }

  /** Adds to a partial prefix or frame. It returns how far the chunk has been read. */
  #readRest(partial: Buffer, chunk: Buffer, at: number): number {
    const copied = chunk.copy(partial, this.#filled, at);
    this.#filled += copied;
    if (this.#filled === partial.length) {
      this.#partial = undefined;
      this.#readStart(partial, 0);
    }
    return at + copied;
  }

  #sizeOfFrame(bytes: Buffer, at: number): number {
    const head = bytes.readUInt32BE(at + 1);
    const body = bytes.readUInt32BE(at + 5);
    this.#checkSizes(head, body);
    return prefixSize + head + body;
  }

  #deliver(bytes: Buffer, start: number, end: number): void {
    const headStart = start + prefixSize;
    const bodyStart = headStart + bytes.readUInt32BE(start + 1);
    const head = bodyStart === headStart ? empty : bytes.subarray(headStart, bodyStart);
    this.#listener.onFrame(bytes.readUInt8(start), head, bytes.subarray(bodyStart, end));
  }
}

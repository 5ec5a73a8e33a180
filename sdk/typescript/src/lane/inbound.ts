// The answering side of a lane.

import type { Socket } from "node:net";

import { Metadata, status } from "@grpc/grpc-js";

import type { Ending, Inbound, Routes } from "../carrier.js";
import { deadlineExceeded, StatusError } from "../errors.js";
import { checkSize, empty } from "../messages.js";
import { checkHeadSize, takeMarks, type Marks } from "../metadata.js";
import { timerAt } from "../wait.js";
import { END, Framer, HEADER, MESSAGE, type FrameListener } from "./framer.js";
import { decodeCall, encodeEnding, encodeHeader, type CallHead } from "./heads.js";
import { Inbox } from "./inbox.js";

export interface ServedLaneParams {
  routes: Routes;
  maxMessageSize: number;
  /** Tells the host that a call has ended before its requests have. Calls count from 1. */
  endedEarly: (call: number) => void;
}

/** Serves the calls on one lane, one after another. */
export class ServedLane implements FrameListener {
  readonly socket: Socket;
  readonly framer: Framer;
  readonly #params: ServedLaneParams;
  #calls = 0;
  #call: LaneInbound | undefined;

  constructor(socket: Socket, params: ServedLaneParams) {
    const checkSizes = (head: number, body: number): void => {
      checkHeadSize(head);
      checkSize("request", body, params.maxMessageSize);
    };
    this.socket = socket;
    this.framer = new Framer(socket, checkSizes, this);
    this.#params = params;
  }

  onFrame(flags: number, head: Buffer, body: Buffer): void {
    if (this.#call?.isReceiving) {
      this.#call.accept(flags, body);
      return;
    }
    if (this.#call && !this.#call.hasEnded) {
      throw new Error("the host has begun a call before the last one has ended");
    }
    const opening = decodeCall(head);
    const call = new LaneInbound(this, opening, flags, body);
    this.#calls++;
    this.#call = call;
    if (opening.sentDeadline === Infinity || Date.now() <= opening.sentDeadline) {
      this.#start(opening.path, call);
      return;
    }
    // The call has lain unread, as while the process was stopped, or else the clock has been set.
    void this.framer.probe().then((isOpen) => {
      if (isOpen && !this.socket.destroyed) {
        this.#start(opening.path, call);
      }
    });
  }

  onClose(): void {
    this.#call?.cancel();
  }

  /** Closes the lane, and cancels its call at once. */
  close(): void {
    this.framer.close();
    this.onClose();
  }

  endedEarly(): void {
    this.#params.endedEarly(this.#calls);
  }

  #start(path: string, call: LaneInbound): void {
    const route = this.#params.routes.get(path);
    if (route) {
      void route.serve(call);
    } else {
      const message = `The server does not implement the method ${path}`;
      call.end({ failure: { code: status.UNIMPLEMENTED, message } });
    }
  }
}

class LaneInbound implements Inbound {
  readonly deadline: number;
  readonly marks: Marks;
  readonly request: Buffer | undefined;
  /** Whether the host has yet to send its END. */
  isReceiving = true;
  /** Whether the plugin has sent its END. */
  hasEnded = false;
  readonly #lane: ServedLane;
  readonly #inbox: Inbox;
  readonly #timer: NodeJS.Timeout | undefined;
  #metadata: Metadata | undefined;
  #hasSent = false;
  /** No more requests will be delivered, though the host had not finished them. */
  #isCutShort = false;
  #onCancel: (() => void) | undefined;

  constructor(lane: ServedLane, { metadata, timeout }: CallHead, flags: number, body: Buffer) {
    this.deadline = timeout === Infinity ? Infinity : Date.now() + timeout;
    this.marks = metadata ? takeMarks(metadata) : {};
    this.request = flags === (MESSAGE | END) ? body : undefined;
    this.#metadata = metadata;
    this.#lane = lane;
    this.#inbox = new Inbox(lane.socket);
    this.#timer = timeout === Infinity ? undefined : timerAt(this.deadline, this.cancel.bind(this));
    this.accept(flags, body);
  }

  get metadata(): Metadata {
    this.#metadata ??= new Metadata();
    return this.#metadata;
  }

  /** Takes one of the host's frames. */
  accept(flags: number, body: Buffer): void {
    if (flags & MESSAGE) {
      this.#inbox.put(body);
    }
    if (flags & END) {
      this.isReceiving = false;
      this.#inbox.close();
    }
  }

  cancel(): void {
    if (!this.hasEnded) {
      this.#stop();
      this.#onCancel?.();
    }
  }

  onCancel(listener: () => void): void {
    this.#onCancel = listener;
  }

  async receive(): Promise<Buffer | undefined> {
    const request = await this.#inbox.take();
    if (this.#isCutShort) {
      throw new StatusError(status.CANCELLED, "the call was cancelled, or has ended");
    }
    return request;
  }

  sendHeader(header: Metadata): void {
    if (!this.hasEnded) {
      this.#lane.framer.write(HEADER, encodeHeader(header), empty);
    }
  }

  send(response: Uint8Array): Promise<void> {
    const isFirst = !this.#hasSent;
    this.#hasSent = true;
    return this.#lane.framer.send(response, isFirst);
  }

  end(ending: Ending): void {
    const isLate = this.deadline !== Infinity && Date.now() > this.deadline;
    const { response, failure, trailer }: Ending = isLate ? { failure: deadlineExceeded() } : ending;
    this.#lane.framer.write(response ? MESSAGE | END : END, encodeEnding(failure, trailer), response ?? empty);
    this.hasEnded = true;
    this.#stop();
    if (this.isReceiving) {
      this.#lane.endedEarly();
    }
  }

  /** Discards the requests that are still to come, and wakes whatever waits for the host. */
  #stop(): void {
    clearTimeout(this.#timer);
    this.#isCutShort = true;
    this.#inbox.close();
    this.#lane.framer.wakeSender();
  }
}

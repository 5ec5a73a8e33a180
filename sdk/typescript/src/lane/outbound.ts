// The calling side of a lane.

import type { Socket } from "node:net";

import { Metadata, status } from "@grpc/grpc-js";

import type { Opening, Outbound, Outcome } from "../carrier.js";
import { deadlineExceeded, StatusError } from "../errors.js";
import { decodeStatus } from "../failure.js";
import { LaneResultSchema } from "../gen/goplugin/wire/v1/wire_pb.js";
import { checkSize, decode, empty } from "../messages.js";
import { checkHeadSize } from "../metadata.js";
import { timerAt } from "../wait.js";
import { END, Framer, MESSAGE, type FrameListener } from "./framer.js";
import { metadataOf } from "./heads.js";
import { Inbox } from "./inbox.js";

export interface DialedLaneParams {
  /** The plugin's limit on a response. */
  maxResponseSize: number;
  /** The host's limit on a request. */
  maxRequestSize: number;
  /** The lane is ready for another call. */
  onIdle: () => void;
  /** The lane has been closed in the middle of a call, which the host must be told. */
  onGiveUp: () => void;
}

/** Makes calls on one lane, one after another. */
export class DialedLane implements FrameListener {
  readonly socket: Socket;
  readonly framer: Framer;
  readonly params: DialedLaneParams;
  #calls = 0n;
  #call: LaneOutbound | undefined;

  constructor(socket: Socket, params: DialedLaneParams) {
    const checkSizes = (head: number, body: number): void => {
      checkHeadSize(head);
      checkSize("response", body, params.maxResponseSize);
    };
    this.socket = socket;
    this.framer = new Framer(socket, checkSizes, this);
    this.params = params;
  }

  open(head: Uint8Array, opening: Opening): Outbound {
    this.#calls++;
    this.#call = new LaneOutbound(this, head, opening);
    return this.#call;
  }

  /** The host has ended the call with this number, so further requests would be discarded. */
  stopSending(call: bigint): void {
    if (call === this.#calls) {
      this.#call?.closeSend();
    }
  }

  onFrame(flags: number, head: Buffer, body: Buffer): void {
    if (flags !== 0) {
      this.#call?.accept(flags, head, body);
    }
  }

  onClose(error: unknown): void {
    this.#call?.giveUp(
      error instanceof StatusError ? error : new StatusError(status.UNAVAILABLE, "the connection to the host was lost"),
    );
  }
}

class LaneOutbound implements Outbound {
  readonly outcome: Promise<Outcome>;
  readonly #lane: DialedLane;
  readonly #inbox: Inbox;
  readonly #deadline: number;
  readonly #timer: NodeJS.Timeout | undefined;
  #resolve!: (outcome: Outcome) => void;
  #onHeader: Opening["onHeader"];
  #isSending: boolean;
  #hasSent = false;
  #hasEnded = false;

  constructor(lane: DialedLane, head: Uint8Array, { deadline, request, onHeader }: Opening) {
    this.outcome = new Promise((resolve) => {
      this.#resolve = resolve;
    });
    this.#lane = lane;
    this.#inbox = new Inbox(lane.socket);
    this.#deadline = deadline;
    this.#onHeader = onHeader;
    this.#isSending = !request;
    this.#timer = timerAt(deadline, () => {
      this.giveUp(deadlineExceeded());
    });
    lane.framer.write(request ? MESSAGE | END : 0, head, request ?? empty);
  }

  async send(request: Uint8Array): Promise<boolean> {
    if (this.#isSending) {
      checkSize("request", request.length, this.#lane.params.maxRequestSize);
      const isFirst = !this.#hasSent;
      this.#hasSent = true;
      await this.#lane.framer.send(request, isFirst);
    }
    return this.#isSending;
  }

  closeSend(): void {
    if (this.#isSending) {
      this.#isSending = false;
      this.#lane.framer.write(END, empty, empty);
      this.#lane.framer.wakeSender();
    }
  }

  async receive(): Promise<Buffer | undefined> {
    return this.#inbox.take();
  }

  cancel(): void {
    if (!this.#hasEnded) {
      this.giveUp(new StatusError(status.CANCELLED, "the call was cancelled"));
    }
  }

  /** Takes one of the host's frames. */
  accept(flags: number, head: Buffer, body: Buffer): void {
    if (this.#hasEnded) {
      throw new Error("the host has sent a frame outside a call");
    }
    const result = head.length > 0 ? decode(LaneResultSchema, head) : undefined;
    const onHeader = this.#onHeader;
    this.#onHeader = undefined;
    onHeader?.(result ? metadataOf(result.header) : new Metadata());
    if (flags & MESSAGE) {
      this.#inbox.put(body);
    }
    // The listener for the header may have cancelled the call.
    if (!(flags & END) || this.#lane.socket.destroyed) {
      return;
    }
    const error = result?.status.length ? decodeStatus(result.status) : undefined;
    const trailer = result && metadataOf(result.trailer);
    this.closeSend();
    this.#end({ error, trailer });
    if (this.#deadline !== Infinity && Date.now() >= this.#deadline) {
      this.#lane.framer.close(); // The host may close such a lane.
    } else {
      this.#lane.params.onIdle();
    }
  }

  giveUp(error: StatusError): void {
    if (this.#hasEnded) {
      return;
    }
    this.#isSending = false;
    this.#end({ error });
    this.#lane.framer.close();
    this.#lane.params.onGiveUp();
  }

  #end(outcome: Outcome): void {
    clearTimeout(this.#timer);
    this.#hasEnded = true;
    this.#inbox.close();
    this.#resolve(outcome);
  }
}

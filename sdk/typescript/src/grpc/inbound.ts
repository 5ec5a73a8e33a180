// A call from the host that gRPC carries.

import { setImmediate } from "node:timers/promises";

import { Metadata, status, type sendUnaryData, type ServerDuplexStream, type ServerUnaryCall } from "@grpc/grpc-js";

import type { Ending, Inbound } from "../carrier.js";
import { StatusError } from "../errors.js";
import { asBuffer } from "../messages.js";
import { take, takeMarks, type Marks } from "../metadata.js";
import { toGrpc } from "./status.js";

type Duplex = ServerDuplexStream<Buffer, Buffer>;
export type ServerCall = ServerUnaryCall<Buffer, Buffer> | Duplex;
/** gRPC passes this if the method has one response. Otherwise the call is a stream to write to. */
export type Respond = sendUnaryData<Buffer> | undefined;

/** This key never leaves the process. See server.ts. */
export const distantTimeoutKey = "goplugin-timeout-ms";

export class GrpcInbound implements Inbound {
  readonly deadline: number;
  readonly metadata: Metadata;
  readonly marks: Marks;
  readonly request: Buffer | undefined;
  readonly #call: ServerCall;
  readonly #respond: Respond;
  #requests: AsyncIterator<Buffer, undefined> | undefined;
  #cancelled = false;
  #onCancel: (() => void) | undefined;
  #onSent: (() => void) | undefined;

  constructor(call: ServerCall, respond: Respond) {
    const distantTimeout = Number(take(call.metadata, distantTimeoutKey));
    this.deadline = distantTimeout ? Date.now() + distantTimeout : Number(call.getDeadline());
    this.metadata = call.metadata;
    this.marks = takeMarks(call.metadata);
    this.request = "request" in call ? call.request : undefined;
    this.#call = call;
    this.#respond = respond;
    call.on("cancelled", () => {
      this.#cancelled = true;
      this.#onCancel?.();
      this.#onSent?.(); // gRPC never calls back for a write to a cancelled call.
    });
  }

  onCancel(listener: () => void): void {
    this.#onCancel = listener;
  }

  async receive(): Promise<Buffer | undefined> {
    this.#requests ??= (this.#call as Duplex).iterator({ destroyOnReturn: false }) as AsyncIterator<Buffer, undefined>;
    const step = await this.#requests.next().catch(() => undefined);
    if (step?.done) {
      // gRPC reports a cancelled stream as ended just before it reports the cancellation.
      await setImmediate();
    }
    if (!step || this.#cancelled) {
      throw new StatusError(status.CANCELLED, "the call was cancelled");
    }
    return step.value;
  }

  sendHeader(header: Metadata): void {
    this.#call.sendMetadata(header);
  }

  send(response: Uint8Array): Promise<void> {
    if (this.#cancelled) {
      return Promise.resolve();
    }
    return new Promise((resolve) => {
      this.#onSent = resolve;
      (this.#call as Duplex).write(asBuffer(response), resolve);
    });
  }

  end({ response, failure, trailer }: Ending): void {
    const error = failure ? toGrpc(failure, trailer ?? new Metadata()) : null;
    if (this.#respond) {
      this.#respond(error, response && asBuffer(response), trailer);
    } else if (error) {
      this.#call.emit("error", error);
    } else {
      (this.#call as Duplex).end(trailer);
    }
  }
}

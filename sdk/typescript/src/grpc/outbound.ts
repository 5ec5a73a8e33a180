// A call to the host that gRPC carries.

import { status, type Client, type ClientDuplexStream, type StatusObject } from "@grpc/grpc-js";

import type { Opening, Outbound, Outcome } from "../carrier.js";
import { StatusError } from "../errors.js";
import { raw } from "../messages.js";
import { withMarks } from "../metadata.js";
import { maxDelay } from "../wait.js";
import { cancel } from "./cancel.js";
import { fromGrpc } from "./status.js";

/** The four kinds of call are alike on the wire, so each is made as a stream in both directions. */
export class GrpcOutbound implements Outbound {
  readonly outcome: Promise<Outcome>;
  readonly #call: ClientDuplexStream<Buffer, Buffer>;
  readonly #responses: AsyncIterator<Buffer, undefined>;
  #expired = false;
  #onSent: (() => void) | undefined;

  constructor(client: Client, { path, deadline, metadata, marks, request, onHeader }: Opening) {
    const call = client.makeBidiStreamRequest(path, raw, raw, withMarks(metadata, marks), { deadline });
    this.#call = call;
    this.#responses = call.iterator({ destroyOnReturn: false }) as AsyncIterator<Buffer, undefined>;
    call.on("error", () => undefined); // The status says the same.
    if (onHeader) {
      call.on("metadata", onHeader);
    }
    // At the deadline gRPC would cancel a stream of requests in its own way, which cancel exists to
    // avoid, so this timer comes just before.
    const timeLeft = request ? Infinity : deadline - Date.now() - 2;
    const timer = timeLeft < maxDelay ? setTimeout(this.#expire.bind(this), Math.max(timeLeft, 0)) : undefined;
    this.outcome = new Promise<StatusObject>((resolve) => call.on("status", resolve)).then((result) => {
      clearTimeout(timer);
      // gRPC does not always call back for a write that the end of the call has overtaken.
      this.#onSent?.();
      return this.#expired
        ? { error: new StatusError(status.DEADLINE_EXCEEDED, "the deadline has passed") }
        : fromGrpc(result);
    });
    if (request) {
      call.end(request);
    }
  }

  send(request: Buffer): Promise<void> {
    return new Promise((resolve) => {
      this.#onSent = resolve;
      this.#call.write(request, resolve);
    });
  }

  closeSend(): void {
    this.#call.end();
  }

  async receive(): Promise<Buffer | undefined> {
    // The iterator throws only for a status, and only after the earlier responses.
    const step = await this.#responses.next().catch(() => undefined);
    return step?.value;
  }

  cancel(): void {
    cancel(this.#call);
  }

  #expire(): void {
    this.#expired = true;
    this.cancel();
  }
}

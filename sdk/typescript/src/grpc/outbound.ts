// A call to the host that gRPC carries.

import type { Client, ClientDuplexStream, StatusObject } from "@grpc/grpc-js";

import type { Opening, Outbound, Outcome } from "../carrier.js";
import { deadlineExceeded } from "../errors.js";
import { asBuffer, raw } from "../messages.js";
import { withMarks } from "../metadata.js";
import { timerAt } from "../wait.js";
import { cancel } from "./cancel.js";
import { fromGrpc } from "./status.js";

/** The four kinds of call are alike on the wire, so each is made as a stream in both directions. */
export class GrpcOutbound implements Outbound {
  readonly outcome: Promise<Outcome>;
  readonly #call: ClientDuplexStream<Buffer, Buffer>;
  readonly #responses: AsyncIterator<Buffer, undefined>;
  #expired = false;
  #hasEnded = false;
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
    const timer = request ? undefined : timerAt(deadline - 2, this.#expire.bind(this));
    this.outcome = new Promise<StatusObject>((resolve) => call.on("status", resolve)).then((result) => {
      clearTimeout(timer);
      this.#hasEnded = true;
      // gRPC does not always call back for a write that the end of the call has overtaken.
      this.#onSent?.();
      return this.#expired ? { error: deadlineExceeded() } : fromGrpc(result);
    });
    if (request) {
      call.end(asBuffer(request));
    }
  }

  async send(request: Uint8Array): Promise<boolean> {
    if (!this.#hasEnded) {
      await new Promise<void>((resolve) => {
        this.#onSent = resolve;
        this.#call.write(asBuffer(request), resolve);
      });
    }
    return !this.#hasEnded;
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

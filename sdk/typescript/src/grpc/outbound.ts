// A call to the host that gRPC carries.

import type { Client, ClientDuplexStream, StatusObject } from "@grpc/grpc-js";

import type { Opening, Outbound, Outcome } from "../carrier.js";
import { asBuffer, raw } from "../messages.js";
import { withMarks } from "../metadata.js";
import { fromGrpc } from "./status.js";

/** The four kinds of call are alike on the wire, so each is made as a stream in both directions. */
export class GrpcOutbound implements Outbound {
  readonly outcome: Promise<Outcome>;
  readonly #call: ClientDuplexStream<Buffer, Buffer>;
  readonly #responses: AsyncIterator<Buffer, undefined>;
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
    this.outcome = new Promise<StatusObject>((resolve) => call.on("status", resolve)).then((result) => {
      this.#hasEnded = true;
      // gRPC does not always call back for a write that the end of the call has overtaken.
      this.#onSent?.();
      return fromGrpc(result);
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
    this.#call.cancel();
  }
}

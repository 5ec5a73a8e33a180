// What the runtime asks of whatever carries a call. gRPC and lanes both implement these interfaces,
// and move only bytes and metadata, so that a call means the same on either.

import type { DescMethod } from "@bufbuild/protobuf";
import { status, type Metadata } from "@grpc/grpc-js";

import { StatusError } from "./errors.js";
import type { Failure } from "./failure.js";
import type { Marks } from "./metadata.js";

/** The version of the lanes' frames. */
export const laneVersion = 3;
/** The stream that opens lanes, which both sides serve on gRPC. */
export const lanesPath = "/goplugin.wire.v1.Lanes/Open";

/** The plugin's end of a call from the host. */
export interface Inbound {
  /** In milliseconds since 1970, or Infinity. */
  readonly deadline: number;
  /** The request's metadata, without the marks. */
  readonly metadata: Metadata;
  readonly marks: Marks;
  /** The only request, if that has arrived with the call and the host sends no more. */
  readonly request: Buffer | undefined;
  /** Calls the one listener if the host cancels the call, or the deadline passes. */
  onCancel(listener: () => void): void;
  /**
   * Resolves with the next request, or with undefined after the last. It rejects if the requests
   * are cut short, so that half of an upload never passes for all of it.
   */
  receive(): Promise<Buffer | undefined>;
  sendHeader(header: Metadata): void;
  /** Sends one response of a stream, and resolves when there is room for another, or no call. */
  send(response: Uint8Array): Promise<void>;
  end(ending: Ending): void;
}

/** The last that the plugin sends on a call from the host. */
export interface Ending {
  /** The response of a method that has only one. */
  readonly response?: Uint8Array | undefined;
  readonly failure?: Failure | undefined;
  readonly trailer?: Metadata | undefined;
}

/** How the plugin starts a call to the host. */
export interface Opening {
  readonly path: string;
  /** In milliseconds since 1970, or Infinity. The carrier ends the call at that time. */
  readonly deadline: number;
  readonly metadata: Metadata;
  readonly marks: Marks;
  /** The request of a method that has only one. */
  readonly request?: Uint8Array | undefined;
  readonly onHeader?: ((header: Metadata) => void) | undefined;
}

/** The plugin's end of a call to the host. */
export interface Outbound {
  /** It never rejects, and may resolve while responses are still waiting to be received. */
  readonly outcome: Promise<Outcome>;
  /**
   * Sends one request of a stream. It resolves with true when there is room for another, and with
   * false if the host takes no more.
   */
  send(request: Uint8Array): Promise<boolean>;
  closeSend(): void;
  /** Resolves with the next response, or with undefined when the call has ended in any way. */
  receive(): Promise<Buffer | undefined>;
  /** It does nothing to a call that has ended. */
  cancel(): void;
}

/** How a call to the host has ended. */
export interface Outcome {
  readonly error?: StatusError | undefined;
  readonly trailer?: Metadata | undefined;
}

/** The way to serve one method. */
export interface Route {
  readonly kind: DescMethod["methodKind"];
  /** It must end the call, and must not reject. */
  readonly serve: (call: Inbound) => Promise<void>;
}

/** The methods that the plugin serves, on every carrier. */
export class Routes {
  readonly #routes = new Map<string, Route>();
  readonly #added: (path: string, route: Route) => void;

  constructor(added: (path: string, route: Route) => void) {
    this.#added = added;
  }

  /** The first route for a path stays. */
  add(path: string, route: Route): void {
    if (!this.#routes.has(path)) {
      this.#routes.set(path, route);
      this.#added(path, route);
    }
  }

  get(path: string): Route | undefined {
    return this.#routes.get(path);
  }
}

/** Receives the request of a method that has only one. */
export async function receiveOnly(call: Inbound): Promise<Buffer> {
  if (call.request) {
    return call.request;
  }
  const request = await call.receive();
  if (!request || (await call.receive())) {
    throw new StatusError(status.UNIMPLEMENTED, "the method takes exactly one request");
  }
  return request;
}

import type { Metadata } from "@grpc/grpc-js";

/** What a handler knows about its call, and its way to the host. A hook gets one too. */
export interface Context {
  /** Aborts, with a StatusError, when the call is cancelled, passes its deadline or ends. */
  readonly signal: AbortSignal;
  /**
   * Aborts when handlers should finish, because the process is being replaced or stopped. If a
   * handler that streams its responses has read this, and ends once it has aborted, its caller gets
   * goplugin.ErrDrained and can open the stream again. So does the caller of one that throws its reason.
   */
  readonly draining: AbortSignal;
  /** When the caller gives up, if it has said so. */
  readonly deadline: Date | undefined;
  /** The request's metadata. */
  readonly metadata: Metadata;
  /** The response's header, which is sent with the first response. Adding to it later throws. */
  readonly header: Metadata;
  /** The response's trailer, which is sent when the handler ends. */
  readonly trailer: Metadata;
  /**
   * What the host has said about itself. It is undefined if the host is not built with goplugin.
   */
  readonly host: Capabilities | undefined;
  /** Sends the header now. */
  sendHeader(): void;
}

/** What the host has said about itself. */
export interface Capabilities {
  readonly name: string;
  readonly version: string;
  readonly features: readonly string[];
  /** The full name of each host service, with the RPCs that it was built with. */
  readonly services: ReadonlyMap<string, readonly string[]>;
}

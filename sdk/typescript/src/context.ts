import { setMaxListeners } from "node:events";

import { Metadata, status } from "@grpc/grpc-js";

import { StatusError } from "./errors.js";
import type { Capabilities, Host } from "./host.js";

/** What a handler knows about its call, and its way to the host. A hook gets one too. */
export interface Context {
  /** Aborts, with a StatusError, when the call is cancelled, passes its deadline or ends. */
  readonly signal: AbortSignal;
  /** When the caller gives up, if it has said so. */
  readonly deadline: Date | undefined;
  /** The request's metadata. */
  readonly metadata: Metadata;
  /** The response's header, which is sent with the first response. */
  readonly header: Metadata;
  /** The response's trailer, which is sent when the handler ends. */
  readonly trailer: Metadata;
  /** What the host has said about itself. It is undefined if the host is not built with goplugin. */
  readonly host: Capabilities | undefined;
  /** Sends the header now. */
  sendHeader(): void;
}

/** Returns a context for calls to the host, and for its handles, that does not end with the given one. It has no deadline and no metadata. */
export function detached(context: Context): Context {
  const { link, chain } = Scope.of(context).params;
  return new Scope({ link, chain, deadline: Infinity });
}

export interface ScopeParams {
  /** Returns the host that calls made in this scope go to. */
  link: () => Host;
  /** In milliseconds since 1970, or Infinity. */
  deadline: number;
  /** The value of goplugin-chain that came with the call. */
  chain?: string | undefined;
  call?: { readonly metadata: Metadata; sendMetadata(header: Metadata): void };
}

/** Timers and clocks differ slightly, so a call that ends within this many milliseconds of its deadline has timed out. */
const deadlineSlack = 5;

/** The runtime's Context. Most handlers use little of it, so each part is made on first use. */
export class Scope implements Context {
  readonly params: ScopeParams;
  /** The ids of what has been shared in this scope, and is in no response yet. */
  shared: Set<bigint> | undefined;
  #controller: AbortController | undefined;
  #header: Metadata | undefined;
  #trailer: Metadata | undefined;
  #listeners: Set<(reason: StatusError) => void> | undefined;
  #chores: Promise<unknown> | undefined;
  #endedAt: number | undefined;
  #reason: StatusError | undefined;

  constructor(params: ScopeParams) {
    this.params = params;
  }

  static of(context: Context): Scope {
    if (!(context instanceof Scope)) {
      throw new TypeError("pass the context that the runtime gave to a handler or a hook");
    }
    return context;
  }

  get signal(): AbortSignal {
    if (!this.#controller) {
      this.#controller = new AbortController();
      setMaxListeners(0, this.#controller.signal); // Any amount of work may wait on one call, and that is no leak.
      if (this.reason) {
        this.#controller.abort(this.reason);
      }
    }
    return this.#controller.signal;
  }

  get deadline(): Date | undefined {
    return this.params.deadline === Infinity ? undefined : new Date(this.params.deadline);
  }

  get metadata(): Metadata {
    return this.params.call?.metadata ?? new Metadata();
  }

  get header(): Metadata {
    return (this.#header ??= new Metadata());
  }

  get trailer(): Metadata {
    return (this.#trailer ??= new Metadata());
  }

  get host(): Capabilities | undefined {
    return this.params.link().capabilities;
  }

  /** The trailer, if the handler has touched it. */
  get usedTrailer(): Metadata | undefined {
    return this.#trailer;
  }

  /** Why the scope has ended, if it has. */
  get reason(): StatusError | undefined {
    if (this.#endedAt !== undefined) {
      this.#reason ??=
        this.#endedAt + deadlineSlack >= this.params.deadline
          ? new StatusError(status.DEADLINE_EXCEEDED, "the deadline has passed")
          : new StatusError(status.CANCELLED, "the call was cancelled, or has ended");
    }
    return this.#reason;
  }

  /** Work that must be done before the reply is sent, if there is any. */
  get chores(): Promise<unknown> | undefined {
    return this.#chores;
  }

  sendHeader(): void {
    this.params.call?.sendMetadata(this.header); // gRPC ignores every header but the first.
  }

  /** Sends the header if the handler has touched it. Otherwise gRPC sends an empty one when it needs to. */
  flushHeader(): void {
    if (this.#header) {
      this.sendHeader();
    }
  }

  addChore(chore: Promise<unknown>): void {
    this.#chores = Promise.allSettled([this.#chores, chore]);
  }

  throwIfEnded(): void {
    if (this.reason) {
      throw this.reason;
    }
  }

  /** Calls listener when the scope ends, unless the returned function is called first. It is cheaper than the signal. */
  onEnd(listener: (reason: StatusError) => void): () => void {
    const listeners = (this.#listeners ??= new Set()).add(listener);
    return () => listeners.delete(listener);
  }

  end(): void {
    if (this.#endedAt !== undefined) {
      return;
    }
    this.#endedAt = Date.now();
    const reason = this.#controller || this.#listeners?.size ? this.reason : undefined;
    if (reason) {
      this.#listeners?.forEach((listener) => {
        listener(reason);
      });
      this.#controller?.abort(reason);
    }
  }
}

// The runtime's side of a context: when it ends, and what must be done before the reply.

import { setMaxListeners } from "node:events";

import { Metadata, status, type MetadataValue } from "@grpc/grpc-js";

import type { Capabilities, Context } from "./context.js";
import { deadlineExceeded, StatusError } from "./errors.js";
import type { Host } from "./host.js";
import { forResponse } from "./metadata.js";

/**
 * Returns a context that does not end with the given one, for calls to the host and for handles.
 * It has no deadline and no metadata.
 */
export function detached(context: Context): Context {
  const { link, handling } = Scope.of(context).params;
  return new Scope({ link, handling, detached: true, deadline: Infinity });
}

/** One run of a handler, which may go on after its call has been cancelled. */
export interface Handling {
  /** The value of goplugin-chain that came with the call, until the handler returns. */
  chain: string | undefined;
  returned: boolean;
  /** The ids of the handles that end with the handler. */
  loans?: Set<bigint>;
  /** Whether the handler has read context.draining. */
  heedsNotice?: boolean;
}

export interface ScopeParams {
  /** Returns the host that calls made in this scope go to. */
  link: () => Host;
  /** In milliseconds since 1970, or Infinity. */
  deadline: number;
  /** The handler that this scope comes from. A hook has none. */
  handling?: Handling | undefined;
  /** What is shared in this scope outlasts the handler. */
  detached?: boolean;
  call?: { readonly metadata: Metadata; sendHeader(header: Metadata): void };
}

/**
 * Timers and clocks differ slightly, so a call that ends within this many milliseconds of its
 * deadline has timed out.
 */
const deadlineSlack = 5;

/** A response's header, which takes nothing more once it has gone. */
class Header extends Metadata {
  readonly #isSent: () => boolean;

  constructor(isSent: () => boolean) {
    super();
    this.#isSent = isSent;
  }

  override add(key: string, value: MetadataValue): void {
    this.#throwIfSent();
    super.add(key, value);
  }

  override set(key: string, value: MetadataValue): void {
    this.#throwIfSent();
    super.set(key, value);
  }

  override merge(other: Metadata): void {
    this.#throwIfSent();
    super.merge(other);
  }

  #throwIfSent(): void {
    if (this.#isSent()) {
      throw new Error("the header has been sent already, as it is with the first response; use the trailer");
    }
  }
}

/** The runtime's Context. Most handlers use little of it, so each part is made on first use. */
export class Scope implements Context {
  readonly params: ScopeParams;
  #controller: AbortController | undefined;
  #header: Metadata | undefined;
  #headerSent = false;
  #trailer: Metadata | undefined;
  #listeners: Set<(reason: StatusError) => void> | undefined;
  #chores: Promise<unknown> | undefined;
  #flushes: Set<() => Promise<void>> | undefined;
  #endedAt: number | undefined;
  #reason: StatusError | undefined;

  constructor(params: ScopeParams) {
    this.params = params;
  }

  static of(context: Context): Scope {
    if (!(context instanceof Scope)) {
      throw new TypeError(
        "pass the context that the runtime gave to a handler or a hook; " +
          "if this is one, it is from another copy of the runtime, which npm dedupe may remove",
      );
    }
    return context;
  }

  get signal(): AbortSignal {
    if (!this.#controller) {
      this.#controller = new AbortController();
      // Any amount of work may wait on one call, and that is no leak.
      setMaxListeners(0, this.#controller.signal);
      if (this.reason) {
        this.#controller.abort(this.reason);
      }
    }
    return this.#controller.signal;
  }

  get draining(): AbortSignal {
    const { handling, link } = this.params;
    if (handling) {
      handling.heedsNotice = true;
    }
    return link().notice.signal;
  }

  get deadline(): Date | undefined {
    return this.params.deadline === Infinity ? undefined : new Date(this.params.deadline);
  }

  get metadata(): Metadata {
    return this.params.call?.metadata ?? new Metadata();
  }

  get header(): Metadata {
    this.#header ??= new Header(() => this.#headerSent);
    return this.#header;
  }

  get trailer(): Metadata {
    this.#trailer ??= new Metadata();
    return this.#trailer;
  }

  get host(): Capabilities | undefined {
    return this.params.link().capabilities;
  }

  /** Why the scope has ended, if it has. */
  get reason(): StatusError | undefined {
    if (this.#endedAt !== undefined) {
      this.#reason ??=
        this.#endedAt + deadlineSlack >= this.params.deadline
          ? deadlineExceeded()
          : new StatusError(status.CANCELLED, "the call was cancelled, or has ended");
    }
    return this.#reason;
  }

  /** Work that must be done before the reply is sent, if there is any. */
  get chores(): Promise<unknown> | undefined {
    return this.#chores;
  }

  /** Whether settle has anything to wait for. */
  get isUnsettled(): boolean {
    return this.#flushes !== undefined || this.#chores !== undefined;
  }

  sendHeader(): void {
    if (!this.#headerSent) {
      const header = forResponse(this.header);
      this.#headerSent = true;
      this.params.call?.sendHeader(header);
    }
  }

  /** Sends the header if the handler has touched it. Otherwise the caller sees an empty one. */
  flushHeader(): void {
    if (this.#header) {
      this.sendHeader();
    }
    this.#headerSent = true;
  }

  /** Returns the trailer, if the handler has touched it. */
  checkedTrailer(): Metadata | undefined {
    return this.#trailer && forResponse(this.#trailer);
  }

  /** Has settle call flush, unless the returned function is called first. */
  addFlush(flush: () => Promise<void>): () => void {
    this.#flushes ??= new Set();
    this.#flushes.add(flush);
    return () => this.#flushes?.delete(flush);
  }

  /** Finishes the work that a handler has left under way. It throws if a write was lost. */
  async settle(): Promise<void> {
    for (const flush of this.#flushes ?? []) {
      await flush();
    }
    await this.#chores;
  }

  addChore(chore: Promise<unknown>): void {
    this.#chores = Promise.allSettled([this.#chores, chore]);
  }

  throwIfEnded(): void {
    if (this.reason) {
      throw this.reason;
    }
  }

  /**
   * Calls listener when the scope ends, unless the returned function is called first. It is cheaper
   * than the signal.
   */
  onEnd(listener: (reason: StatusError) => void): () => void {
    this.#listeners ??= new Set();
    this.#listeners.add(listener);
    return () => this.#listeners?.delete(listener);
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

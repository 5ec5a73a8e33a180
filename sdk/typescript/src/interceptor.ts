// Code that the application runs around every call.

import { types } from "node:util";

import type { DescMethod, Message } from "@bufbuild/protobuf";
import type { Metadata } from "@grpc/grpc-js";

import type { Context } from "./context.js";

/**
 * Goes around the whole of a call of any kind. The promise of next settles when the call has ended,
 * with what the handler or the inner interceptors have thrown.
 *
 * Throw before next to refuse the call, or afterwards to change its error. A call that has failed
 * stays failed, even if the interceptor returns.
 */
export type Interceptor = (next: () => Promise<void>, call: Call) => Promise<void>;

/** What an interceptor knows about a call. */
export interface Call {
  readonly method: DescMethod;
  /** The handler's context or, in a call to the host, the context that the client was made from. */
  readonly context: Context;
  /** The request's metadata. The handler or the host sees what is added before next. */
  readonly metadata: Metadata;
  /** Shows each request to a listener, which can throw to fail the call. */
  onRequest(listener: (request: Message) => void): void;
  /** Shows each response to a listener, which can throw to fail the call. */
  onResponse(listener: (response: Message) => void): void;
}

type Listener = (message: Message) => void;

/**
 * One call's way through the interceptors.
 * @internal
 */
export class Interception {
  readonly #interceptors: readonly Interceptor[];
  readonly #call: Call;
  readonly #cancel: (reason: unknown) => void;
  readonly #listeners = { request: new Array<Listener>(), response: new Array<Listener>() };
  /** What a listener has thrown, which fails the call even if the handler catches it. */
  #objection: { error: unknown } | undefined;

  /** It calls cancel if an interceptor throws while the call is under way. */
  constructor(
    interceptors: readonly Interceptor[],
    call: Pick<Call, "method" | "context" | "metadata">,
    cancel: (reason: unknown) => void,
  ) {
    this.#interceptors = interceptors;
    this.#cancel = cancel;
    this.#call = {
      ...call,
      onRequest: (listener) => void this.#listeners.request.push(synchronous(listener)),
      // A response passes the inner interceptors first.
      onResponse: (listener) => void this.#listeners.response.unshift(synchronous(listener)),
    };
  }

  /** Shows a message to the listeners. The message is made only if there are any. */
  show(side: "request" | "response", message: () => Message): void {
    const listeners = this.#listeners[side];
    if (listeners.length === 0) {
      return;
    }
    const made = message();
    try {
      for (const listener of listeners) {
        listener(made);
      }
    } catch (error) {
      this.#objection ??= { error };
      throw error;
    }
  }

  /**
   * Runs work inside the interceptors from an index on. It never settles before the work has, so a
   * handler keeps its place whatever an interceptor does.
   */
  async around<T>(work: () => Promise<T>, index = 0): Promise<T> {
    const interceptor = this.#interceptors[index];
    if (!interceptor) {
      const result = await work();
      if (this.#objection) {
        throw this.#objection.error;
      }
      return result;
    }
    const inner: { result?: Promise<T>; settled?: Promise<void>; running?: boolean; closed?: boolean } = {};
    const next = (): Promise<void> => {
      if (inner.closed) {
        throw new Error("an interceptor may call next only once, and not after it has returned");
      }
      inner.closed = true;
      inner.running = true;
      inner.result = this.around(work, index + 1).finally(() => {
        inner.running = false;
      });
      const ended = inner.result.then(ignore);
      inner.settled = ended.catch(ignore);
      return ended;
    };
    try {
      await interceptor(next, this.#call);
    } catch (error) {
      if (inner.running) {
        this.#cancel(error);
        await inner.settled;
      }
      throw error;
    } finally {
      inner.closed = true;
    }
    if (!inner.result) {
      throw new Error("an interceptor has returned without calling next; to refuse a call, throw a StatusError");
    }
    return inner.result;
  }
}

function synchronous(listener: Listener): Listener {
  if (types.isAsyncFunction(listener)) {
    throw new TypeError("a listener for messages cannot be async, since nothing would wait for it");
  }
  return listener;
}

const ignore = (): void => undefined;

// Calls from the plugin to its host.

import type { EventEmitter } from "node:events";

import type { DescMessage } from "@bufbuild/protobuf";
import { Metadata, status, type Call, type Client, type ClientWritableStream, type StatusObject } from "@grpc/grpc-js";

import { cancel } from "./cancel.js";
import type { Scope } from "./context.js";
import { StatusError } from "./errors.js";
import { fromGrpc } from "./failure.js";
import { marks } from "./host.js";
import { decode, encode, raw, type Init, type Stream } from "./messages.js";
import type { Method } from "./spec.js";
import { maxDelay } from "./wait.js";

/** Options for one call to the host. The call also ends with the context that its client was made from. */
export interface CallOptions {
  /** Cancels the call, which then throws the signal's reason. */
  signal?: AbortSignal;
  /** It cannot extend the context's deadline. */
  timeoutMs?: number;
  metadata?: Metadata;
  onHeader?: (header: Metadata) => void;
  onTrailer?: (trailer: Metadata) => void;
}

/** On whose behalf calls are made and, for a shared service, to which handle. */
export interface Route {
  scope: Scope;
  handle?: bigint;
}

/** Returns an object with a function for each method. */
export function makeClient(methods: readonly Method[], route: Route): object {
  return Object.fromEntries(methods.map((method) => [method.key, makeMethod(method, route)]));
}

function makeMethod({ path, desc, timeoutMs }: Method, route: Route): (input: never, options?: CallOptions) => unknown {
  const begin = (options: CallOptions = {}): Outgoing => new Outgoing(path, route, options, timeoutMs);
  switch (desc.methodKind) {
    case "unary":
      return async (request: Init<DescMessage>, options) => decode(desc.output, await begin(options).unary(encode(desc.input, request)));
    case "client_streaming":
      return async (requests: Stream<DescMessage>, options) => decode(desc.output, await begin(options).clientStream(desc.input, requests));
    case "server_streaming":
      return async function* (request: Init<DescMessage>, options) {
        yield* begin(options).responses(desc.input, [request], desc.output);
      };
    case "bidi_streaming":
      return async function* (requests: Stream<DescMessage>, options) {
        yield* begin(options).responses(desc.input, requests, desc.output);
      };
  }
}

/** Returns when a call must end. Its method's default timeout applies only if nothing else limits it. */
export function deadlineOf({ params: { deadline } }: Scope, options: CallOptions, defaultTimeoutMs: number | undefined): number {
  const timeoutMs = options.timeoutMs ?? (deadline === Infinity ? defaultTimeoutMs : undefined) ?? Infinity;
  if (Number.isNaN(timeoutMs)) {
    throw new RangeError("timeoutMs is not a number");
  }
  return Math.min(deadline, Date.now() + Math.ceil(timeoutMs));
}

/** One call to the host. */
export class Outgoing {
  readonly #path: string;
  readonly #scope: Scope;
  readonly #options: CallOptions;
  readonly #client: Client;
  readonly #metadata: Metadata;
  readonly #deadline: { deadline: number };
  /** It is set if this side gave up, and is then thrown in place of gRPC's status. */
  #abandoned: { reason: unknown } | undefined;

  constructor(path: string, { scope, handle }: Route, options: CallOptions = {}, defaultTimeoutMs?: number) {
    scope.throwIfEnded();
    options.signal?.throwIfAborted();
    const { link, chain } = scope.params;
    this.#path = path;
    this.#scope = scope;
    this.#options = options;
    this.#client = link().client;
    this.#metadata = options.metadata?.clone() ?? new Metadata();
    if (chain !== undefined) {
      this.#metadata.set(marks.within, chain);
    }
    if (handle !== undefined) {
      this.#metadata.set(marks.handle, handle.toString());
    }
    this.#deadline = { deadline: deadlineOf(scope, options, defaultTimeoutMs) };
  }

  unary(request: Buffer): Promise<Buffer> {
    return this.#response((done) => this.#client.makeUnaryRequest(this.#path, raw, raw, request, this.#metadata, this.#deadline, done));
  }

  clientStream(input: DescMessage, requests: Stream<DescMessage>): Promise<Buffer> {
    return this.#response((done) => {
      const call = this.#client.makeClientStreamRequest(this.#path, raw, raw, this.#metadata, this.#deadline, done);
      void this.#send(call, input, requests);
      return call;
    });
  }

  /** Leaving the loop early cancels the call. */
  async *responses(input: DescMessage, requests: Stream<DescMessage>, output: DescMessage): AsyncGenerator {
    const call = this.#client.makeBidiStreamRequest(this.#path, raw, raw, this.#metadata, this.#deadline);
    const ended = this.#watch(call);
    void this.#send(call, input, requests);
    try {
      const messages = call.iterator({ destroyOnReturn: false }) as AsyncIterator<Buffer, undefined>;
      // The iterator throws only for a status, which is read below, after the messages that came before it.
      const next = (): Promise<IteratorResult<Buffer, undefined> | undefined> => messages.next().catch(() => undefined);
      for (let step = await next(); step && !step.done && !this.#abandoned; step = await next()) {
        yield decode(output, step.value);
      }
      this.#conclude(await ended);
    } finally {
      cancel(call);
    }
  }

  async #response(start: (done: (error: unknown, response?: Buffer) => void) => Call): Promise<Buffer> {
    let response: Buffer | undefined;
    const call = start((_error, received) => {
      response = received;
    });
    this.#conclude(await this.#watch(call));
    if (!response) {
      throw new StatusError(status.INTERNAL, `the host sent no response to ${this.#path}`);
    }
    return response;
  }

  /** Ties the call to its scope and its signal, and resolves with its status. */
  #watch(call: Call): Promise<StatusObject> {
    const { signal, onHeader } = this.#options;
    const abort = (): void => {
      this.#abandon(call, signal?.reason);
    };
    const unlisten = this.#scope.onEnd((reason) => {
      this.#abandon(call, reason);
    });
    signal?.addEventListener("abort", abort);
    (call as EventEmitter).on("error", () => undefined); // The status says the same.
    call.on("metadata", (header: Metadata) => {
      try {
        onHeader?.(header);
      } catch (error) {
        this.#abandon(call, error);
      }
    });
    return new Promise((resolve) => {
      call.on("status", (result: StatusObject) => {
        unlisten();
        signal?.removeEventListener("abort", abort);
        resolve(result);
      });
    });
  }

  #abandon(call: Call, reason: unknown): void {
    this.#abandoned ??= { reason };
    cancel(call);
  }

  #conclude(result: StatusObject): void {
    if (this.#abandoned) {
      throw this.#abandoned.reason;
    }
    this.#options.onTrailer?.(result.metadata);
    // At the deadline the host resets the stream, and in a busy process that can be seen before the timer here.
    if (result.code === status.CANCELLED && Date.now() >= this.#deadline.deadline) {
      throw new StatusError(status.DEADLINE_EXCEEDED, "the deadline has passed");
    }
    if (result.code !== status.OK) {
      throw fromGrpc(result);
    }
  }

  /** Takes each request only when the one before it has been sent, and stops when the call ends. */
  async #send(call: ClientWritableStream<Buffer>, input: DescMessage, requests: Stream<DescMessage>): Promise<void> {
    const state = { ended: false, wake: (): void => undefined };
    // At the deadline gRPC would cancel the call in its own way, which cancel exists to avoid, so this timer comes just before.
    const timeLeft = this.#deadline.deadline - Date.now() - 2;
    const expire = (): void => {
      this.#abandon(call, new StatusError(status.DEADLINE_EXCEEDED, "the deadline has passed"));
    };
    const timer = timeLeft < maxDelay ? setTimeout(expire, Math.max(timeLeft, 0)) : undefined;
    call.on("status", () => {
      clearTimeout(timer);
      state.ended = true;
      state.wake(); // gRPC does not always call back for a write that the end of the call has overtaken.
    });
    try {
      for await (const request of requests) {
        if (!state.ended) {
          await new Promise<void>((resolve) => {
            state.wake = resolve;
            call.write(encode(input, request), () => {
              resolve();
            });
          });
        }
        if (state.ended) {
          return;
        }
      }
      call.end();
    } catch (error) {
      this.#abandon(call, error);
    }
  }
}

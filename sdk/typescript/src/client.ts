// Calls from the plugin to its host.

import { randomBytes } from "node:crypto";
import type { EventEmitter } from "node:events";

import type { DescMessage, MessageShape } from "@bufbuild/protobuf";
import { EmptySchema } from "@bufbuild/protobuf/wkt";
import { Metadata, status, type Call, type Client, type ClientWritableStream, type StatusObject } from "@grpc/grpc-js";

import type { Method } from "./binding.js";
import { cancel } from "./cancel.js";
import { canHoldHandle, handlesIn } from "./contents.js";
import { Scope } from "./context.js";
import { StatusError } from "./errors.js";
import { fromGrpc } from "./failure.js";
import { AbandonedCallSchema } from "./gen/goplugin/wire/v1/wire_pb.js";
import { controlPath, type Host } from "./host.js";
import { decode, encode, raw, type Init, type Stream } from "./messages.js";
import { checkSendable, marks, refuseProtoKey } from "./metadata.js";
import { callbackRule, checkOptions, signalRule, type Rule } from "./rules.js";
import { maxDelay } from "./wait.js";

/**
 * Options for one call to the host. The call also ends with the context that its client was made
 * from.
 */
export interface CallOptions {
  /** Cancels the call, which then throws the signal's reason. */
  signal?: AbortSignal;
  /** It cannot extend the context's deadline. */
  timeoutMs?: number;
  metadata?: Metadata;
  onHeader?: (header: Metadata) => void;
  onTrailer?: (trailer: Metadata) => void;
}

const rules: Record<keyof CallOptions, Rule> = {
  signal: signalRule,
  timeoutMs: ["a number", (value) => typeof value === "number" && !Number.isNaN(value)],
  metadata: ["a Metadata", (value) => value instanceof Object && "clone" in value],
  onHeader: callbackRule,
  onTrailer: callbackRule,
};

/** Keeps a frozen host from holding up a call that only tidies up. */
export const cleanupTimeoutMs = 30_000;

/** After a failure with one of these codes, the host may have sent responses that never came. */
const lossyCodes = new Set([
  status.CANCELLED,
  status.DEADLINE_EXCEEDED,
  status.RESOURCE_EXHAUSTED,
  status.INTERNAL,
  status.UNAVAILABLE,
]);

/** Numbers start at random, low enough that they never overflow. */
let lastCallNumber = randomBytes(8).readBigUInt64LE() >> 1n;

function nextCallNumber(): bigint {
  lastCallNumber++;
  return lastCallNumber;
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

function makeMethod(method: Method, route: Route): (input: never, options?: CallOptions) => unknown {
  const { input, output, methodKind } = method.desc;
  const begin = (options: CallOptions = {}): Outgoing<DescMessage> =>
    new Outgoing({ path: method.path, input, output, timeoutMs: method.timeoutMs }, route, options);
  switch (methodKind) {
    case "unary":
      return async (request: Init<DescMessage>, options) => begin(options).unary(request);
    case "client_streaming":
      return async (requests: Stream<DescMessage>, options) => begin(options).clientStream(requests);
    case "server_streaming":
      return async function* (request: Init<DescMessage>, options) {
        yield* begin(options).responses([request]);
      };
    case "bidi_streaming":
      return async function* (requests: Stream<DescMessage>, options) {
        yield* begin(options).responses(requests);
      };
  }
}

/** Calls a method of the host's Control service. */
export async function callControl<Input extends DescMessage, Output extends DescMessage>(
  scope: Scope,
  { name, input, output }: { name: string; input: Input; output: Output },
  request: Init<Input>,
): Promise<MessageShape<Output>> {
  return new Outgoing({ path: controlPath + name, input, output }, { scope }, {}).unary(request);
}

/**
 * Checks that a call may start, and returns when it must end. Its method's default timeout applies
 * only if nothing else limits it.
 */
export function admitCall(
  scope: Scope,
  path: string,
  options: CallOptions,
  defaultTimeoutMs: number | undefined,
): number {
  checkOptions(path, options, rules);
  scope.throwIfEnded();
  options.signal?.throwIfAborted();
  const { deadline } = scope.params;
  const timeoutMs = options.timeoutMs ?? (deadline === Infinity ? defaultTimeoutMs : undefined) ?? Infinity;
  return Math.min(deadline, Date.now() + Math.ceil(timeoutMs));
}

interface Target<Output extends DescMessage> {
  readonly path: string;
  readonly input: DescMessage;
  readonly output: Output;
  readonly timeoutMs?: number | undefined;
}

/** One call to the host. */
class Outgoing<Output extends DescMessage> {
  readonly #target: Target<Output>;
  readonly #scope: Scope;
  readonly #options: CallOptions;
  readonly #host: Host;
  readonly #client: Client;
  readonly #metadata: Metadata;
  readonly #deadline: { deadline: number };
  /** The call's number, for as long as a response with a handle could still be lost. */
  #number: bigint | undefined;
  /** How many responses of a stream have reached the caller. */
  #received = 0n;
  /** It is set if this side gave up, and is then thrown in place of gRPC's status. */
  #abandoned: { reason: unknown } | undefined;
  #unwatch: (() => void) | undefined;

  constructor(target: Target<Output>, { scope, handle }: Route, options: CallOptions) {
    this.#deadline = { deadline: admitCall(scope, target.path, options, target.timeoutMs) };
    this.#target = target;
    this.#scope = scope;
    this.#options = options;
    this.#host = scope.params.link();
    this.#client = this.#host.client;
    this.#number = canHoldHandle(target.output) ? nextCallNumber() : undefined;
    this.#metadata = options.metadata?.clone() ?? new Metadata();
    checkSendable(this.#metadata);
    this.#mark(marks.within, scope.params.handling?.chain);
    this.#mark(marks.handle, handle);
    this.#mark(marks.call, this.#number);
  }

  unary(request: Init<DescMessage>): Promise<MessageShape<Output>> {
    const bytes = this.#encode(request);
    return this.#response((done) =>
      this.#client.makeUnaryRequest(this.#target.path, raw, raw, bytes, this.#metadata, this.#deadline, done),
    );
  }

  clientStream(requests: Stream<DescMessage>): Promise<MessageShape<Output>> {
    return this.#response((done) => {
      const { path } = this.#target;
      const call = this.#client.makeClientStreamRequest(path, raw, raw, this.#metadata, this.#deadline, done);
      void this.#send(call, requests);
      return call;
    });
  }

  /** Leaving the loop early cancels the call. */
  async *responses(requests: Stream<DescMessage>): AsyncGenerator {
    const call = this.#client.makeBidiStreamRequest(this.#target.path, raw, raw, this.#metadata, this.#deadline);
    const ended = this.#watch(call);
    void this.#send(call, requests);
    try {
      const messages = call.iterator({ destroyOnReturn: false }) as AsyncIterator<Buffer, undefined>;
      for (;;) {
        // The iterator throws only for a status, which is read below, after the earlier messages.
        const step = await messages.next().catch(() => undefined);
        if (!step || step.done || this.#abandoned) {
          break;
        }
        const response = decode(this.#target.output, step.value);
        this.#received++;
        yield response;
      }
      this.#conclude(await ended);
      this.#number = undefined;
    } finally {
      cancel(call);
      this.#finish();
    }
  }

  #mark(key: string, value: string | bigint | undefined): void {
    if (value !== undefined) {
      this.#metadata.set(key, value.toString());
    }
  }

  #encode(request: Init<DescMessage>): Buffer {
    const bytes = encode(this.#target.input, request);
    this.#host.table.lend(handlesIn(this.#target.input, request));
    return bytes;
  }

  async #response(start: (done: (error: unknown, bytes?: Buffer) => void) => Call): Promise<MessageShape<Output>> {
    let bytes: Buffer | undefined;
    const call = start((_error, received) => {
      bytes = received;
    });
    try {
      this.#conclude(await this.#watch(call));
      if (!bytes) {
        throw new StatusError(status.INTERNAL, `the host sent no response to ${this.#target.path}`);
      }
      const response = decode(this.#target.output, bytes);
      this.#number = undefined;
      return response;
    } finally {
      this.#finish();
    }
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
    this.#unwatch = () => {
      unlisten();
      signal?.removeEventListener("abort", abort);
    };
    (call as EventEmitter).on("error", () => undefined); // The status says the same.
    call.on("metadata", (header: Metadata) => {
      try {
        report(header, onHeader);
      } catch (error) {
        this.#abandon(call, error);
      }
    });
    return new Promise((resolve) => call.on("status", resolve));
  }

  /** Lets go of the scope, and has the host close the handles that the caller will never see. */
  #finish(): void {
    this.#unwatch?.();
    const call = this.#number;
    this.#number = undefined;
    if (call === undefined) {
      return;
    }
    const scope = new Scope({ link: () => this.#host, deadline: Date.now() + cleanupTimeoutMs });
    const method = { name: "Abandon", input: AbandonedCallSchema, output: EmptySchema };
    // A host that cannot be told has gone, and its handles with it.
    callControl(scope, method, { call, received: this.#received }).catch(() => undefined);
  }

  #abandon(call: Call, reason: unknown): void {
    this.#abandoned ??= { reason };
    cancel(call);
    this.#finish(); // The caller may never come back to a stream.
  }

  #conclude(result: StatusObject): void {
    if (this.#abandoned) {
      throw this.#abandoned.reason;
    }
    report(result.metadata, this.#options.onTrailer);
    // At the deadline the host resets the stream, and in a busy process that can be seen before the
    // timer here.
    if (result.code === status.CANCELLED && Date.now() >= this.#deadline.deadline) {
      throw new StatusError(status.DEADLINE_EXCEEDED, "the deadline has passed");
    }
    if (result.code === status.OK) {
      return;
    }
    if (!lossyCodes.has(result.code)) {
      this.#number = undefined;
    }
    throw fromGrpc(result);
  }

  /** Takes each request only when the one before it has been sent, and stops when the call ends. */
  async #send(call: ClientWritableStream<Buffer>, requests: Stream<DescMessage>): Promise<void> {
    const state = { ended: false, wake: (): void => undefined };
    // At the deadline gRPC would cancel the call in its own way, which cancel exists to avoid, so
    // this timer comes just before.
    const timeLeft = this.#deadline.deadline - Date.now() - 2;
    const expire = (): void => {
      this.#abandon(call, new StatusError(status.DEADLINE_EXCEEDED, "the deadline has passed"));
    };
    const timer = timeLeft < maxDelay ? setTimeout(expire, Math.max(timeLeft, 0)) : undefined;
    call.on("status", () => {
      clearTimeout(timer);
      state.ended = true;
      // gRPC does not always call back for a write that the end of the call has overtaken.
      state.wake();
    });
    try {
      for await (const request of requests) {
        if (!state.ended) {
          await new Promise<void>((resolve) => {
            state.wake = resolve;
            call.write(this.#encode(request), () => {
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

function report(metadata: Metadata, listener: ((metadata: Metadata) => void) | undefined): void {
  if (listener) {
    refuseProtoKey(metadata);
    listener(metadata);
  }
}

// One call from the plugin to its host.

import { randomBytes } from "node:crypto";

import type { DescMessage, DescMethod, MessageShape } from "@bufbuild/protobuf";
import { EmptySchema } from "@bufbuild/protobuf/wkt";
import { Metadata, status } from "@grpc/grpc-js";

import { admitCall, type CallOptions } from "./call-options.js";
import type { Outbound, Outcome } from "./carrier.js";
import { canHoldHandle, handlesIn } from "./contents.js";
import { deadlineExceeded, StatusError } from "./errors.js";
import { AbandonedCallSchema } from "./gen/goplugin/wire/v1/wire_pb.js";
import { controlPath, type Host } from "./host.js";
import { Interception } from "./interceptor.js";
import { checkSize, complete, decode, encode, type Init, type Stream } from "./messages.js";
import { checkSendable, refuseProtoKey } from "./metadata.js";
import { Scope } from "./scope.js";
import { Deferred } from "./wait.js";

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
export interface Caller {
  scope: Scope;
  handle?: bigint;
}

export interface Target<Output extends DescMessage> {
  readonly path: string;
  readonly input: DescMessage;
  readonly output: Output;
  readonly timeoutMs?: number | undefined;
  /** The protocol's own methods have none, and no interceptor sees them. */
  readonly desc?: DescMethod;
}

/** Calls a method of the host's Control service. */
export async function callControl<Input extends DescMessage, Output extends DescMessage>(
  scope: Scope,
  { name, input, output }: { name: string; input: Input; output: Output },
  request: Init<Input>,
): Promise<MessageShape<Output>> {
  return new Outgoing({ path: controlPath + name, input, output }, { scope }, {}).response(request);
}

/** The input of each method is a request or, if the target takes several, a stream of them. */
export class Outgoing<Output extends DescMessage> {
  readonly #target: Target<Output>;
  readonly #caller: Caller;
  readonly #options: CallOptions;
  readonly #deadline: number;
  readonly #host: Host;
  readonly #metadata: Metadata;
  readonly #interception: Interception | undefined;
  #call: Outbound | undefined;
  /** The call's number, for as long as a response with a handle could still be lost. */
  #number: bigint | undefined;
  /** How many responses of a stream have reached the caller. */
  #received = 0;
  /** It is set if this side gave up, and is then thrown in place of the call's status. */
  #abandoned: { reason: unknown } | undefined;
  /** Tells the interceptors how a stream of responses has ended. */
  #streamed: Deferred<undefined> | undefined;
  #unwatch: (() => void) | undefined;

  constructor(target: Target<Output>, caller: Caller, options: CallOptions) {
    this.#deadline = admitCall(caller.scope, target.path, options, target.timeoutMs);
    this.#target = target;
    this.#caller = caller;
    this.#options = options;
    this.#host = caller.scope.params.link();
    this.#metadata = options.metadata?.clone() ?? new Metadata();
    if (target.desc && this.#host.interceptors.length > 0) {
      const call = { method: target.desc, context: caller.scope, metadata: this.#metadata };
      this.#interception = new Interception(this.#host.interceptors, call, this.#abandon);
    }
  }

  /** Makes a call that has one response. */
  async response(input: unknown): Promise<MessageShape<Output>> {
    try {
      const response = await this.#around(() => this.#exchange(input));
      this.#number = undefined;
      return response;
    } finally {
      this.#finish();
    }
  }

  /** Makes a call that has a stream of responses. Leaving the loop early cancels the call. */
  async *responses(input: unknown): AsyncGenerator {
    const opened = new Deferred<Outbound>();
    const streamed = new Deferred<undefined>();
    this.#streamed = streamed;
    const intercepted = this.#around(async () => {
      await this.#host.prepareStream();
      opened.resolve(this.#open(input));
      await streamed.promise;
    });
    const settled = intercepted.catch(opened.reject);
    const call = await opened.promise;
    let leftEarly = true;
    try {
      for (let bytes = await call.receive(); bytes && !this.#abandoned; bytes = await call.receive()) {
        const response = this.#decode(bytes);
        this.#received++;
        yield response;
      }
      this.#conclude(await call.outcome);
      this.#number = undefined;
      leftEarly = false;
      streamed.resolve(undefined);
    } catch (error) {
      leftEarly = false;
      this.#abandon(error);
    } finally {
      if (leftEarly) {
        this.#abandon(new StatusError(status.CANCELLED, "the caller has stopped reading"));
      }
      this.#finish();
      await settled;
    }
    await intercepted;
  }

  #around<T>(work: () => Promise<T>): Promise<T> {
    return this.#interception?.around(work) ?? work();
  }

  async #exchange(input: unknown): Promise<MessageShape<Output>> {
    const { path, desc } = this.#target;
    if (desc?.proto.clientStreaming) {
      await this.#host.prepareStream();
    }
    const call = this.#open(input);
    const bytes = await call.receive();
    if (bytes && (await call.receive())) {
      this.#abandon(new StatusError(status.INTERNAL, `the host sent several responses to ${path}`));
    }
    this.#conclude(await call.outcome);
    if (!bytes) {
      throw new StatusError(status.INTERNAL, `the host sent no response to ${path}`);
    }
    return this.#decode(bytes);
  }

  /** Starts the call, and ties it to its scope and its signal. */
  #open(input: unknown): Outbound {
    const { path, desc, output } = this.#target;
    const { scope, handle } = this.#caller;
    const { signal, onHeader } = this.#options;
    // An interceptor, or the wait for a lane, may have taken its time.
    this.#throwIfAbandoned();
    scope.throwIfEnded();
    signal?.throwIfAborted();
    checkSendable(this.#metadata);
    const request = desc?.proto.clientStreaming ? undefined : this.#encode(input);
    const number = canHoldHandle(output) ? nextCallNumber() : undefined;
    const call = this.#host.open({
      path,
      deadline: this.#deadline,
      metadata: this.#metadata,
      marks: { within: scope.params.handling?.chain, handle: handle?.toString(), call: number?.toString() },
      request,
      onHeader: onHeader && this.#reportHeader.bind(this),
    });
    this.#call = call;
    this.#number = number;
    const abort = (): void => {
      this.#abandon(signal?.reason);
    };
    const unlisten = scope.onEnd(this.#abandon);
    signal?.addEventListener("abort", abort);
    this.#unwatch = () => {
      unlisten();
      signal?.removeEventListener("abort", abort);
    };
    if (!request) {
      this.#send(call, input as Stream<DescMessage>).catch(this.#abandon);
    }
    return call;
  }

  /** Takes each request only when there is room for it, and stops when the call ends. */
  async #send(call: Outbound, requests: Stream<DescMessage>): Promise<void> {
    const state = { ended: false };
    void call.outcome.then(() => {
      state.ended = true;
    });
    for await (const request of requests) {
      if (state.ended || !(await call.send(this.#encode(request)))) {
        return;
      }
    }
    call.closeSend();
  }

  #encode(request: unknown): Uint8Array {
    const { input } = this.#target;
    this.#interception?.show("request", () => complete(input, request as Init<DescMessage>));
    const bytes = encode(input, request as Init<DescMessage>);
    checkSize("request", bytes.length, this.#host.maxMessageSize);
    if (this.#host.table.size > 0) {
      this.#host.table.lend(handlesIn(input, request));
    }
    return bytes;
  }

  #decode(bytes: Buffer): MessageShape<Output> {
    const response = decode(this.#target.output, bytes);
    this.#interception?.show("response", () => response);
    return response;
  }

  #reportHeader(header: Metadata): void {
    try {
      refuseProtoKey(header);
      this.#options.onHeader?.(header);
    } catch (error) {
      this.#abandon(error);
    }
  }

  #conclude({ error, trailer }: Outcome): void {
    this.#throwIfAbandoned();
    if (this.#options.onTrailer) {
      const reported = trailer ?? new Metadata();
      refuseProtoKey(reported);
      this.#options.onTrailer(reported);
    }
    if (!error) {
      return;
    }
    // At the deadline the host cancels the call, or closes its lane, and a busy process can see that
    // before its own timer.
    if ((error.code === status.CANCELLED || error.code === status.UNAVAILABLE) && Date.now() >= this.#deadline) {
      throw deadlineExceeded();
    }
    if (!lossyCodes.has(error.code)) {
      this.#number = undefined;
    }
    throw error;
  }

  #throwIfAbandoned(): void {
    if (this.#abandoned) {
      throw this.#abandoned.reason;
    }
  }

  readonly #abandon = (reason: unknown): void => {
    this.#abandoned ??= { reason };
    this.#call?.cancel();
    // The caller may never come back to a stream.
    this.#streamed?.reject(this.#abandoned.reason);
    this.#finish();
  };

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
    callControl(scope, method, { call, received: BigInt(this.#received) }).catch(() => undefined);
  }
}

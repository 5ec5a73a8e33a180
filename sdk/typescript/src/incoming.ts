// Runs the application's handler for one call from the host.

import type { DescMessage } from "@bufbuild/protobuf";
import { status } from "@grpc/grpc-js";

import { invoke, type Binding, type Method } from "./binding.js";
import { receiveOnly, type Inbound } from "./carrier.js";
import { canHoldHandle, handlesIn, isObject } from "./contents.js";
import { fit, type Failure } from "./failure.js";
import type { Host } from "./host.js";
import { Interception, type Interceptor } from "./interceptor.js";
import { checkSize, complete, decode, encode, type Init, type Stream } from "./messages.js";
import { refuseProtoKey } from "./metadata.js";
import { Scope, type Handling } from "./scope.js";

export class Incoming {
  readonly scope: Scope;
  readonly since = performance.now();
  readonly #method: Method;
  readonly #call: Inbound;
  readonly #host: Host;
  readonly #handling: Handling;
  #interception: Interception | undefined;
  /** How many responses the handler has given. */
  #responses = 0;
  /** The handles in responses that have yet to be sent. They are closed if the call fails. */
  #unsent: bigint[] = [];

  constructor(method: Method, call: Inbound, host: Host) {
    this.#method = method;
    this.#call = call;
    this.#host = host;
    this.#handling = { chain: call.marks.chain, returned: false };
    this.scope = new Scope({ link: () => host, deadline: call.deadline, handling: this.#handling, call });
    call.onCancel(this.#cancel);
  }

  get path(): string {
    return this.#method.path;
  }

  /** Runs the interceptors and the handler, and ends the call unless they throw. */
  async answer(binding: Binding | undefined, interceptors: readonly Interceptor[]): Promise<void> {
    const { scope } = this;
    scope.throwIfEnded();
    refuseProtoKey(scope.metadata);
    if (interceptors.length > 0) {
      const call = { method: this.#method.desc, context: scope, metadata: scope.metadata };
      this.#interception = new Interception(interceptors, call, this.#cancel);
    }
    const response = await (this.#interception?.around(() => this.#handle(binding)) ?? this.#handle(binding));
    if (scope.isUnsettled) {
      await scope.settle(); // An interceptor can use handles too.
    }
    scope.throwIfEnded();
    scope.flushHeader();
    this.#call.end({ response, trailer: scope.checkedTrailer() });
  }

  async reject(failure: Failure): Promise<void> {
    const { table, maxHeaderSize } = this.#host;
    await table.takeBack(this.#unsent);
    if (canHoldHandle(this.#method.desc.output)) {
      await table.closeUnsent(this.#handling.loans ?? []);
    }
    await this.scope.chores;
    try {
      this.scope.flushHeader();
      this.#call.end({ failure: fit(failure, maxHeaderSize), trailer: this.scope.checkedTrailer() });
    } catch (error) {
      // The handler's header, trailer or details are malformed, and the caller still needs a reply.
      const message = `${failure.message} (and the status cannot be sent: ${String(error)})`;
      this.#call.end({ failure: fit({ code: status.INTERNAL, message }, maxHeaderSize) });
    }
  }

  /** Ends what lasts as long as the handler: its nesting, its context and its loans. */
  finish(): void {
    this.#handling.chain = undefined;
    this.#handling.returned = true;
    this.scope.end();
    for (const id of this.#handling.loans ?? []) {
      this.#host.table.release(id);
    }
  }

  readonly #cancel = (): void => {
    this.scope.end();
  };

  /** Runs the handler. It sends the responses of a stream, and returns any other unsent. */
  async #handle(binding: Binding | undefined): Promise<Uint8Array | undefined> {
    const { clientStreaming, serverStreaming } = this.#method.desc.proto;
    const { request } = this.#call;
    const input = clientStreaming ? this.#requests() : this.#decode(request ?? (await receiveOnly(this.#call)));
    this.scope.throwIfEnded();
    // Awaiting also serves an async function that was written by mistake for a generator.
    const returned = invoke(binding, this.#method, input, this.scope);
    const result = isObject(returned) && "then" in returned ? await Promise.resolve(returned) : returned;
    const response = serverStreaming ? undefined : this.#encode(result);
    if (serverStreaming) {
      await this.#stream(result as Stream<DescMessage>);
      if (this.#handling.heedsNotice) {
        // The stream may have stopped short, and must not seem whole.
        this.#host.notice.signal.throwIfAborted();
      }
    }
    if (this.scope.isUnsettled) {
      await this.scope.settle();
    }
    this.scope.throwIfEnded();
    return response;
  }

  async *#requests(): AsyncGenerator {
    for (;;) {
      const bytes = await this.#call.receive().catch((error: unknown) => {
        throw this.scope.reason ?? error;
      });
      this.scope.throwIfEnded();
      if (!bytes) {
        return;
      }
      yield this.#decode(bytes);
    }
  }

  /**
   * Takes each response only when there is room for it. A cancellation ends the generator, and so
   * runs its finally clauses.
   */
  async #stream(responses: Stream<DescMessage>): Promise<void> {
    const { scope } = this;
    try {
      for await (const response of responses) {
        const bytes = this.#encode(response);
        scope.throwIfEnded();
        scope.flushHeader();
        const sent = this.#call.send(bytes);
        this.#unsent = [];
        await sent;
        scope.throwIfEnded();
      }
    } catch (error) {
      // An array has been made in full, so the responses that it has left are lost too.
      for (const response of Array.isArray(responses) ? responses.slice(this.#responses) : []) {
        this.#give(response);
      }
      throw error;
    }
  }

  #decode(bytes: Buffer): unknown {
    const request = decode(this.#method.desc.input, bytes);
    this.#interception?.show("request", () => request);
    return request;
  }

  #encode(response: unknown): Uint8Array {
    const { output } = this.#method.desc;
    this.#give(response);
    this.#interception?.show("response", () => complete(output, response as Init<DescMessage>));
    const bytes = encode(output, response as Init<DescMessage>);
    checkSize("response", bytes.length, this.#host.maxMessageSize);
    return bytes;
  }

  /** Lets the handles in a response outlast the handler. */
  #give(response: unknown): void {
    const { table } = this.#host;
    const index = this.#responses;
    this.#responses++;
    if (table.size === 0) {
      return;
    }
    const handles = handlesIn(this.#method.desc.output, response);
    for (const id of table.give(handles, { call: this.#call.marks.call, index })) {
      this.#unsent.push(id);
    }
  }
}

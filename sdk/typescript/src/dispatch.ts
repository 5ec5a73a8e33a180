// Runs the application's handlers for the calls that the host makes.

import { setImmediate } from "node:timers/promises";

import type { DescMessage } from "@bufbuild/protobuf";
import { status } from "@grpc/grpc-js";
import type {
  sendUnaryData,
  Server,
  ServerDuplexStream,
  ServerUnaryCall,
  StatusObject,
  UntypedHandleCall,
} from "@grpc/grpc-js";

import { invoke, type Binding, type Method } from "./binding.js";
import { handlesIn } from "./contents.js";
import { Scope, type Handling } from "./context.js";
import { StatusError } from "./errors.js";
import { toGrpc, type Failure } from "./failure.js";
import type { Host } from "./host.js";
import { Ledger } from "./ledger.js";
import { decode, encode, raw, type Init, type Stream } from "./messages.js";
import { refuseProtoKey, takeMarks, type Marks } from "./metadata.js";
import { Latch } from "./wait.js";

type Duplex = ServerDuplexStream<Buffer, Buffer>;
type Call = ServerUnaryCall<Buffer, Buffer> | Duplex;
/** gRPC passes this if the method has one response. Otherwise the call is a stream to write to. */
type Respond = sendUnaryData<Buffer> | undefined;

const handlerTypes = {
  unary: "unary",
  client_streaming: "clientStream",
  server_streaming: "serverStream",
  bidi_streaming: "bidi",
} as const;

export interface DispatcherParams {
  server: Server;
  /** Returns the host that came last. */
  link: () => Host;
  /** Describes what the handler of a method has thrown. */
  explain: (thrown: unknown, path: string) => Failure;
}

export class Dispatcher {
  readonly ledger = new Ledger();
  readonly #params: DispatcherParams;
  readonly #served = new Map<string, Binding>();
  readonly #drained = new Latch();
  #draining = false;
  #running = 0;

  constructor(params: DispatcherParams) {
    this.#params = params;
  }

  /** Serves a binding to every caller. */
  serve(binding: Binding): void {
    this.#served.set(binding.service.typeName, binding);
    this.route(binding);
  }

  /** Makes gRPC pass on the calls to a binding's methods, which a handle may then lead to. */
  route(binding: Binding): void {
    for (const method of binding.methods) {
      const handler = (call: Call, respond: Respond): void => void this.#run(method, call, respond);
      const type = handlerTypes[method.desc.methodKind];
      this.#params.server.register(method.path, handler as UntypedHandleCall, raw, raw, type);
    }
  }

  /**
   * Refuses new calls, other than those nested in calls that are under way, and resolves when the
   * last handler has returned.
   */
  drain(): Promise<void> {
    this.#draining = true;
    this.#noteIfDrained();
    return this.#drained.promise;
  }

  #noteIfDrained(): void {
    if (this.#draining && this.#running === 0) {
      this.#drained.set();
    }
  }

  async #run(method: Method, call: Call, respond: Respond): Promise<void> {
    const marks = takeMarks(call.metadata);
    if (this.#draining && (marks.nested === undefined || this.#running === 0)) {
      fail(call, respond, toGrpc({ code: status.UNAVAILABLE, message: "the plugin is stopping" }, 0));
      return;
    }
    const host = this.#params.link();
    const incoming = new Incoming(method, call, respond, host, marks);
    this.#running++;
    if (marks.call !== undefined) {
      this.ledger.enter(marks.call, incoming.scope);
    }
    try {
      const service = method.desc.parent.typeName;
      await incoming.answer(marks.handle === undefined ? this.#served.get(service) : host.table.service(marks.handle));
    } catch (thrown) {
      await incoming.reject(this.#params.explain(thrown, method.path));
    } finally {
      incoming.finish();
      if (marks.call !== undefined) {
        this.ledger.leave(marks.call);
      }
      this.#running--;
      this.#noteIfDrained();
    }
  }
}

/** One call from the host. */
class Incoming {
  readonly scope: Scope;
  readonly #method: Method;
  readonly #call: Call;
  readonly #respond: Respond;
  readonly #host: Host;
  readonly #number: string | undefined;
  readonly #handling: Handling;
  /** How many responses the handler has given. */
  #responses = 0;

  constructor(method: Method, call: Call, respond: Respond, host: Host, marks: Marks) {
    const distantTimeout = Number(marks.distantTimeout);
    const deadline = distantTimeout ? Date.now() + distantTimeout : Number(call.getDeadline());
    this.#method = method;
    this.#call = call;
    this.#respond = respond;
    this.#host = host;
    this.#number = marks.call;
    this.#handling = { chain: marks.chain, returned: false };
    this.scope = new Scope({ link: () => host, deadline, handling: this.#handling, call });
    call.on("cancelled", this.scope.end.bind(this.scope));
  }

  /** Runs the handler, and sends its responses. */
  async answer(binding: Binding | undefined): Promise<void> {
    const { scope } = this;
    scope.throwIfEnded();
    refuseProtoKey(scope.metadata);
    // Awaiting also serves an async function that was written by mistake for a generator.
    const result: unknown = await invoke(binding, this.#method, this.#request(), scope);
    const respond = this.#respond;
    if (respond) {
      await this.#deliver(result, async (bytes) => {
        await scope.settle();
        scope.throwIfEnded();
        scope.flushHeader();
        respond(null, bytes, scope.checkedTrailer());
      });
      return;
    }
    await this.#stream(result as Stream<DescMessage>);
    await scope.settle();
    scope.flushHeader();
    (this.#call as Duplex).end(scope.checkedTrailer());
  }

  async reject(failure: Failure): Promise<void> {
    await this.scope.chores;
    try {
      this.scope.flushHeader();
      fail(this.#call, this.#respond, toGrpc(failure, this.#host.maxHeaderSize, this.scope.checkedTrailer()));
    } catch (error) {
      // The handler's header, trailer or details are malformed, and the caller still needs a reply.
      const message = `${failure.message} (and the status cannot be sent: ${String(error)})`;
      fail(this.#call, this.#respond, toGrpc({ code: status.INTERNAL, message }, this.#host.maxHeaderSize));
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

  #request(): unknown {
    const { input, proto } = this.#method.desc;
    if (proto.clientStreaming) {
      return receive(this.#call as Duplex, input, this.scope);
    }
    return decode(input, (this.#call as ServerUnaryCall<Buffer, Buffer>).request);
  }

  /** Passes a response to send. If it cannot be sent, its handles are closed. */
  async #deliver(response: unknown, send: (bytes: Buffer) => Promise<void>): Promise<void> {
    const { table, maxMessageSize } = this.#host;
    const given = this.#give(response);
    try {
      const bytes = encode(this.#method.desc.output, response as Init<DescMessage>);
      if (bytes.length > maxMessageSize) {
        const message = `the response is larger than max (${bytes.length} vs. ${maxMessageSize})`;
        throw new StatusError(status.RESOURCE_EXHAUSTED, message);
      }
      await send(bytes);
    } catch (error) {
      await table.takeBack(given);
      throw error;
    }
  }

  #give(response: unknown): bigint[] {
    const { table } = this.#host;
    const parcel = { call: this.#number, index: this.#responses };
    this.#responses++;
    return table.size === 0 ? [] : table.give(handlesIn(this.#method.desc.output, response), parcel);
  }

  /**
   * Takes each response only when the one before it has been sent. A cancellation ends the
   * generator, and so runs its finally clauses.
   */
  async #stream(responses: Stream<DescMessage>): Promise<void> {
    const { scope } = this;
    let wake: () => void = () => undefined;
    const unlisten = scope.onEnd(() => {
      wake(); // gRPC never calls back for a write to a cancelled call.
    });
    const send = (bytes: Buffer): Promise<void> => {
      scope.throwIfEnded();
      scope.flushHeader();
      return new Promise((resolve) => {
        wake = resolve;
        (this.#call as Duplex).write(bytes, resolve);
      });
    };
    try {
      for await (const response of responses) {
        await this.#deliver(response, send);
        scope.throwIfEnded();
      }
    } catch (error) {
      // An array has been made in full, so the responses that it has left are lost too.
      const unsent: unknown[] = Array.isArray(responses) ? responses.slice(this.#responses) : [];
      await this.#host.table.takeBack(unsent.flatMap((response) => this.#give(response)));
      throw error;
    } finally {
      unlisten();
    }
  }
}

function fail(call: Call, respond: Respond, result: StatusObject): void {
  if (respond) {
    respond(result);
  } else {
    call.emit("error", result);
  }
}

async function* receive(call: Duplex, schema: DescMessage, scope: Scope): AsyncGenerator {
  try {
    // A handler that stops reading may still have responses to send, so the stream stays open.
    for await (const bytes of call.iterator({ destroyOnReturn: false })) {
      scope.throwIfEnded();
      yield decode(schema, bytes as Buffer);
    }
  } catch (error) {
    throw scope.reason ?? error;
  }
  // gRPC reports a cancelled stream as ended just before it reports the cancellation.
  // Without this turn of the event loop, half of an upload could pass for all of it.
  await setImmediate();
  scope.throwIfEnded();
}

// Runs the application's handlers for the calls that the host makes.

import { setImmediate } from "node:timers/promises";

import type { DescMessage } from "@bufbuild/protobuf";
import { status } from "@grpc/grpc-js";
import type { Metadata, sendUnaryData, Server, ServerDuplexStream, ServerUnaryCall, StatusObject, UntypedHandleCall } from "@grpc/grpc-js";

import { Scope, type Context } from "./context.js";
import { StatusError } from "./errors.js";
import { toGrpc, type Failure } from "./failure.js";
import { marks, type Host } from "./host.js";
import { decode, encode, raw, type Init, type Stream } from "./messages.js";
import { handOver } from "./receipt.js";
import type { Binding, Method } from "./spec.js";

type Duplex = ServerDuplexStream<Buffer, Buffer>;
type Call = ServerUnaryCall<Buffer, Buffer> | Duplex;

const handlerTypes = { unary: "unary", client_streaming: "clientStream", server_streaming: "serverStream", bidi_streaming: "bidi" } as const;

export interface DispatcherParams {
  server: Server;
  /** Returns the host that came last. */
  link: () => Host;
  /** Describes what the handler of a method has thrown. */
  explain: (thrown: unknown, path: string) => Failure;
}

export class Dispatcher {
  readonly #params: DispatcherParams;
  readonly #served = new Map<string, Binding>();
  #running = 0;
  #idle: Promise<void> | undefined;
  #becomeIdle: (() => void) | undefined;

  constructor(params: DispatcherParams) {
    this.#params = params;
  }

  /** Serves a binding to every caller. */
  serve(binding: Binding): void {
    this.#served.set(binding.service.typeName, binding);
    this.route(binding);
  }

  /** Makes gRPC pass on the calls to a binding's methods, which may then be reached through a handle. */
  route(binding: Binding): void {
    for (const method of binding.methods) {
      const handler = (call: Call, respond?: sendUnaryData<Buffer>): void => void this.#run(method, call, respond);
      this.#params.server.register(method.path, handler as UntypedHandleCall, raw, raw, handlerTypes[method.desc.methodKind]);
    }
  }

  /** Refuses new calls, other than those nested in calls that are under way, and resolves when the last handler has returned. */
  drain(): Promise<void> {
    return (this.#idle ??= this.#running === 0 ? Promise.resolve() : new Promise((resolve) => (this.#becomeIdle = resolve)));
  }

  /** gRPC passes respond if the method has one response, and otherwise the call is a stream to write to. */
  async #run(method: Method, call: Call, respond: sendUnaryData<Buffer> | undefined): Promise<void> {
    const { metadata } = call;
    const [handle, chain, nested] = [take(metadata, marks.handle), take(metadata, marks.chain), take(metadata, marks.nested)];
    const distantTimeout = Number(take(metadata, marks.distantTimeout));
    const receipt = take(metadata, marks.receipt);
    take(metadata, marks.within);
    if (this.#idle && (nested === undefined || this.#running === 0)) {
      fail(call, respond, toGrpc({ code: status.UNAVAILABLE, message: "the plugin is stopping", refused: true }));
      return;
    }
    this.#running++;
    const host = this.#params.link();
    const deadline = distantTimeout ? Date.now() + distantTimeout : Number(call.getDeadline());
    const scope = new Scope({ link: () => host, deadline, chain, call });
    call.on("cancelled", () => {
      scope.end();
    });
    try {
      const { input, output, methodKind } = method.desc;
      const streamed = methodKind === "client_streaming" || methodKind === "bidi_streaming";
      const binding = handle === undefined ? this.#served.get(method.desc.parent.typeName) : host.table.service(handle);
      const request = streamed ? receive(call as Duplex, input, scope) : decode(input, (call as ServerUnaryCall<Buffer, Buffer>).request);
      const result = invoke(binding, method, request, scope);
      const response = respond && encode(output, (await result) as Init<DescMessage>);
      if (!response) {
        await send(call as Duplex, output, result, scope);
      } else if (scope.shared?.size) {
        await handOver(scope, output, response, receipt);
      }
      if (scope.chores) {
        await scope.chores;
      }
      scope.flushHeader();
      if (respond) {
        respond(null, response, scope.usedTrailer);
      } else {
        (call as Duplex).end(scope.usedTrailer);
      }
    } catch (thrown) {
      await scope.chores;
      this.#reject(call, respond, scope, this.#params.explain(thrown, method.path));
    } finally {
      scope.end();
      if (--this.#running === 0) {
        this.#becomeIdle?.();
      }
    }
  }

  #reject(call: Call, respond: sendUnaryData<Buffer> | undefined, scope: Scope, failure: Failure): void {
    try {
      scope.flushHeader();
      fail(call, respond, toGrpc(failure, scope.usedTrailer));
    } catch (error) {
      // The handler's header, trailer or details are malformed, and the caller must still get an answer.
      fail(call, respond, toGrpc({ code: status.INTERNAL, message: `${failure.message} (and the status cannot be sent: ${String(error)})` }));
    }
  }
}

/** Removes a key that is meant for the runtime, so that a handler that forwards its metadata does not forward the key. */
function take(metadata: Metadata, key: string): string | undefined {
  const value = metadata.get(key).at(-1);
  if (value !== undefined) {
    metadata.remove(key);
  }
  return value?.toString();
}

/** Runs the handler of a method, and returns what that returns. */
export function invoke(binding: Binding | undefined, { key, path, desc }: Method, request: unknown, context: Context): unknown {
  const handler: unknown = binding?.service.typeName === desc.parent.typeName ? Reflect.get(binding.impl, key) : undefined;
  if (typeof handler !== "function") {
    throw new StatusError(status.UNIMPLEMENTED, `${path.slice(1).replace("/", ".")} is not implemented`);
  }
  return handler.call(binding?.impl, request, context);
}

function fail(call: Call, respond: sendUnaryData<Buffer> | undefined, result: StatusObject): void {
  if (respond) {
    respond(result);
  } else {
    call.emit("error", result);
  }
}

async function* receive(call: Duplex, schema: DescMessage, scope: Scope): AsyncGenerator {
  try {
    // A handler that stops reading may still have responses to send, so the stream must outlive the loop.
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

/** Takes each response only when the one before it has been sent. A cancellation ends the generator, and so runs its finally clauses. */
async function send(call: Duplex, schema: DescMessage, responses: unknown, scope: Scope): Promise<void> {
  let wake: () => void = () => undefined;
  const unlisten = scope.onEnd(() => {
    wake(); // gRPC never calls back for a write to a cancelled call.
  });
  try {
    // Awaiting first turns the rejection of an async function, written by mistake for a generator, into the call's error.
    for await (const response of (await responses) as Stream<DescMessage>) {
      const bytes = encode(schema, response);
      if (scope.shared?.size) {
        await handOver(scope, schema, bytes, undefined);
      }
      scope.throwIfEnded();
      scope.flushHeader();
      await new Promise<void>((resolve) => {
        wake = resolve;
        call.write(bytes, resolve);
      });
      scope.throwIfEnded();
    }
  } finally {
    unlisten();
  }
}

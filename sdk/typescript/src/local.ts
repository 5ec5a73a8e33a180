// Calls to a service that the plugin shared itself, and whose handle has come back to it.

import type { DescMessage } from "@bufbuild/protobuf";
import { Metadata } from "@grpc/grpc-js";

import { invoke, type Binding, type Method } from "./binding.js";
import { admitCall, type CallOptions } from "./call-options.js";
import { complete, type Init, type Stream } from "./messages.js";
import { Scope } from "./scope.js";
import { timerAt } from "./wait.js";

/**
 * Returns a client that runs the implementation's methods in this process. What they throw reaches
 * the caller as it is.
 */
export function makeLocalClient(binding: Binding, parent: Scope): object {
  return Object.fromEntries(binding.methods.map((method) => [method.key, makeMethod(binding, method, parent)]));
}

type Input = Init<DescMessage> | Stream<DescMessage>;

function makeMethod(binding: Binding, method: Method, parent: Scope): (given: Input, options?: CallOptions) => unknown {
  const { input, output, proto } = method.desc;
  const run = (given: Input, scope: Scope): unknown => {
    const request = proto.clientStreaming
      ? messages(input, given as Stream<DescMessage>, scope)
      : complete(input, given as Init<DescMessage>);
    return invoke(binding, method, request, scope);
  };
  if (!proto.serverStreaming) {
    return async (given, options = {}) => {
      const { scope, finish } = begin(parent, method, options);
      try {
        const response = (await run(given, scope)) as Init<DescMessage>;
        await scope.settle();
        return complete(output, response);
      } finally {
        finish();
      }
    };
  }
  return async function* (given, options = {}) {
    const { scope, finish } = begin(parent, method, options);
    try {
      for await (const response of messages(output, (await run(given, scope)) as Stream<DescMessage>, scope)) {
        scope.sendHeader();
        yield response;
      }
      await scope.settle();
    } finally {
      finish();
    }
  };
}

/** Fills in the fields that the sender left out, as decoding does. */
async function* messages(schema: DescMessage, stream: Stream<DescMessage>, scope: Scope): AsyncGenerator {
  for await (const message of stream) {
    scope.throwIfEnded();
    yield complete(schema, message);
  }
}

/** Returns the context of one call, which ends with its parent, its signal or its deadline. */
function begin(parent: Scope, method: Method, options: CallOptions): { scope: Scope; finish: () => void } {
  const deadline = admitCall(parent, method.path, options, method.timeoutMs);
  const metadata = options.metadata?.clone() ?? new Metadata();
  const sendHeader = (header: Metadata): void => options.onHeader?.(header);
  // What the callee shares belongs to the caller's handler, as what any function shares does.
  const scope = new Scope({ ...parent.params, deadline, call: { metadata, sendHeader } });
  const end = (): void => {
    scope.end();
  };
  const timer = timerAt(deadline, end);
  const unlisten = parent.onEnd(end);
  options.signal?.addEventListener("abort", end);
  const finish = (): void => {
    clearTimeout(timer);
    unlisten();
    options.signal?.removeEventListener("abort", end);
    end();
    if (scope.chores) {
      parent.addChore(scope.chores);
    }
    scope.sendHeader();
    options.onTrailer?.(scope.trailer);
  };
  return { scope, finish };
}

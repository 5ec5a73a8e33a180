// The clients through which the plugin calls its host.

import type { Method } from "./binding.js";
import type { CallOptions } from "./call-options.js";
import { Outgoing, type Caller } from "./outgoing.js";

/** Returns an object with a function for each method. */
export function makeClient(methods: readonly Method[], caller: Caller): object {
  return Object.fromEntries(methods.map((method) => [method.key, makeMethod(method, caller)]));
}

function makeMethod(method: Method, caller: Caller): (input: never, options?: CallOptions) => unknown {
  const { path, desc, timeoutMs } = method;
  const target = { path, input: desc.input, output: desc.output, timeoutMs, desc };
  if (!desc.proto.serverStreaming) {
    return async (input, options = {}) => new Outgoing(target, caller, options).response(input);
  }
  return async function* (input, options = {}) {
    yield* new Outgoing(target, caller, options).responses(input);
  };
}

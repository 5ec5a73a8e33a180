import type { Metadata } from "@grpc/grpc-js";

import { callbackRule, checkOptions, signalRule, type Rule } from "./rules.js";
import type { Scope } from "./scope.js";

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

/**
 * Checks that a call may start, and returns when it must end. Its method's default timeout applies
 * only if nothing else limits it.
 * @internal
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

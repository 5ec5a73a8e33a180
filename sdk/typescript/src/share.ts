// Lets the host use a reader, a writer or a service of the plugin's.

import type { Writable } from "node:stream";

import { isBinding, type Binding } from "./binding.js";
import type { ServiceHandle } from "./contents.js";
import type { Context } from "./context.js";
import { callbackRule, checkOptions, signalRule, type Rule } from "./rules.js";
import { Scope } from "./scope.js";
import type { Lease, Shared } from "./table.js";
import { readerOf, writerOf, type Source } from "./values.js";

export interface ShareOptions {
  /** Ends the lease early, as release does. The end of the handler's own call does not count. */
  signal?: AbortSignal;
  /**
   * Runs once, when the host closes the handle, or when the runtime does because the host never
   * can. Its error is that of the host's Close.
   */
  onClose?: () => unknown;
}

const rules: Record<keyof ShareOptions, Rule> = { signal: signalRule, onClose: callbackRule };

/**
 * Lets the host read some bytes, a stream or a generator. A chunk is taken only when the host asks
 * for more. Closing the handle destroys a stream other than stdin, and ends a generator.
 *
 * A handle in a response lasts until the host closes it, and is closed if the response is lost or
 * the handler fails first. Any other ends with the handler, unless the context is detached, and
 * what it refers to stays open.
 */
export function shareReader(context: Context, source: Source, options: ShareOptions = {}): Lease {
  return share("shareReader", context, readerOf(source), options);
}

/**
 * Lets the host write to a stream, and each write waits for the stream. Closing the handle ends a
 * stream other than stdout and stderr. The handle lasts as that of shareReader does.
 */
export function shareWriter(context: Context, destination: Writable, options: ShareOptions = {}): Lease {
  return share("shareWriter", context, writerOf(destination), options);
}

/**
 * Lets the host call an implementation. The binding comes from a generated bind function. The
 * handle lasts as that of shareReader does.
 */
export function shareService(context: Context, binding: Binding, options: ShareOptions = {}): Lease<ServiceHandle> {
  if (!isBinding(binding)) {
    throw new TypeError("shareService needs the result of a generated bind function");
  }
  const lease = share("shareService", context, { binding }, options);
  return { ...lease, handle: { ...lease.handle, services: [binding.service.typeName] } };
}

function share(who: string, context: Context, shared: Shared, options: ShareOptions): Lease {
  checkOptions(who, options, rules);
  const { signal, onClose } = options;
  const scope = Scope.of(context);
  const host = scope.params.link();
  host.requireHello("handles");
  const loans = loansOf(scope);
  // A signal that is derived from the context's has the same reason.
  const isRevoked = (): boolean => Boolean(signal?.aborted) && !(loans && signal?.reason === scope.reason);
  if (isRevoked()) {
    throw signal?.reason;
  }
  const lease = host.table.add(shared, { onClose, loans });
  if (signal) {
    const revoke = (): void => {
      if (isRevoked()) {
        lease.release();
      }
    };
    signal.addEventListener("abort", revoke);
    void lease.done.then(() => {
      signal.removeEventListener("abort", revoke);
    });
  }
  return lease;
}

/**
 * Returns the handles that end with a scope's handler, if it has one. A handler whose call is only
 * cancelled may still share, so that the value is closed with the lost response.
 */
function loansOf(scope: Scope): Set<bigint> | undefined {
  const { handling, detached } = scope.params;
  if (!handling || detached) {
    return undefined;
  }
  if (handling.returned) {
    throw new Error("the handler of this context has returned; to share after that, use detached(context)");
  }
  handling.loans ??= new Set();
  return handling.loans;
}

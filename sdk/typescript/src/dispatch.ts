// Admits the calls that the host makes to the application's services, and counts them.

import { status } from "@grpc/grpc-js";

import type { Binding, Method } from "./binding.js";
import type { Inbound, Routes } from "./carrier.js";
import type { Failure } from "./failure.js";
import type { Host } from "./host.js";
import { Incoming } from "./incoming.js";
import type { Interceptor } from "./interceptor.js";
import { Ledger } from "./ledger.js";
import { Latch } from "./wait.js";

export interface DispatcherParams {
  routes: Routes;
  interceptors: readonly Interceptor[];
  /** Returns the host that came last. */
  link: () => Host;
  /** Describes what the handler of a method has thrown. */
  explain: (thrown: unknown, path: string) => Failure;
}

export class Dispatcher {
  readonly ledger = new Ledger();
  readonly running = new Set<Incoming>();
  readonly #params: DispatcherParams;
  readonly #served = new Map<string, Binding>();
  readonly #drained = new Latch();
  #draining = false;

  constructor(params: DispatcherParams) {
    this.#params = params;
  }

  /** Serves a binding to every caller. */
  serve(binding: Binding): void {
    this.#served.set(binding.service.typeName, binding);
    this.route(binding);
  }

  /** Takes the calls to a binding's methods, which a handle may then lead to. */
  route(binding: Binding): void {
    for (const method of binding.methods) {
      this.#params.routes.add(method.path, { kind: method.desc.methodKind, serve: (call) => this.#run(method, call) });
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
    if (this.#draining && this.running.size === 0) {
      this.#drained.set();
    }
  }

  async #run(method: Method, call: Inbound): Promise<void> {
    const { marks } = call;
    if (this.#draining && (marks.nested === undefined || this.running.size === 0)) {
      call.end({ failure: { code: status.UNAVAILABLE, message: "the plugin is stopping" } });
      return;
    }
    const host = this.#params.link();
    const incoming = new Incoming(method, call, host);
    this.running.add(incoming);
    if (marks.call !== undefined) {
      this.ledger.enter(marks.call, incoming.scope);
    }
    try {
      const service = method.desc.parent.typeName;
      const binding = marks.handle === undefined ? this.#served.get(service) : host.table.service(marks.handle);
      await incoming.answer(binding, this.#params.interceptors);
    } catch (thrown) {
      await incoming.reject(this.#params.explain(thrown, method.path));
    } finally {
      incoming.finish();
      if (marks.call !== undefined) {
        this.ledger.leave(marks.call);
      }
      this.running.delete(incoming);
      this.#noteIfDrained();
    }
  }
}

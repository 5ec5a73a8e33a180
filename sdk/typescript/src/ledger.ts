// The calls that the host has numbered, so that it can abandon them.

import type { Scope } from "./scope.js";
import { Latch } from "./wait.js";

/** How many abandoned calls are remembered, in case they have yet to arrive. */
const maxRemembered = 1024;

export class Ledger {
  readonly #running = new Map<string, { scope: Scope; returned: Latch }>();
  /** A Set keeps its order, so the first number is the oldest. */
  readonly #abandoned = new Set<string>();

  /** Notes that a call's handler is about to run. It cancels a call that was abandoned already. */
  enter(call: string, scope: Scope): void {
    this.#running.set(call, { scope, returned: new Latch() });
    if (this.#abandoned.has(call)) {
      scope.end();
    }
  }

  /** Notes that a call's handler has returned. */
  leave(call: string): void {
    this.#running.get(call)?.returned.set();
    this.#running.delete(call);
  }

  /** Cancels a call, and resolves when its handler has returned. */
  async abandon(call: string): Promise<void> {
    this.#abandoned.add(call);
    if (this.#abandoned.size > maxRemembered) {
      const [oldest = ""] = this.#abandoned;
      this.#abandoned.delete(oldest);
    }
    const running = this.#running.get(call);
    running?.scope.end();
    await running?.returned.promise;
  }
}

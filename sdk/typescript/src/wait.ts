/** The longest delay that a timer takes, in milliseconds. */
export const maxDelay = 2 ** 31 - 1;

/** Something that happens once, and can be both asked about and waited for. */
export class Latch {
  readonly promise: Promise<void>;
  #isSet = false;
  #resolve: () => void = () => undefined;

  constructor() {
    this.promise = new Promise((resolve) => {
      this.#resolve = resolve;
    });
  }

  isSet(): boolean {
    return this.#isSet;
  }

  set(): void {
    this.#isSet = true;
    this.#resolve();
  }
}

/** Waits up to ms for the first of some events, and reports whether one came. */
export async function within(ms: number, ...events: Promise<unknown>[]): Promise<boolean> {
  let timer: NodeJS.Timeout | undefined;
  const timeout = new Promise<boolean>((resolve) => {
    timer = setTimeout(resolve, Math.min(Math.max(ms, 0), maxDelay), false);
  });
  try {
    return await Promise.race([Promise.race(events).then(() => true), timeout]);
  } finally {
    clearTimeout(timer);
  }
}

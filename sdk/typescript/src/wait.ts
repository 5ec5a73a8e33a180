/** The longest delay that a timer takes, in milliseconds. */
export const maxDelay = 2 ** 31 - 1;

/**
 * Sets a timer for a time in milliseconds since 1970, unless that is further off than a timer can
 * wait.
 */
export function timerAt(time: number, expire: () => void): NodeJS.Timeout | undefined {
  const delay = time === Infinity ? Infinity : time - Date.now();
  return delay < maxDelay ? setTimeout(expire, Math.max(delay, 0)) : undefined;
}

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

/** A promise with the functions that settle it. Nobody has to wait for a rejection. */
export class Deferred<T> {
  readonly promise: Promise<T>;
  resolve!: (value: T) => void;
  reject!: (reason: unknown) => void;

  constructor() {
    this.promise = new Promise((resolve, reject) => {
      this.resolve = resolve;
      this.reject = reject;
    });
    this.promise.catch(() => undefined);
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

// What the plugin has shared with its host, by handle.

import { randomBytes } from "node:crypto";

import { status } from "@grpc/grpc-js";

import { invalidHandle, type StatusError } from "./errors.js";
import type { Binding } from "./spec.js";

/** The fields of a goplugin.v1.ReaderHandle or WriterHandle. */
export interface Handle {
  owner: bigint;
  id: bigint;
}

/** The fields of a goplugin.v1.ServiceHandle. */
export interface ServiceHandle extends Handle {
  services: string[];
}

export interface ShareOptions {
  /** Ends the lease. Pass the context's signal to share something for the length of a call. */
  signal?: AbortSignal;
  /** Runs once, when the host closes the handle or its response is lost. Its error is that of the host's Close. */
  onClose?: () => unknown;
}

/** The plugin's hold on something that it has shared. It lasts until it is released, or until the host closes the handle. */
export interface Lease<H extends Handle = Handle> {
  /** Put it in a field of a message. */
  readonly handle: H;
  /** Resolves when the lease has ended, for any reason. */
  readonly done: Promise<void>;
  /** Ends the lease. It does not close what was shared. */
  release(): void;
}

/** What a handle refers to. One of read, write and binding is set. */
export interface Shared {
  /** Resolves with at most size bytes, or with undefined at the end. */
  read?: (size: number) => Promise<Uint8Array | undefined>;
  write?: (data: Uint8Array) => Promise<void>;
  binding?: Binding;
  /** Runs when the host closes the handle. */
  close?: () => Promise<void>;
}

interface Entry {
  shared: Shared;
  options: ShareOptions;
  release: () => void;
  /** The last operation, behind which the next one waits. */
  queue: Promise<unknown>;
  /** Each fails an operation that is waiting or under way. */
  interrupts: Set<(error: StatusError) => void>;
}

export class Table {
  readonly owner = randomBytes(8).readBigUInt64LE() | 1n; // An owner is never 0.
  readonly #entries = new Map<bigint, Entry>();
  readonly #route: (binding: Binding) => void;
  #lastID = 0n;

  /** The table calls route for each service that is shared. */
  constructor(route: (binding: Binding) => void) {
    this.#route = route;
  }

  add(shared: Shared, options: ShareOptions): Lease {
    options.signal?.throwIfAborted();
    if (shared.binding) {
      this.#route(shared.binding);
    }
    const id = ++this.#lastID;
    const interrupts: Entry["interrupts"] = new Set();
    let finish: () => void;
    const done = new Promise<void>((resolve) => (finish = resolve));
    const release = (): void => {
      this.#entries.delete(id);
      options.signal?.removeEventListener("abort", release);
      interrupts.forEach((interrupt) => {
        interrupt(noSuchHandle());
      });
      finish();
    };
    options.signal?.addEventListener("abort", release);
    this.#entries.set(id, { shared, options, release, queue: Promise.resolve(), interrupts });
    return { handle: { owner: this.owner, id }, done, release };
  }

  /** Returns the service behind the value of goplugin-handle. */
  service(id: string): Binding {
    const binding = /^\d{1,20}$/.test(id) ? this.#entries.get(BigInt(id))?.shared.binding : undefined;
    if (!binding) {
      throw noSuchHandle();
    }
    return binding;
  }

  /** Runs one operation at a time on what a handle refers to. It fails as soon as the lease ends. */
  use<T>(id: bigint, operation: (shared: Shared) => Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      const entry = this.#entries.get(id);
      if (!entry) {
        throw noSuchHandle();
      }
      entry.interrupts.add(reject);
      entry.queue = entry.queue
        .then(() => (this.#entries.has(id) ? operation(entry.shared) : Promise.reject(noSuchHandle())))
        .then(resolve, reject)
        .finally(() => entry.interrupts.delete(reject));
    });
  }

  /** It succeeds for a lease that has already ended, since either side may be the first to end it. */
  async close(id: bigint): Promise<void> {
    const entry = this.#entries.get(id);
    if (!entry) {
      return;
    }
    this.#entries.delete(id);
    try {
      await entry.shared.close?.();
    } finally {
      entry.release();
      await entry.options.onClose?.();
    }
  }

  releaseAll(): void {
    for (const entry of this.#entries.values()) {
      entry.release();
    }
  }
}

function noSuchHandle(): StatusError {
  return invalidHandle(status.FAILED_PRECONDITION, "it was released or closed, its signal was aborted, or the plugin has restarted");
}

// The life of what the plugin has shared with its host.
//
// A handle is lent until a response carries it: it ends with its handler, and its value stays open.
// A handle in a response is given: it lasts until the host closes it. If the host never can,
// because the handler has failed, the response did not reach the host's code or the host has gone,
// the table closes the value.

import { randomBytes } from "node:crypto";

import { status } from "@grpc/grpc-js";

import type { Binding } from "./binding.js";
import type { Handle } from "./contents.js";
import { invalidHandle, type StatusError } from "./errors.js";
import { Latch } from "./wait.js";

/** The plugin's hold on something that it has shared. */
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
  close?: () => Promise<void>;
}

export interface Terms {
  /** Runs after the value has been closed. */
  onClose?: (() => unknown) | undefined;
  /** The ids of the handles that end with the sharing handler. The table keeps the set current. */
  loans?: Set<bigint> | undefined;
}

/** Identifies a response: the number that the host gave its call, if any, and its place from 0. */
export interface Parcel {
  readonly call: string | undefined;
  readonly index: number;
}

interface Entry extends Terms {
  readonly id: bigint;
  readonly shared: Shared;
  readonly ended: Latch;
  /** Each fails an operation that is waiting or under way. */
  readonly interrupts: Set<(error: StatusError) => void>;
  /** The last operation, behind which the next one waits. */
  queue: Promise<unknown>;
  sent: boolean;
  given: boolean;
  /** The only message that has carried the handle, until the host shows that it has the handle. */
  parcel: Parcel | undefined;
}

export class Table {
  readonly owner = randomBytes(8).readBigUInt64LE() | 1n; // An owner is never 0.
  readonly #entries = new Map<bigint, Entry>();
  /** The entries that have a parcel, by the number of its call. */
  readonly #unconfirmed = new Map<string, Set<Entry>>();
  readonly #route: (binding: Binding) => void;
  #lastID = 0n;

  /** The table calls route for each service that is shared. */
  constructor(route: (binding: Binding) => void) {
    this.#route = route;
  }

  /** How many handles have not ended. */
  get size(): number {
    return this.#entries.size;
  }

  add(shared: Shared, terms: Terms): Lease {
    if (shared.binding) {
      this.#route(shared.binding);
    }
    this.#lastID++;
    const id = this.#lastID;
    const entry: Entry = {
      ...terms,
      id,
      shared,
      ended: new Latch(),
      interrupts: new Set(),
      queue: Promise.resolve(),
      sent: false,
      given: false,
      parcel: undefined,
    };
    this.#entries.set(id, entry);
    terms.loans?.add(id);
    return { handle: { owner: this.owner, id }, done: entry.ended.promise, release: this.release.bind(this, id) };
  }

  /** Notes the handles in a request to the host. */
  lend(handles: readonly Partial<Handle>[]): void {
    for (const entry of this.#entriesOf(handles)) {
      entry.sent = true;
      this.#confirm(entry);
    }
  }

  /** Lets the handles in a response outlast their handlers, and returns their ids. */
  give(handles: readonly Partial<Handle>[], parcel: Parcel): bigint[] {
    const entries = this.#entriesOf(handles);
    for (const entry of entries) {
      entry.loans?.delete(entry.id);
      entry.given = true;
      if (entry.sent) {
        this.#confirm(entry);
      } else {
        this.#track(entry, parcel);
      }
      entry.sent = true;
    }
    return entries.map(({ id }) => id);
  }

  /** Closes the handles that a failed handler had yet to send. */
  async closeUnsent(loans: Iterable<bigint>): Promise<void> {
    await this.#closeUnasked([...loans].filter((id) => !this.#entries.get(id)?.sent));
  }

  /** Closes handles that a response did not bring to the host, unless it has them otherwise. */
  async takeBack(ids: readonly bigint[]): Promise<void> {
    await this.#closeUnasked(ids.filter((id) => this.#entries.get(id)?.parcel));
  }

  /** Closes the handles in a call's responses, except for those in the first that were received. */
  async abandon(call: string, received: number): Promise<void> {
    const lost = [...(this.#unconfirmed.get(call) ?? [])].filter(({ parcel }) => parcel && parcel.index >= received);
    await this.#closeUnasked(lost.map(({ id }) => id));
  }

  /** Returns the service behind the value of goplugin-handle. */
  service(id: string): Binding {
    const entry = /^\d{1,20}$/.test(id) ? this.#entries.get(BigInt(id)) : undefined;
    if (!entry?.shared.binding) {
      throw noSuchHandle();
    }
    this.#confirm(entry);
    return entry.shared.binding;
  }

  /** Runs one operation at a time on a handle's value. It fails as soon as the lease ends. */
  use<T>(id: bigint, operation: (shared: Shared) => Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      const entry = this.#entries.get(id);
      if (!entry) {
        throw noSuchHandle();
      }
      this.#confirm(entry);
      entry.interrupts.add(reject);
      entry.queue = entry.queue
        .then(() => (this.#entries.has(id) ? operation(entry.shared) : Promise.reject(noSuchHandle())))
        .then(resolve, reject)
        .finally(() => entry.interrupts.delete(reject));
    });
  }

  /** Ends a lease, and leaves its value open. */
  release(id: bigint): void {
    const entry = this.#remove(id);
    if (entry) {
      finish(entry);
    }
  }

  /** It succeeds for a lease that has already ended, since either side may be first to end it. */
  async close(id: bigint): Promise<void> {
    const entry = this.#remove(id);
    if (!entry) {
      return;
    }
    try {
      await entry.shared.close?.();
    } finally {
      finish(entry);
      await entry.onClose?.();
    }
  }

  /** Ends every lease when the host has gone, and closes what the host was given. */
  async endAll(): Promise<void> {
    for (const { id, given } of this.#entries.values()) {
      if (!given) {
        this.release(id);
      }
    }
    await this.#closeUnasked([...this.#entries.keys()]);
  }

  async #closeUnasked(ids: readonly bigint[]): Promise<void> {
    const report = (error: unknown): void => {
      console.warn("a handle that the host will never close could not be closed", { error });
    };
    await Promise.all(ids.map((id) => this.close(id).catch(report)));
  }

  #entriesOf(handles: readonly Partial<Handle>[]): Entry[] {
    const ids = new Set(handles.filter(({ owner }) => owner === this.owner).map(({ id }) => id ?? 0n));
    return [...ids].flatMap((id) => this.#entries.get(id) ?? []);
  }

  #track(entry: Entry, parcel: Parcel): void {
    entry.parcel = parcel;
    if (parcel.call !== undefined) {
      const entries = this.#unconfirmed.get(parcel.call) ?? new Set();
      entries.add(entry);
      this.#unconfirmed.set(parcel.call, entries);
    }
  }

  /** Keeps the loss of a response from closing the entry. */
  #confirm(entry: Entry): void {
    const call = entry.parcel?.call;
    entry.parcel = undefined;
    if (call === undefined) {
      return;
    }
    const entries = this.#unconfirmed.get(call);
    entries?.delete(entry);
    if (entries?.size === 0) {
      this.#unconfirmed.delete(call);
    }
  }

  #remove(id: bigint): Entry | undefined {
    const entry = this.#entries.get(id);
    if (entry) {
      this.#entries.delete(id);
      entry.loans?.delete(id);
      this.#confirm(entry);
    }
    return entry;
  }
}

function finish(entry: Entry): void {
  for (const interrupt of entry.interrupts) {
    interrupt(noSuchHandle());
  }
  entry.ended.set();
}

function noSuchHandle(): StatusError {
  return invalidHandle(
    status.FAILED_PRECONDITION,
    "it was released or closed, or its handler has returned (to outlast a handler, share it with detached(context))",
  );
}

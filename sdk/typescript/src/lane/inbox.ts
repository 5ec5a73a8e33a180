import type { Socket } from "node:net";

/** How many bytes are read ahead of the application. */
const readAhead = 256 << 10;
/** What a waiting message costs beside its bytes, so that empty messages count too. */
const messageCost = 64;

/** The messages of one call that have arrived on a lane. A full inbox pauses the lane's socket. */
export class Inbox {
  readonly #socket: Socket;
  readonly #messages: Buffer[] = [];
  #size = 0;
  #paused = false;
  #closed = false;
  #waiter: ((message: Buffer | undefined) => void) | undefined;

  constructor(socket: Socket) {
    this.#socket = socket;
  }

  /** A closed inbox discards the message. */
  put(message: Buffer): void {
    if (this.#waiter) {
      this.#wake(message);
    } else if (!this.#closed) {
      this.#messages.push(message);
      this.#size += messageCost + message.length;
      if (this.#size > readAhead && !this.#paused) {
        this.#paused = true;
        this.#socket.pause();
      }
    }
  }

  /** Returns the next message, or undefined if the inbox is closed and empty. */
  take(): Buffer | undefined | Promise<Buffer | undefined> {
    const message = this.#messages.shift();
    if (message) {
      this.#size -= messageCost + message.length;
    }
    if (this.#messages.length === 0) {
      this.#resume();
    }
    if (message || this.#closed) {
      return message;
    }
    return new Promise((resolve) => {
      this.#waiter = resolve;
    });
  }

  /** Accepts no more messages. Those that are waiting can still be taken. */
  close(): void {
    this.#closed = true;
    this.#resume();
    this.#wake(undefined);
  }

  #wake(message: Buffer | undefined): void {
    this.#waiter?.(message);
    this.#waiter = undefined;
  }

  #resume(): void {
    if (this.#paused) {
      this.#paused = false;
      this.#socket.resume();
    }
  }
}

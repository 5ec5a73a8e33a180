// A host reads the handshake from stdout, so nothing else may go there first. Importing this
// module in a process that a host has started holds the program's output back.

import { Writable } from "node:stream";

import { shared } from "./copies.js";
import { launch } from "./launch.js";
import { logToHost, reportCrashes } from "./logging.js";

/** Beyond this many bytes, output that no host has asked for goes to stderr. */
const maxBacklog = 8 << 20;

type Sink = (chunk: Buffer, done: () => void) => void;

/** Stands between the program and its real stdout. */
class Stdout {
  #original: typeof process.stdout.write | undefined;
  #backlog: Buffer[] = [];
  #size = 0;
  #sink: Sink | undefined;
  readonly #diverted = new Writable({
    write: (chunk: Buffer, _encoding, done) => {
      if (this.#sink) {
        this.#sink(chunk, done);
        return;
      }
      this.#backlog.push(chunk);
      this.#size += chunk.length;
      if (this.#size > maxBacklog) {
        this.#spill();
      }
      done();
    },
  });

  /** Keeps all further output until release or divert is called. */
  hold(): void {
    if (this.#original) {
      return;
    }
    for (const stream of [process.stdout, process.stderr]) {
      makeBlocking(stream);
      // Printing to a host that has died must not cut the shutdown short.
      stream.on("error", () => undefined);
    }
    this.#original = process.stdout.write.bind(process.stdout);
    process.stdout.write = this.#diverted.write.bind(this.#diverted) as typeof process.stdout.write;
    this.#diverted.on("drain", () => process.stdout.emit("drain"));
    process.once("exit", () => {
      this.#spill();
    });
  }

  /** Writes to the real stdout, ahead of what is held. */
  announce(text: string): void {
    (this.#original ?? process.stdout.write.bind(process.stdout))(text);
  }

  /** Prints what was held, and lets later output through. */
  release(): void {
    const held = this.#take();
    process.stdout.write = this.#original ?? process.stdout.write.bind(process.stdout);
    if (held.length > 0) {
      process.stdout.write(held.at(-1) === 0x0a ? held : Buffer.concat([held, Buffer.from("\n")]));
    }
  }

  /** Sends what was held, and all later output, to sink. Without a sink, output is held again. */
  divert(sink: Sink | undefined): void {
    this.#sink = sink;
    if (sink && this.#size > 0) {
      this.#diverted.write(this.#take());
    }
  }

  /** Resolves when the sink has taken all that has been printed. */
  flush(): Promise<unknown> {
    return new Promise((resolve) => this.#diverted.write(Buffer.alloc(0), resolve));
  }

  #take(): Buffer {
    this.#size = 0;
    return Buffer.concat(this.#backlog.splice(0));
  }

  #spill(): void {
    if (this.#size > 0) {
      process.stderr.write(this.#take());
    }
  }
}

/**
 * Node queues writes to a full pipe, and drops the queue at exit. A plugin's last words are the
 * ones that matter most.
 */
function makeBlocking(stream: object): void {
  (stream as { _handle?: { setBlocking?: (blocking: boolean) => void } })._handle?.setBlocking?.(true);
}

export const stdout = shared("stdout", () => new Stdout());

if (launch.versions !== "" || launch.describe !== "") {
  stdout.hold();
}
if (launch.versions !== "") {
  logToHost(launch);
  reportCrashes();
}

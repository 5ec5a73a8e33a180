// The plugin's view of the process that started it.

import { fstatSync } from "node:fs";
import { Socket } from "node:net";

const pollMs = 500;

/** It is read as early as possible, since it changes when the parent dies. */
const parentID = process.ppid;

export class Parent {
  readonly #lifeline: number | undefined;

  /** Takes the value of GOPLUGIN_LIFELINE, which may be empty. */
  constructor(lifeline: string) {
    const descriptor = Number.parseInt(lifeline);
    try {
      const stats = fstatSync(descriptor, { bigint: true });
      this.#lifeline = stats.isFIFO() && lifeline === nameOfLifeline(descriptor, stats.ino) ? descriptor : undefined;
    } catch {
      // There is no lifeline, or a wrapper has closed it.
    }
  }

  /** Calls died when the host has died. */
  watch(died: () => void): void {
    if (this.#lifeline !== undefined) {
      // The host never writes to the pipe, so the only event is its end.
      new Socket({ fd: this.#lifeline, readable: true, writable: false })
        .on("error", () => undefined)
        .on("close", died)
        .resume();
      return;
    }
    const timer = setInterval(() => {
      if (!isAlive()) {
        clearInterval(timer);
        died();
      }
    }, pollMs);
  }

  /**
   * Ends this process and its descendants after the host has died. It does nothing without a
   * lifeline, because a host that passes none may have put the plugin in a group with other
   * processes.
   */
  killTree(): void {
    if (this.#lifeline !== undefined) {
      process.kill(0, "SIGKILL");
    }
  }
}

/** On macOS, Node gives a pipe's inode as a signed number, and the host writes it unsigned. */
export function nameOfLifeline(descriptor: number, inode: bigint): string {
  return `${descriptor}:${BigInt.asUintN(64, inode)}`;
}

function isAlive(): boolean {
  if (process.platform !== "win32") {
    return process.ppid === parentID;
  }
  try {
    return process.kill(parentID, 0); // Windows keeps the number of a parent that has died.
  } catch (error) {
    return (error as NodeJS.ErrnoException).code !== "ESRCH";
  }
}

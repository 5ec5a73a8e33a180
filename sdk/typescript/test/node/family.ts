// A plugin that runs its own file again, in a child process and in a worker.

import { fork } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { parentPort, Worker } from "node:worker_threads";

import { serveEdition } from "./gen/behaviour/v1/behaviour_goplugin.js";

const file = fileURLToPath(import.meta.url);

serveEdition({
  async name() {
    // A child that became a server would never exit.
    const ends = [fork(file), new Worker(file)].map(async (child) => {
      const [[message], [status]] = await Promise.all([once(child, "message"), once(child, "exit")]);
      return `${message} ${status}`;
    });
    return { value: (await Promise.all(ends)).join(", ") };
  },
});

process.send?.("child", () => process.disconnect());
parentPort?.postMessage("worker");

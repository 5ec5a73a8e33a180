// Says what the plugin is doing, for a host that finds it stuck.
//
// A handler that never yields keeps the main thread from answering. So a worker has a socket of its
// own, and asks the inspector where the main thread is.

import type { Debugger } from "node:inspector";
import type { Socket } from "node:net";
import type { TlsOptions } from "node:tls";
import { Worker } from "node:worker_threads";

/** A handler that is running. */
export interface Running {
  readonly path: string;
  /** By performance.now. */
  readonly since: number;
}

/** Node keeps no stack for a function that awaits, so this names the handlers. */
export function describeWaiting(handlers: Iterable<Running>): string {
  const now = performance.now();
  const lines = [...handlers].map(({ path, since }) => `  ${path}, for ${((now - since) / 1000).toFixed(1)} s\n`);
  const resources = [...new Set(process.getActiveResourcesInfo())].join(", ");
  return `The main thread is free. These handlers are waiting:\n${lines.join("")}Active resources: ${resources}\n`;
}

interface Post {
  readonly path: string;
  /** It is undefined for plaintext. */
  readonly tls: TlsOptions | undefined;
}

/** Starts the worker. If it fails, only the stacks of a busy plugin are lost. */
export function watchMainThread(post: Post): void {
  // As text, the worker needs no file, which a bundle would lack. Some bundlers add calls to __name.
  const source = `const __name = (f) => f; (${serveStacks.toString()})(require)`;
  try {
    const options = { eval: true, workerData: post, execArgv: [], env: {} };
    new Worker(source, options).on("error", () => undefined).unref();
  } catch {
    // Node's permission model may forbid workers.
  }
}

interface Builtins {
  "node:fs": typeof import("node:fs");
  "node:inspector": typeof import("node:inspector");
  "node:net": typeof import("node:net");
  "node:tls": typeof import("node:tls");
  "node:worker_threads": typeof import("node:worker_threads");
}

/** Runs in the worker, and so can use nothing else in this file. */
function serveStacks(load: <Name extends keyof Builtins>(name: Name) => Builtins[Name]): void {
  const { path, tls } = load("node:worker_threads").workerData as Post;
  const patienceMs = 2000;
  const answer = (socket: Socket): void => {
    const session = new (load("node:inspector").Session)();
    socket.on("error", () => undefined); // The host may give up before the answer.
    const urls = new Map<string, string>();
    const finish = (text: string): void => {
      clearTimeout(timer);
      session.disconnect(); // This also lets the main thread go on.
      socket.end(text);
    };
    const timer = setTimeout(finish, patienceMs, "The main thread is in native code, such as a synchronous call.\n");
    const describe = ({ functionName, location }: Debugger.CallFrame): string => {
      const place = `${urls.get(location.scriptId) ?? ""}:${location.lineNumber + 1}`;
      return `    at ${functionName || "<anonymous>"} (${place})\n`;
    };
    session.on("Debugger.scriptParsed", ({ params }) => urls.set(params.scriptId, params.url));
    session.on("Debugger.paused", ({ params }) => {
      finish(`The main thread is busy:\n${params.callFrames.map(describe).join("")}`);
    });
    session.connectToMainThread();
    session.post("Debugger.enable");
    session.post("Debugger.pause");
  };
  const accept = (socket: Socket): void => {
    if (tls === undefined) {
      answer(socket);
    } else {
      load("node:tls").createServer(tls, answer).emit("connection", socket);
    }
  };
  // The directory keeps other users out, and lets the socket's group in.
  load("node:net")
    .createServer(accept)
    .listen(path, () => {
      load("node:fs").chmodSync(path, 0o666);
    });
}

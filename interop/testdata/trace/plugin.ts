// Passes each call on to the host. Its interceptors carry the W3C trace context, and log each span.

import { AsyncLocalStorage } from "node:async_hooks";
import { randomBytes } from "node:crypto";

import type { Call, Interceptor } from "@goplugin/goplugin";

import { dispenseEcho, serveEcho } from "./gen/echo/v1/echo_goplugin.js";

/** The traceparent of the span in which the code runs. */
const current = new AsyncLocalStorage<string>();

/** Runs a call in a child of a span. */
async function inSpan(kind: string, { method }: Call, parent: string, run: (span: string) => Promise<void>) {
  const [version, trace, parentID, flags] = parent.split("-");
  const id = randomBytes(8).toString("hex");
  try {
    await run([version, trace, id, flags].join("-"));
  } finally {
    const name = `${method.parent.typeName}/${method.name}`;
    console.info(`typescript span ${kind} ${name} trace ${trace} parent ${parentID} id ${id}`);
  }
}

const traceHandlers: Interceptor = (next, call) =>
  inSpan("server", call, String(call.metadata.get("traceparent")), (span) => current.run(span, next));

const traceCallsToHost: Interceptor = (next, call) =>
  inSpan("client", call, String(current.getStore()), (span) => {
    call.metadata.set("traceparent", span);
    return next();
  });

serveEcho(
  {
    say: (note, context) => dispenseEcho(context).say(note),
    split: (note, context) => dispenseEcho(context).split(note),
    join: (notes, context) => dispenseEcho(context).join(notes),
    chat: (notes, context) => dispenseEcho(context).chat(notes),
  },
  { serverInterceptors: [traceHandlers], clientInterceptors: [traceCallsToHost] },
);

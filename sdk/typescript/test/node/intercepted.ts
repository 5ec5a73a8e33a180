// A plugin whose handlers pass each call on to the host, inside interceptors that note each step.
// The metadata x-do asks for something else.

import { AsyncLocalStorage } from "node:async_hooks";

import { Code, StatusError, type Context, type Interceptor } from "@goplugin/goplugin";

import { dispenseActor, serveActor } from "./gen/behaviour/v1/behaviour_goplugin.js";
import type { Script } from "./gen/behaviour/v1/behaviour_pb.js";

class NoRow extends Error {}

const events = new AsyncLocalStorage<string[]>();

/** Tells the host in a trailer what has happened within the call. */
const report: Interceptor = async (next, { context }) => {
  const seen: string[] = [];
  try {
    await events.run(seen, next);
  } finally {
    context.trailer.set("x-events", seen.join(" "));
  }
};

function record(side: string): Interceptor {
  return async (next, call) => {
    const seen = events.getStore();
    seen.push(`${side}:${call.method.name}`);
    call.onRequest((request) => void seen.push(`${side}>${request.$typeName.split(".").at(-1)}`));
    call.onResponse((response) => void seen.push(`${side}<${response.$typeName.split(".").at(-1)}`));
    call.metadata.add("x-added", side);
    if (call.context.metadata.get("x-do").includes(`refuse-${side}`)) {
      throw new StatusError(Code.PERMISSION_DENIED, "refused");
    }
    try {
      await next();
      seen.push(`${side}:OK`);
    } catch (error) {
      seen.push(`${side}:${error instanceof StatusError ? Code[error.code] : error.constructor.name}`);
      throw error;
    }
  };
}

const mapErrors: Interceptor = async (next) => {
  try {
    await next();
  } catch (error) {
    throw error instanceof NoRow ? new StatusError(Code.NOT_FOUND, error.message) : error;
  }
};

function obey(context: Context) {
  if (context.metadata.get("x-do").includes("throw")) {
    throw new NoRow("no such row");
  }
}

async function first(scripts: AsyncIterable<Script>) {
  for await (const script of scripts) {
    return script;
  }
}

async function* relay(results: AsyncIterable<object>, context: Context) {
  for await (const result of results) {
    yield result;
    if (context.metadata.get("x-do").includes("break")) {
      break;
    }
  }
  obey(context);
}

serveActor(
  {
    unary: (script, context) => dispenseActor(context).unary(script).finally(obey.bind(null, context)),
    serverStream: (script, context) => relay(dispenseActor(context).serverStream(script), context),
    async clientStream(scripts, context) {
      return dispenseActor(context).clientStream([await first(scripts)]).finally(obey.bind(null, context));
    },
    async *bidiStream(scripts, context) {
      yield* relay(dispenseActor(context).bidiStream([await first(scripts)]), context);
    },
  },
  { serverInterceptors: [report, mapErrors, record("server")], clientInterceptors: [record("client")] },
);

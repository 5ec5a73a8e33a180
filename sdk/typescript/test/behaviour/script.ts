// The interpreter of the behaviour suite's scripts.

import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { Writable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { finished } from "node:stream/promises";

import { anyPack, anyUnpack } from "@bufbuild/protobuf/wkt";
import {
  Code,
  detached,
  Metadata,
  openReader,
  openService,
  openWriter,
  shareReader,
  shareService,
  shareWriter,
  StatusError,
} from "@goplugin/goplugin";
import type { Context, Init } from "@goplugin/goplugin";

import {
  ActorSpec,
  bindActor,
  dispenseActor,
  dispenseStage,
  type ActorClient,
} from "./gen/behaviour/v1/behaviour_goplugin.js";
import { CallBack_Method, Log_Level, PairSchema } from "./gen/behaviour/v1/behaviour_pb.js";
import type { CallBack, Pair, ResultSchema, Script, Step } from "./gen/behaviour/v1/behaviour_pb.js";

type Result = Init<typeof ResultSchema>;
type Scripts = Iterable<Script> | AsyncIterable<Script>;

export const actor = bindActor({
  unary: (script, context) => transcribe([script], context),
  timed: (script, context) => transcribe([script], context),
  serverStream: (script, context) => run([script], context),
  clientStream: transcribe,
  bidiStream: run,
});

export async function transcribe(scripts: Scripts, context: Context) {
  const results: Result[] = [];
  for await (const result of run(scripts, context)) {
    results.push(result);
  }
  return { results };
}

async function* run(scripts: Scripts, context: Context): AsyncGenerator<Result> {
  for await (const { steps, farewell } of scripts) {
    try {
      for (const step of steps) {
        try {
          yield* take(step, context);
        } catch (error) {
          if (!step.recover || !(error instanceof StatusError)) {
            throw error;
          }
          yield failureOf(error);
        }
      }
    } finally {
      if (farewell !== "") {
        console.info(farewell);
      }
    }
  }
}

function spin(): never {
  for (;;) {
    Math.random();
  }
}

const data = (value: Uint8Array): Result => ({ value: { case: "data", value } });

async function* take({ action }: Step, context: Context): AsyncGenerator<Result> {
  switch (action.case) {
    case "echo":
      yield data(action.value);
      break;
    case "repeat":
      for (let i = 0; i < action.value.count; i++) {
        yield data(new Uint8Array(action.value.size));
      }
      break;
    case "fail": {
      const { code, message, details, sentinels } = action.value;
      throw new StatusError(code, message, { details: details.map((pair) => anyPack(PairSchema, pair)), sentinels });
    }
    case "explode":
      return explode(action.value);
    case "hang":
      context.signal.throwIfAborted();
      await once(context.signal, "abort");
      throw context.signal.reason;
    case "awaitDraining":
      if (!context.draining.aborted) {
        await once(context.draining, "abort", { signal: context.signal });
      }
      break;
    case "spin":
      console.info("spinning");
      return spin();
    case "describe":
      yield describe(context);
      break;
    case "header":
      add(context.header, action.value);
      break;
    case "trailer":
      add(context.trailer, action.value);
      break;
    case "log":
      console[Log_Level[action.value.level].toLowerCase() as "info"](
        "%s",
        action.value.message,
        action.value.attributes,
      );
      break;
    case "stdout":
      console.log(action.value);
      break;
    case "stderr":
      process.stderr.write(`${action.value}\n`);
      break;
    case "exit":
      return process.exit(action.value);
    case "meet":
      await dispenseStage(context).meet({ value: action.value });
      break;
    case "meetStubbornly":
      await dispenseStage(detached(context)).meet({ value: action.value });
      break;
    case "mirror":
      yield action.value;
      break;
    case "callBack": {
      const opened = action.value.service && openService(context, ActorSpec, action.value.service);
      try {
        for await (const result of callBack(opened?.client ?? dispenseActor(context), action.value)) {
          yield result;
          if (action.value.breakAt !== "") {
            await dispenseStage(context).meet({ value: action.value.breakAt });
            break;
          }
        }
      } finally {
        await opened?.close();
      }
      break;
    }
    case "read":
      yield data(await buffer(openReader(context, action.value.handle)));
      break;
    case "write":
      await finished(openWriter(context, action.value.handle).end(action.value.data));
      break;
    case "shareReader":
      yield sharedReader(context, action.value);
      break;
    case "lendAndShareReader": {
      const result = sharedReader(context, action.value);
      const steps = [
        { action: { case: "mirror", value: result } },
        { action: { case: "fail", value: { code: Code.ABORTED } } },
      ] as const;
      await dispenseActor(context)
        .unary({ steps: [...steps] })
        .catch(() => undefined);
      yield result;
      break;
    }
    case "shareStdout":
      yield { value: { case: "writer", value: shareWriter(context, process.stdout).handle } };
      break;
    case "shareWriter":
      yield { value: { case: "writer", value: shareWriter(context, loggingWriter()).handle } };
      break;
    case "shareService":
      yield {
        value: {
          case: "service",
          value: shareService(context, actor, { onClose: () => console.info("service closed") }).handle,
        },
      };
      break;
    case "readFile":
      yield await readFile(action.value).then(data, (error) =>
        failureOf(new StatusError(Code.PERMISSION_DENIED, String(error))),
      );
      break;
  }
}

function sharedReader(context: Context, bytes: Uint8Array): Result {
  const { handle } = shareReader(context, bytes, { onClose: () => console.info("reader closed") });
  return { value: { case: "reader", value: handle } };
}

function explode(message: string): never {
  throw new Error(message);
}

function add(metadata: Metadata, { key, value }: Pair) {
  metadata.add(key, key.endsWith("-bin") ? Buffer.from(value) : Buffer.from(value).toString());
}

function failureOf(error: StatusError): Result {
  const details = error.details.flatMap((detail) => anyUnpack(detail, PairSchema) ?? []);
  const value = { code: error.code, message: error.message, details, sentinels: [...error.sentinels] };
  return { value: { case: "failure", value } };
}

function describe({ deadline, metadata, host }: Context): Result {
  const keys = Object.keys(metadata.getMap()).filter((key) => key.startsWith("x-"));
  const value = {
    remainingMs: BigInt(deadline ? deadline.getTime() - Date.now() : 0),
    metadata: keys.sort().flatMap((key) => metadata.get(key).map((item) => ({ key, value: Buffer.from(item) }))),
    peerName: host?.name,
    peerVersion: host?.version,
    peerFeatures: [...(host?.features ?? [])],
    peerServices: [...(host?.services.keys() ?? [])].sort(),
  };
  return { value: { case: "call", value } };
}

async function* callBack(
  actor: ActorClient,
  { method, scripts, metadata, timeoutMs }: CallBack,
): AsyncGenerator<Result> {
  const options = { metadata: new Metadata(), ...(timeoutMs > 0 && { timeoutMs }) };
  metadata.forEach((pair) => add(options.metadata, pair));
  switch (method) {
    case CallBack_Method.SERVER_STREAM:
      return yield* actor.serverStream(scripts[0], options);
    case CallBack_Method.BIDI_STREAM:
      return yield* actor.bidiStream(scripts, options);
    case CallBack_Method.CLIENT_STREAM:
      return yield* (await actor.clientStream(scripts, options)).results;
    case CallBack_Method.TIMED:
      return yield* (await actor.timed(scripts[0], options)).results;
    case CallBack_Method.MISSING:
      return yield* (await actor.missing(scripts[0], options)).results;
    default:
      return yield* (await actor.unary(scripts[0], options)).results;
  }
}

function loggingWriter() {
  const chunks: Buffer[] = [];
  return new Writable({
    write(chunk, _encoding, done) {
      chunks.push(chunk);
      done();
    },
    final(done) {
      console.info(`writer closed: ${Buffer.concat(chunks).toString()}`);
      done();
    },
  });
}

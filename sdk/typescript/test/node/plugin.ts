// A plugin for what the behaviour suite cannot ask of every language. The first step
// of a request echoes the name of an action, and the second its argument, if it has one.
// A handle travels as bytes here, where the runtime cannot see it, so it is shared detached.

import "./early.js";
import {
  detached,
  Metadata,
  openReader,
  openService,
  openWriter,
  shareReader,
  shareService,
  type Context,
} from "@goplugin/goplugin";
import "./late.js";

import { readFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";

import { create, fromBinary, toBinary } from "@bufbuild/protobuf";

import { bindEdition, dispenseActor, EditionSpec, serveActor } from "./gen/behaviour/v1/behaviour_goplugin.js";
import { ScriptSchema } from "./gen/behaviour/v1/behaviour_pb.js";
import { ReaderHandleSchema, ServiceHandleSchema, WriterHandleSchema } from "./gen/goplugin/v1/handles_pb.js";

class NotFound extends Error {}

const echo = (text: string) => ({ steps: [{ action: { case: "echo" as const, value: Buffer.from(text) } }] });

let produced = 0;
let closed = 0;
let kept: Context;

const actions: Record<string, (argument: Uint8Array, context: Context) => unknown> = {
  ping: () => "pong",
  throwLater: () => new Promise(() => setImmediate(() => JSON.parse("{ broken"))),
  rejectLater: () => new Promise(() => void Promise.reject(new Error("nobody awaits this"))),
  throwString: () => Promise.reject("only a string"),
  throwHalfAnEmoji: () => Promise.reject(new Error("😀".slice(0, 1))),
  throwSentinel: () => Promise.reject(new Error("no such row", { cause: new NotFound() })),
  readMissingFile: () => readFile("/no/such/file"),
  abortedTimer: (_, context) =>
    sleep(60_000, "", { signal: AbortSignal.any([context.signal, AbortSignal.timeout(1)]) }),

  shareService(_, context) {
    const { handle } = shareService(detached(context), bindEdition({ name: () => ({ value: "shared" }) }), {
      onClose: () => console.info("service closed"),
    });
    return toBinary(ServiceHandleSchema, create(ServiceHandleSchema, handle));
  },
  async openService(handle, context) {
    const opened = openService(context, EditionSpec, fromBinary(ServiceHandleSchema, handle));
    const { value } = await opened.client.name({});
    await opened.close();
    return value;
  },
  shareGenerator(_, context) {
    function* chunks() {
      while (++produced <= 2) {
        yield `chunk ${produced}`;
      }
      throw new Error("the source broke");
    }
    return toBinary(ReaderHandleSchema, create(ReaderHandleSchema, shareReader(detached(context), chunks()).handle));
  },
  relay(handle, context) {
    const source = openReader(detached(context), fromBinary(ReaderHandleSchema, handle));
    return toBinary(ReaderHandleSchema, create(ReaderHandleSchema, shareReader(detached(context), source).handle));
  },
  farewell: (script) => fromBinary(ScriptSchema, script).farewell,
  produced: () => String(produced),
  async readOneChunk(handle, context) {
    for await (const chunk of openReader(context, fromBinary(ReaderHandleSchema, handle))) {
      return chunk;
    }
  },
  writeAndForget(handle, context) {
    const writer = openWriter(context, fromBinary(WriterHandleSchema, handle));
    writer.write("not ");
    writer.write("awaited");
    return "";
  },
  async endAndForget(handle, context) {
    openWriter(context, fromBinary(WriterHandleSchema, handle)).end("not awaited");
    return "";
  },
  keepContext(_, context) {
    kept = detached(context);
    return String(kept.params.handling.chain !== undefined);
  },
  isKeptNested: () => String(kept.params.handling.chain !== undefined),
  misspellAnOption: (_, context) => dispenseActor(context).unary({}, { timeout: 1 }),
  misspellAHandler: () => bindEdition({ Name: () => ({}) }),
  async breakAnUpload(_, context) {
    async function* requests() {
      yield echo("first half");
      await dispenseActor(context).unary({}); // The host answers when it has the first half.
      throw new Error("the source broke");
    }
    await dispenseActor(context).clientStream(requests());
  },
  async forward(request, context) {
    await dispenseActor(context).unary(fromBinary(ScriptSchema, request));
    return "";
  },
  async headerAndTrailer(_, context) {
    const seen = new Metadata();
    await dispenseActor(context).timed(
      {},
      { onHeader: (header) => seen.merge(header), onTrailer: (trailer) => seen.merge(trailer) },
    );
    return `${seen.get("x-header").join("|")} ${seen.get("x-trailer").join("|")}`;
  },
};

serveActor(
  {
    async unary({ steps: [name, argument] }, context) {
      const result = await actions[name.action.value.toString()](argument?.action.value, context);
      return { results: [{ value: { case: "data", value: Buffer.from(result) } }] };
    },
    timed: () => undefined,
    serverStream(_, context) {
      const share = () => shareReader(context, [], { onClose: () => console.info(`closed ${++closed}`) }).handle;
      return [
        { value: { case: "reader", value: share() } },
        { misspelt: true },
        { value: { case: "reader", value: share() } },
      ];
    },
    async clientStream(requests) {
      try {
        for await (const { farewell } of requests) {
          console.info(farewell);
        }
        console.info("upload: complete");
      } catch {
        console.info("upload: cut short");
      }
      return {};
    },
  },
  { name: "node", sentinels: { "behaviour.not_found": NotFound }, exitOnPanic: process.argv.includes("exit-on-panic") },
);

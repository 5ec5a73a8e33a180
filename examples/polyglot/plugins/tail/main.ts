#!/usr/bin/env node
// An input that follows a file as it grows. Its cursor is an offset in bytes.

import { createReadStream } from "node:fs";
import { setTimeout } from "node:timers/promises";

import { type Input, serveInput } from "./gen/pipeline/v1/pipeline_goplugin.js";

let path = "";

/** Yields the whole lines that the file has after an offset, each with its newline. */
async function* linesFrom(start: number): AsyncGenerator<Buffer> {
  let rest = Buffer.alloc(0);
  for await (const chunk of createReadStream(path, { start })) {
    rest = Buffer.concat([rest, chunk as Buffer]);
    for (let end = rest.indexOf("\n"); end >= 0; end = rest.indexOf("\n")) {
      yield rest.subarray(0, end + 1);
      rest = rest.subarray(end + 1);
    }
  }
}

const handlers: Input = {
  configure({ json }) {
    ({ path } = JSON.parse(json) as { path: string });
    return {};
  },

  async *read({ cursor }, { draining, signal }) {
    let offset = Number(cursor);
    for (;;) {
      for await (const line of linesFrom(offset)) {
        offset += line.length;
        yield { text: line.toString().replace(/\r?\n$/, ""), cursor: String(offset) };
        draining.throwIfAborted();
      }
      await setTimeout(50, undefined, { signal });
      draining.throwIfAborted();
    }
  },
};

serveInput(handlers);

// The benchmark's plugin on goplugin, with default options.

import { openReader } from "@goplugin/goplugin";

import { serveBench } from "./gen/bench/v1/bench_goplugin.js";

serveBench({
  echo: (request) => request,
  *stream({ size }) {
    const chunk = { data: new Uint8Array(32 << 10) };
    for (let i = 0; i < size; i++) {
      yield chunk;
    }
  },
  async drain(handle, context) {
    let size = 0;
    for await (const chunk of openReader(context, handle) as AsyncIterable<Buffer>) {
      size += chunk.length;
    }
    return { size: BigInt(size) };
  },
});

// The Finder of examples/wrap, from the .proto that goplugin wrap wrote.

import { openReader } from "@goplugin/goplugin";
import { text } from "node:stream/consumers";

import { serveFinder } from "./gen/search_goplugin.js";

await serveFinder({
  find({ haystack, needle }) {
    const at = haystack.indexOf(needle);
    return { result1: BigInt(at), result2: at >= 0 };
  },

  async index({ docs }, context) {
    if (docs.length === 0) {
      return { error: { sentinels: ["search.ErrNoDocuments"] } };
    }
    const words: Record<string, bigint> = {};
    for (const doc of docs) {
      for (const word of (await text(openReader(context, doc))).split(" ")) {
        words[word] = (words[word] ?? 0n) + 1n;
      }
    }
    return { result: { words } };
  },
});

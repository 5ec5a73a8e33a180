// A Hub whose results log what becomes of them.

import { shareReader, shareService } from "@goplugin/goplugin";
import { once } from "node:events";
import { PassThrough } from "node:stream";

import { bindSession, serveHub } from "./gen/handles_goplugin.js";

const session = bindSession({
  name: () => ({}),
  close() {
    console.info("the method Close has run");
    return {};
  },
});

await serveHub({
  async trade(request, context) {
    if (request.in?.padding.length) {
      const aborted = once(context.signal, "abort");
      console.info("waiting");
      await aborted;
    }
    const file = new PassThrough().on("close", () => console.info("the file is closed"));
    return {
      result: {
        readCloser: shareReader(context, file).handle,
        session: shareService(context, session, { onClose: () => console.info("the session is released") }).handle,
      },
    };
  },
});

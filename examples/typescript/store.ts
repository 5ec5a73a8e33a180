#!/usr/bin/env node
// A plugin for the host in examples/backup. It keeps signed backups in the directory that the host names.

import { Code, openReader, StatusError } from "@goplugin/goplugin";
import { createHmac, randomUUID } from "node:crypto";
import { mkdir, readdir, rename, rm, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";

import { serveStore, type Store } from "./gen/backup/v2/store_goplugin.js";
import { dispenseSecrets, SecretsSpec } from "./gen/secrets/v1/secrets_goplugin.js";

const dir = process.argv[2] ?? ".";
const suffix = ".backup";

const store: Store = {
  async put({ key, body }, context) {
    const secret = await dispenseSecrets(context).get({ name: "signing-key" });
    await save(pathOf(key), signed(openReader(context, body), secret.value));
    console.info("stored a backup", { key });
    return {};
  },

  async *list({ prefix }) {
    for (const name of (await readdir(dir)).sort()) {
      if (name.startsWith(prefix) && name.endsWith(suffix)) {
        yield { key: name.slice(0, -suffix.length) };
      }
    }
  },

  async delete({ key }) {
    await rm(pathOf(key), { force: true });
    return {};
  },
};

serveStore(store, {
  version: "1.0.0",
  requires: [SecretsSpec],
  onStart: () => mkdir(dir, { recursive: true }),
});

function pathOf(key: string): string {
  if (key !== basename(key)) {
    throw new StatusError(Code.INVALID_ARGUMENT, `the key "${key}" is not a plain name`);
  }
  return join(dir, key + suffix);
}

/** Yields the body and then its signature. */
async function* signed(body: AsyncIterable<Buffer>, signingKey: string): AsyncGenerator<Buffer> {
  const mac = createHmac("sha256", signingKey);
  for await (const chunk of body) {
    mac.update(chunk);
    yield chunk;
  }
  yield mac.digest();
}

/** A backup appears only once it is whole. */
async function save(path: string, data: AsyncIterable<Buffer>): Promise<void> {
  const partial = join(dir, `partial-${randomUUID()}`);
  try {
    await writeFile(partial, data);
    await rename(partial, path);
  } finally {
    await rm(partial, { force: true });
  }
}

import { isMainThread } from "node:worker_threads";

import { isBinding, type Binding } from "./binding.js";
import { UsageError } from "./errors.js";
import { launch, ownScript } from "./launch.js";
import { configure, type ServeOptions } from "./options.js";
import { stdout } from "./output.js";
import { Catalog } from "./plan.js";
import { Plugin } from "./plugin.js";
import { lastWords } from "./text.js";

let called = false;

/**
 * Runs this process as a plugin, with any number of services at any number of versions.
 *
 * It returns at once. The process exits when the host closes the plugin or dies, or after SIGTERM.
 * If it cannot serve, as when the plugin is run by hand, it says why on stderr and exits with
 * status 1. In a child process or a worker that a plugin has started from its own file, it does
 * nothing.
 */
export function serve(bindings: readonly Binding[], options: ServeOptions = {}): void {
  if (called) {
    throw new Error(
      "serve was called twice; to serve several services, pass the results of their bind functions to one call",
    );
  }
  called = true;
  if (launch.parent !== "" && (!isMainThread || launch.parent === ownScript())) {
    return;
  }
  run(bindings, options).then(
    () => process.exit(0),
    (error: unknown) => {
      const message = error instanceof UsageError ? error.message : lastWords("the plugin cannot serve", error);
      process.stderr.write(`${message}\n`, () => process.exit(1));
    },
  );
}

async function run(bindings: readonly Binding[], options: ServeOptions): Promise<void> {
  if (!Array.isArray(bindings) || !bindings.every(isBinding)) {
    throw new UsageError("serve: pass an array with the result of a generated bind function for each service");
  }
  const config = configure(options, launch);
  const catalog = new Catalog(bindings, config);
  if (launch.describe !== "") {
    stdout.announce(`${catalog.describe()}\n`);
    return;
  }
  const plan = catalog.plan(launch, process.env);
  // A child that is a plugin in another language would take the cookie for its own launch.
  for (const { protocol } of bindings) {
    Reflect.deleteProperty(process.env, protocol.cookieKey);
  }
  await new Plugin(config, plan, launch).run();
}

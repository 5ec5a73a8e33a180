// A plugin that serves every service of the generated TypeScript modules that
// its arguments name. Each handler passes its call on to the host, through the
// generated client.

import { argv } from "node:process";

import { serve } from "@goplugin/goplugin";

const bindings = [];
for (const path of argv.slice(2)) {
  const module = await import(path);
  for (const name of Object.keys(module).filter((name) => name.startsWith("bind"))) {
    const dispense = module[name.replace("bind", "dispense")];
    const forward = (_, method) => (request, context) => dispense(context)[method](request);
    bindings.push(module[name](new Proxy({}, { get: forward })));
  }
}
serve(bindings);

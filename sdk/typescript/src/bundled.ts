// grpc-js is CommonJS, and requires Node's own modules. In a bundle that is an ES module, there is
// no require for that, and the bundler's stand-in looks for a global one.

import { createRequire } from "node:module";

import canRequire from "./can-require.cjs";

if (!canRequire()) {
  globalThis.require = createRequire(process.execPath);
}

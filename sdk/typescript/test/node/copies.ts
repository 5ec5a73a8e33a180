// A plugin with a library that has its own copy of the runtime, which is loaded first.

import { StatusError as Nested } from "./library/index.js";

import { Code, StatusError } from "@goplugin/goplugin";

import { serveEdition } from "./gen/behaviour/v1/behaviour_goplugin.js";

serveEdition({
  name() {
    throw new Nested(Code.NOT_FOUND, Nested === StatusError ? "from the same copy" : "from the other copy");
  },
});

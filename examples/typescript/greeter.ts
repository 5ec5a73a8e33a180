#!/usr/bin/env node
import { serveGreeter } from "./gen/greet/v1/greet_goplugin.js";

serveGreeter({
  greet: ({ name }) => ({ greeting: `Hello from TypeScript, ${name}!` }),
});

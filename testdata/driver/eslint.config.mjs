// The rules for generated TypeScript. The test fills in the directory whose node_modules has them.

import { createRequire } from "node:module";

const require = createRequire("SDK/package.json");
const { configs } = require("typescript-eslint");

export default [require("@eslint/js").configs.recommended, ...configs.strict, ...configs.stylistic];

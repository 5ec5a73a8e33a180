// Some npm packages ship Go files. A go.mod above them keeps them out of the go command's ./... pattern.

import { writeFileSync } from "node:fs";

writeFileSync(new URL("../node_modules/go.mod", import.meta.url), "module node_modules\n");

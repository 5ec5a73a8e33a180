// The smallest plugin, which the tests bundle.

import { serveEdition } from "./gen/behaviour/v1/behaviour_goplugin.js";

serveEdition({ name: () => ({ value: "bundled" }) });

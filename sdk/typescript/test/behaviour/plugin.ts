// The behaviour suite's plugin. The comments of internal/behaviour/proto say what it must do.

import { serve, type Context } from "@goplugin/goplugin";
import { fromBinary } from "@bufbuild/protobuf";

import { bindEdition, StageSpec } from "./gen/behaviour/v1/behaviour_goplugin.js";
import { SetupSchema, type Script } from "./gen/behaviour/v1/behaviour_pb.js";
import { bindEdition as bindSecondEdition } from "./gen/behaviour/v2/behaviour_goplugin.js";
import { actor, transcribe } from "./script.js";

const setup = fromBinary(SetupSchema, Buffer.from(process.env.BEHAVIOUR_SETUP ?? "", "base64"));
const hook = (script: Script) => (context: Context) => transcribe([script], context);

process.stdout.write(setup.banner);

serve(
  [actor, bindEdition({ name: () => ({ value: "first" }) }), bindSecondEdition({ name: () => ({ value: "second" }) })],
  {
    name: "behaviour",
    version: "1.2.3",
    features: ["scripts"],
    requires: setup.requireStage ? [StageSpec] : [],
    onStart: setup.onStart.map(hook),
    onShutdown: setup.onShutdown.map(hook),
  },
);

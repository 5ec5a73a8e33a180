// The runtime for plugins in TypeScript. Generated code calls it, and handlers use its errors and
// handles.

// This import comes first, because it keeps whatever is printed from breaking the handshake.
import "./output.js";
// This one comes before any that leads to grpc-js.
import "./bundled.js";

export { Metadata, status as Code } from "@grpc/grpc-js";
export type { Binding, Protocol } from "./binding.js";
export type { CallOptions } from "./call-options.js";
export type { Handle, ServiceHandle } from "./contents.js";
export type { Capabilities, Context } from "./context.js";
export { StatusError, type StatusErrorOptions } from "./errors.js";
export type { Call, Interceptor } from "./interceptor.js";
export type { Init, Reply, Stream } from "./messages.js";
export { openReader, openService, openWriter, type OpenedService } from "./open.js";
export type { Hook, ServeOptions } from "./options.js";
export { detached } from "./scope.js";
export { serve } from "./serve.js";
export { shareReader, shareService, shareWriter, type ShareOptions } from "./share.js";
export { Spec } from "./spec.js";
export type { Lease } from "./table.js";

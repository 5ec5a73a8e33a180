// The runtime for plugins in TypeScript. Generated code calls it, and handlers use its errors and handles.

// This import comes first, because it keeps whatever is printed from breaking the handshake.
import "./output.js";

export { Metadata, status as Code } from "@grpc/grpc-js";
export type { CallOptions } from "./client.js";
export { detached, type Context } from "./context.js";
export { PanicError, StatusError, type StatusErrorOptions } from "./errors.js";
export type { Capabilities } from "./host.js";
export type { Init, Reply, Stream } from "./messages.js";
export { openReader, openService, openWriter, type OpenedService } from "./open.js";
export type { Hook, ServeOptions } from "./options.js";
export { serve } from "./serve.js";
export { shareReader, shareService, shareWriter } from "./share.js";
export { Spec, type Binding, type Protocol } from "./spec.js";
export type { Handle, Lease, ServiceHandle, ShareOptions } from "./table.js";

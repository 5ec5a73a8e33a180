// What the runtime knows about a service and its implementation.

import type { DescMethod, DescService } from "@bufbuild/protobuf";
import { status } from "@grpc/grpc-js";

import { StatusError } from "./errors.js";

/** What a host and a plugin agree on before any call: a family, with its cookie, and a version. */
export interface Protocol {
  readonly family: string;
  readonly version: number;
  readonly cookieKey: string;
  readonly cookieValue: string;
  readonly preset?: "terraform";
}

/** One RPC of a service. */
export interface Method {
  /** The name of the method in implementations and clients. */
  readonly key: string;
  readonly path: string;
  readonly desc: DescMethod;
  /** The timeout of a call that has no deadline. */
  readonly timeoutMs: number | undefined;
}

/** A service with its implementation. A generated bind function makes one. */
export interface Binding {
  readonly service: DescService;
  readonly protocol: Protocol;
  /** @internal */
  readonly methods: readonly Method[];
  /** @internal */
  readonly impl: object;
}

/** @internal */
export function isBinding(value: unknown): value is Binding {
  return typeof value === "object" && value !== null && "service" in value && "impl" in value;
}

/** Runs the handler of a method, and returns the handler's result. */
export function invoke(binding: Binding | undefined, method: Method, request: unknown, context: object): unknown {
  const impl = binding?.service.typeName === method.desc.parent.typeName ? binding.impl : {};
  const handler: unknown = Reflect.get(impl, method.key);
  if (typeof handler !== "function") {
    throw new StatusError(status.UNIMPLEMENTED, `${method.path.slice(1).replace("/", ".")} is not implemented`);
  }
  return handler.call(impl, request, context);
}

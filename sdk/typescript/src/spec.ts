import type { DescMethod, DescService } from "@bufbuild/protobuf";

import { makeClient } from "./client.js";
import { Scope, type Context } from "./context.js";
import { addFile } from "./schema.js";

/** What a host and a plugin must agree on before any call: a family, known by its cookie, and a version. */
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

/** Describes a service that is implemented as Impl and called through Client. Generated code has one for each service. */
export class Spec<Impl extends object, Client> {
  readonly service: DescService;
  readonly protocol: Protocol;
  /** @internal */
  readonly methods: readonly Method[];

  constructor(params: {
    service: DescService;
    protocol: Protocol;
    methods: Readonly<Record<keyof Impl, { readonly name: string; readonly timeoutMs?: number }>>;
  }) {
    const { service } = params;
    addFile(service.file);
    this.service = service;
    this.protocol = params.protocol;
    this.methods = Object.entries<{ name: string; timeoutMs?: number }>(params.methods).map(([key, { name, timeoutMs }]) => {
      const desc = service.methods.find((method) => method.name === name);
      if (!desc) {
        throw new TypeError(`${service.typeName} has no RPC ${name}; run protoc-gen-es and protoc-gen-goplugin on the same .proto files`);
      }
      return { key, path: `/${service.typeName}/${name}`, desc, timeoutMs };
    });
  }

  /** Pairs the service with an implementation. A method that it leaves out is unimplemented. */
  bind(impl: Partial<Impl>): Binding {
    const given: unknown = impl;
    if (typeof given !== "object" || given === null) {
      throw new TypeError(`the implementation of ${this.service.typeName} must be an object or an instance, and not a ${typeof given}`);
    }
    return { service: this.service, protocol: this.protocol, methods: this.methods, impl };
  }

  /** Returns a client of the host's service. It throws UNIMPLEMENTED if the host does not serve it. */
  dispense(context: Context): Client {
    const scope = Scope.of(context);
    scope.params.link().checkServes(this.service.typeName);
    return makeClient(this.methods, { scope }) as Client;
  }
}

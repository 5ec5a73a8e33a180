import type { DescService } from "@bufbuild/protobuf";

import type { Binding, Method, Protocol } from "./binding.js";
import { makeClient } from "./client.js";
import type { Context } from "./context.js";
import { addFile } from "./schema.js";
import { Scope } from "./scope.js";

/**
 * Describes a service that is implemented as Impl and called through Client. Generated code has one
 * for each service.
 */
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
    this.methods = Object.entries<{ name: string; timeoutMs?: number }>(params.methods).map(
      ([key, { name, timeoutMs }]) => {
        const desc = service.methods.find((method) => method.name === name);
        if (!desc) {
          throw new TypeError(
            `${service.typeName} has no RPC ${name}; ` +
              "run protoc-gen-es and protoc-gen-goplugin on the same .proto files",
          );
        }
        return { key, path: `/${service.typeName}/${name}`, desc, timeoutMs };
      },
    );
  }

  /** Pairs the service with an implementation. A method that it leaves out is unimplemented. */
  bind(impl: Partial<Impl>): Binding {
    const given: unknown = impl;
    if (typeof given !== "object" || given === null) {
      throw new TypeError(
        `the implementation of ${this.service.typeName} must be an object or an instance, and not a ${typeof given}`,
      );
    }
    for (const method of this.methods) {
      this.#checkHandler(given, method);
    }
    return { service: this.service, protocol: this.protocol, methods: this.methods, impl };
  }

  /**
   * Returns a client of the host's service. It throws UNIMPLEMENTED if the host does not serve it.
   */
  dispense(context: Context): Client {
    const scope = Scope.of(context);
    scope.params.link().checkServes(this.service.typeName);
    return makeClient(this.methods, { scope }) as Client;
  }

  /** Refuses a handler that nothing would ever call, such as one named as in the .proto file. */
  #checkHandler(impl: object, { key, desc }: Method): void {
    const nameIsFree = this.methods.every((method) => method.key !== desc.name);
    if (Reflect.get(impl, key) === undefined && nameIsFree && typeof Reflect.get(impl, desc.name) === "function") {
      throw new TypeError(`the method ${desc.name} of ${this.service.typeName} would never be called: name it ${key}`);
    }
  }
}

// What a plugin decides from its launch, before it listens.

import type { Binding, Protocol } from "./binding.js";
import { UsageError } from "./errors.js";
import type { Launch } from "./launch.js";
import type { Config } from "./options.js";
import { shellWord } from "./text.js";

export interface Plan {
  readonly protocol: Protocol;
  /**
   * Every version of the protocol's family or, if the plugin waits for a host, those that it
   * serves.
   */
  readonly family: readonly Protocol[];
  readonly served: readonly Binding[];
  /** The plugin's name if no host has started it, so that it waits for one to attach. */
  readonly waitingAs?: string;
}

/** The services that a plugin has, at each version of each family. */
export class Catalog {
  readonly #bindings: readonly Binding[];
  readonly #config: Config;
  readonly #protocols: readonly Protocol[];

  constructor(bindings: readonly Binding[], config: Config) {
    this.#bindings = bindings;
    this.#config = config;
    this.#protocols = bindings
      .map(({ protocol }) => protocol)
      .filter((p, i, all) => all.findIndex((other) => same(p, other)) === i);
    if (bindings.length === 0) {
      throw new UsageError("serve: there is nothing to serve; pass the result of a generated bind function");
    }
    for (const protocol of this.#protocols) {
      const name = repeated(this.#servedAt([protocol]));
      if (name !== undefined) {
        throw new UsageError(`serve: ${name} is bound twice at version ${protocol.version}; pass one implementation`);
      }
    }
  }

  plan(launch: Launch, env: NodeJS.ProcessEnv): Plan {
    // A person who debugs a plugin may have the cookie in the shell, but only a host offers
    // versions.
    if (launch.versions === "" && launch.debug !== "") {
      return this.#planWaiting(["1", "true"].includes(launch.debug) ? this.#config.name : launch.debug);
    }
    const invited = this.#protocols.find(({ cookieKey, cookieValue }) => env[cookieKey] === cookieValue);
    if (!invited || launch.parent !== "") {
      throw new UsageError(
        launch.versions === ""
          ? this.#usage()
          : `This plugin was built for another host: the cookie is not one of its own.\n${this.#summary()}`,
      );
    }
    const family = this.#familyOf(invited);
    const offered = parseVersions(launch.versions);
    // With no version in common, the plugin announces its lowest, and the host reports the
    // mismatch.
    const protocol = family.findLast(({ version }) => offered.includes(version)) ?? family[0] ?? invited;
    return { protocol, family, served: this.#servedAt([protocol]) };
  }

  /** Returns the JSON for GOPLUGIN_DESCRIBE. */
  describe(): string {
    const { name, version, features, requires } = this.#config;
    const protocols = this.#protocols.map((protocol) => ({
      ...describeProtocol(protocol),
      services: this.#namesAt(protocol),
    }));
    const omitEmpty = (_key: string, value: unknown): unknown =>
      value === "" || (Array.isArray(value) && value.length === 0) ? undefined : value;
    return JSON.stringify({ goplugin: 1, name, version, features, protocols, requires }, omitEmpty);
  }

  /**
   * No host has chosen a version yet, so this serves as many as can share a server, highest first.
   */
  #planWaiting(waitingAs: string): Plan {
    const family: Protocol[] = [];
    for (const candidate of this.#protocols.slice(0, 1).flatMap((first) => this.#familyOf(first).reverse())) {
      if (repeated(this.#servedAt([...family, candidate])) === undefined) {
        family.push(candidate);
      }
    }
    const [protocol] = family;
    if (!protocol || protocol.preset) {
      throw new UsageError(
        "GOPLUGIN_DEBUG does not work for a plugin in TypeScript that has a preset; let its host start it",
      );
    }
    return { protocol, family, served: this.#servedAt(family), waitingAs };
  }

  #familyOf(member: Protocol): Protocol[] {
    return this.#protocols.filter((protocol) => related(protocol, member)).sort((a, b) => a.version - b.version);
  }

  /**
   * Returns the services of some versions of one family, and those of other families that they do
   * not repeat.
   */
  #servedAt(versions: readonly Protocol[]): Binding[] {
    const served = this.#bindings.filter(({ protocol }) => versions.some((version) => same(protocol, version)));
    for (const binding of this.#bindings) {
      if (
        !versions.some((version) => related(binding.protocol, version)) &&
        repeated([...served, binding]) === undefined
      ) {
        served.push(binding);
      }
    }
    return served;
  }

  #namesAt(version: Protocol): string[] {
    return this.#bindings.filter(({ protocol }) => same(protocol, version)).map(({ service }) => service.typeName);
  }

  #summary(): string {
    return [
      "It serves:",
      ...this.#protocols.map((p) => `  ${p.family}, version ${p.version}: ${this.#namesAt(p).join(", ")}`),
    ].join("\n");
  }

  #usage(): string {
    const title = `${this.#config.name} ${this.#config.version}`.trim();
    return [
      `${title} is a plugin: the program that it extends runs it, so install it where that program looks.`,
      this.#summary(),
      "To debug it, run it with GOPLUGIN_DEBUG=1 and attach its host. " +
        `To try it, run: goplugin inspect ${shellWord(process.argv[1] ?? "PLUGIN")}`,
    ].join("\n");
  }
}

/** Returns a protocol as descriptions and attach details have it. */
export function describeProtocol({ family, version, cookieKey, cookieValue, preset }: Protocol): object {
  return { family, version, cookie_key: cookieKey, cookie_value: cookieValue, preset };
}

export function parseVersions(list: string): number[] {
  return list.split(",").flatMap((part) => (/^\s*\d+\s*$/.test(part) ? [Number(part)] : []));
}

/**
 * Protocols with the same cookie and preset are versions of one family, whatever they are called.
 */
function related(a: Protocol, b: Protocol): boolean {
  return a.cookieKey === b.cookieKey && a.cookieValue === b.cookieValue && a.preset === b.preset;
}

function same(a: Protocol, b: Protocol): boolean {
  return related(a, b) && a.version === b.version;
}

function repeated(bindings: readonly Binding[]): string | undefined {
  return bindings.map(({ service }) => service.typeName).find((name, i, names) => names.indexOf(name) < i);
}

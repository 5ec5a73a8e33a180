import { basename, extname } from "node:path";
import { inspect } from "node:util";

import type { DescService } from "@bufbuild/protobuf";

import type { Context } from "./context.js";
import { UsageError } from "./errors.js";
import type { Sentinels } from "./failure.js";
import type { Launch } from "./launch.js";

/** Runs when the plugin starts or stops. If it returns a promise, the runtime waits for it. */
export type Hook = (context: Context) => unknown;

export interface ServeOptions {
  /** The name in the host's Capabilities and in the description. The default is the script's. */
  name?: string;
  /** The plugin's release. */
  version?: string;
  /** Features that the host can ask about. */
  features?: readonly string[];
  /** The Specs of the host services without which the launch fails. */
  requires?: readonly { readonly service: DescService }[];
  /** Runs once, before the first call. An error fails the launch. Its context lasts until the plugin stops. */
  onStart?: Hook | readonly Hook[];
  /**
   * Runs when a plugin that has started stops gracefully, after its calls have ended. Several run last first,
   * and an error makes the exit status 1. Its context ends shortly before the host would kill the plugin.
   */
  onShutdown?: Hook | readonly Hook[];
  /** Classes of errors, by the names that the host gives to goplugin.Sentinels. Throwing an instance is a failure and not a panic. */
  sentinels?: Sentinels;
  /** The limit on one message, in bytes. The default is the host's limit, or else 256 MiB. */
  maxMessageSize?: number;
  /** How long calls may take to finish after SIGTERM. The default is five seconds. */
  gracePeriodMs?: number;
  /** Lets a handler's exception end the process, for a plugin whose state cannot be trusted afterwards. */
  exitOnPanic?: boolean;
  /** Keeps the plugin running when a host that is not built with goplugin dies. goplugin's host decides that itself. */
  outliveHost?: boolean;
}

/** The options, checked and with their defaults. */
export interface Config extends Required<Omit<ServeOptions, "requires" | "onStart" | "onShutdown">> {
  requires: string[];
  onStart: Hook[];
  onShutdown: Hook[];
}

const minMessageSize = 1 << 10;

const isString = (value: unknown): boolean => typeof value === "string";
const isBoolean = (value: unknown): boolean => typeof value === "boolean";
const isHooks = (value: unknown): boolean => [value].flat().every((hook) => typeof hook === "function");
const isSpec = (value: unknown): boolean => value instanceof Object && "service" in value;

/** What each option must be. The compiler does not check a plugin in JavaScript, or a value from a parsed file. */
const rules: Record<keyof ServeOptions, [want: string, holds: (value: unknown) => boolean]> = {
  name: ["a string", isString],
  version: ["a string", isString],
  features: ["an array of strings", (value) => Array.isArray(value) && value.every(isString)],
  requires: ["an array of generated Specs", (value) => Array.isArray(value) && value.every(isSpec)],
  onStart: ["a function, or an array of functions", isHooks],
  onShutdown: ["a function, or an array of functions", isHooks],
  sentinels: ["an object that names classes of errors", (value) => typeof value === "object" && !Array.isArray(value)],
  maxMessageSize: [`a whole number of bytes, ${minMessageSize} or more`, (value) => Number.isInteger(value) && Number(value) >= minMessageSize],
  gracePeriodMs: ["0 or more", (value) => typeof value === "number" && value >= 0],
  exitOnPanic: ["true or false", isBoolean],
  outliveHost: ["true or false", isBoolean],
};

function check(options: ServeOptions): void {
  for (const [key, value] of Object.entries(options) as [string, unknown][]) {
    if (!Object.hasOwn(rules, key)) {
      throw new UsageError(`serve: there is no option ${key}; the options are ${Object.keys(rules).join(", ")}`);
    }
    const [want, holds] = rules[key as keyof ServeOptions];
    if (value !== undefined && value !== null && !holds(value)) {
      throw new UsageError(`serve: ${key} is ${inspect(value, { depth: 0 })}; it must be ${want}`);
    }
  }
  const [name] = Object.entries<unknown>(options.sentinels ?? {}).find(([, type]) => typeof type !== "function") ?? [];
  if (name !== undefined) {
    throw new UsageError(`serve: the sentinel ${name} must be a class of errors, and not an instance`);
  }
}

export function configure(options: ServeOptions, launch: Launch): Config {
  check(options);
  const hostLimit = Number(launch.maxMessageSize);
  const script = process.argv[1] ?? "plugin";
  return {
    name: options.name ?? basename(script, extname(script)),
    version: options.version ?? "",
    features: options.features ?? [],
    requires: (options.requires ?? []).map((spec) => spec.service.typeName),
    onStart: [options.onStart ?? []].flat(),
    onShutdown: [options.onShutdown ?? []].flat(),
    sentinels: options.sentinels ?? {},
    maxMessageSize: options.maxMessageSize ?? (Number.isInteger(hostLimit) && hostLimit >= minMessageSize ? hostLimit : 256 << 20),
    gracePeriodMs: options.gracePeriodMs ?? 5000,
    exitOnPanic: options.exitOnPanic ?? false,
    outliveHost: options.outliveHost ?? false,
  };
}

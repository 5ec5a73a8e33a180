import { basename, extname } from "node:path";

import type { DescService } from "@bufbuild/protobuf";

import { isObject, isPlainObject } from "./contents.js";
import type { Context } from "./context.js";
import { UsageError } from "./errors.js";
import type { Sentinels } from "./failure.js";
import type { Interceptor } from "./interceptor.js";
import type { Launch } from "./launch.js";
import { checkOptions, isCallback, type Rule } from "./rules.js";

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
  /**
   * Runs once, before the first call. An error fails the launch. Its context lasts until the plugin
   * stops.
   */
  onStart?: Hook | readonly Hook[];
  /**
   * Runs when a plugin that has started stops gracefully, after its calls have ended. Several run
   * last first, and an error makes the exit status 1. Its context ends shortly before the host
   * would kill the plugin.
   */
  onShutdown?: Hook | readonly Hook[];
  /**
   * Classes of errors, by the names that the host gives to goplugin.Sentinels. Throwing an instance
   * is a failure and not a panic.
   */
  sentinels?: Sentinels;
  /** They go around each handler, that of a shared service too. The first is the outermost. */
  serverInterceptors?: readonly Interceptor[];
  /** They go around each call to a service of the host's. The first is the outermost. */
  clientInterceptors?: readonly Interceptor[];
  /** The limit on one message, in bytes. The default is the host's limit, or else 256 MiB. */
  maxMessageSize?: number;
  /** How long calls may take to finish after SIGTERM. The default is five seconds. */
  gracePeriodMs?: number;
  /**
   * Lets a handler's exception end the process, for a plugin whose state cannot be trusted
   * afterwards.
   */
  exitOnPanic?: boolean;
  /**
   * Keeps the plugin running when a host that is not built with goplugin dies. goplugin's host
   * decides that itself.
   */
  outliveHost?: boolean;
}

/** The options, checked and with their defaults. */
export interface Config extends Required<Omit<ServeOptions, "requires" | "onStart" | "onShutdown">> {
  requires: string[];
  onStart: Hook[];
  onShutdown: Hook[];
}

const minMessageSize = 1 << 10;

const isString = (value: unknown): boolean => typeof value === "string" && value.isWellFormed();
const isSpec = (value: unknown): boolean => isObject(value) && isObject(value.service) && "typeName" in value.service;
const isErrorClass = (value: unknown): boolean =>
  value === Error || (typeof value === "function" && value.prototype instanceof Error);

const booleanRule: Rule = ["true or false", (value) => typeof value === "boolean"];
const hooksRule: Rule = [
  "a function that is no generator, or an array of such functions",
  (value) => [value].flat().every(isCallback),
];
const interceptorsRule: Rule = [
  "an array of functions that are no generators",
  (value) => Array.isArray(value) && value.every(isCallback),
];

const rules: Record<keyof ServeOptions, Rule> = {
  name: ["a string", isString],
  version: ["a string", isString],
  features: ["an array of strings", (value) => Array.isArray(value) && value.every(isString)],
  requires: ["an array of generated Specs", (value) => Array.isArray(value) && value.every(isSpec)],
  onStart: hooksRule,
  onShutdown: hooksRule,
  sentinels: ["a plain object that names classes of errors", isPlainObject],
  serverInterceptors: interceptorsRule,
  clientInterceptors: interceptorsRule,
  maxMessageSize: [
    `a whole number of bytes, ${minMessageSize} or more`,
    (value) => Number.isSafeInteger(value) && Number(value) >= minMessageSize,
  ],
  gracePeriodMs: ["0 or more", (value) => typeof value === "number" && value >= 0],
  exitOnPanic: booleanRule,
  outliveHost: booleanRule,
};

function checkSentinels(sentinels: Sentinels): void {
  for (const [name, type] of Object.entries(sentinels)) {
    if (name === "" || !isString(name)) {
      throw new UsageError("serve: each sentinel needs a name");
    }
    if (!isErrorClass(type)) {
      throw new UsageError(`serve: the sentinel ${name} must be a class that extends Error, and not an instance`);
    }
  }
}

export function configure(options: ServeOptions, launch: Launch): Config {
  checkOptions("serve", options, rules);
  checkSentinels(options.sentinels ?? {});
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
    serverInterceptors: options.serverInterceptors ?? [],
    clientInterceptors: options.clientInterceptors ?? [],
    maxMessageSize:
      options.maxMessageSize ?? (Number.isInteger(hostLimit) && hostLimit >= minMessageSize ? hostLimit : 256 << 20),
    gracePeriodMs: options.gracePeriodMs ?? 5000,
    exitOnPanic: options.exitOnPanic ?? false,
    outliveHost: options.outliveHost ?? false,
  };
}

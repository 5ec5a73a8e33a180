import { basename, extname } from "node:path";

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

export function configure(options: ServeOptions, launch: Launch): Config {
  const script = process.argv[1] ?? "plugin";
  const config: Config = {
    name: options.name ?? basename(script, extname(script)),
    version: options.version ?? "",
    features: options.features ?? [],
    requires: (options.requires ?? []).map((spec) => spec.service.typeName),
    onStart: [options.onStart ?? []].flat(),
    onShutdown: [options.onShutdown ?? []].flat(),
    sentinels: options.sentinels ?? {},
    maxMessageSize: options.maxMessageSize ?? (Number(launch.maxMessageSize) || 256 << 20),
    gracePeriodMs: options.gracePeriodMs ?? 5000,
    exitOnPanic: options.exitOnPanic ?? false,
    outliveHost: options.outliveHost ?? false,
  };
  const unknown = Object.keys(options).find((key) => !Object.hasOwn(config, key));
  if (unknown !== undefined) {
    throw new UsageError(`serve: there is no option ${unknown}; the options are ${Object.keys(config).join(", ")}`);
  }
  if (!Number.isInteger(config.maxMessageSize) || config.maxMessageSize < minMessageSize) {
    throw new UsageError(`serve: maxMessageSize is ${config.maxMessageSize}; it must be a whole number of bytes, ${minMessageSize} or more`);
  }
  if (!(config.gracePeriodMs >= 0)) {
    throw new UsageError(`serve: gracePeriodMs is ${config.gracePeriodMs}; it must be 0 or more`);
  }
  const [name] = Object.entries<unknown>(config.sentinels).find(([, type]) => typeof type !== "function") ?? [];
  if (name !== undefined) {
    throw new UsageError(`serve: the sentinel ${name} must be a class of errors, and not an instance`);
  }
  return config;
}

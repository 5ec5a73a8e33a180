// What the host has said through the environment.

import { createHash } from "node:crypto";
import { realpathSync } from "node:fs";

import { shared } from "./copies.js";

/** A plugin passes its script's path on in this variable, to its children and its workers. */
const parentKey = "GOPLUGIN_PARENT";

/** The variables that describe one launch. A variable that is not set is empty. */
export interface Launch {
  readonly versions: string;
  readonly hostCertificate: string;
  readonly socketDir: string;
  readonly socketGroup: string;
  readonly minPort: string;
  readonly maxPort: string;
  readonly multiplex: string;
  readonly lifeline: string;
  readonly maxMessageSize: string;
  readonly logLevel: string;
  readonly describe: string;
  readonly debug: string;
  /** The host is built with goplugin, and will call Hello. */
  readonly extended: boolean;
  /** The script of the plugin that this process descends from, unless it was launched itself. */
  readonly parent: string;
}

/**
 * Removes the variables from env, because they are about this process and not about its children.
 */
export function takeLaunch(env: NodeJS.ProcessEnv): Launch {
  const take = (key: string): string => {
    const value = env[key] ?? "";
    Reflect.deleteProperty(env, key);
    return value;
  };
  const hostCertificate = take("PLUGIN_CLIENT_CERT");
  const launch = {
    versions: take("PLUGIN_PROTOCOL_VERSIONS"),
    hostCertificate,
    socketDir: take("PLUGIN_UNIX_SOCKET_DIR"),
    socketGroup: take("PLUGIN_UNIX_SOCKET_GROUP"),
    minPort: take("PLUGIN_MIN_PORT"),
    maxPort: take("PLUGIN_MAX_PORT"),
    multiplex: take("PLUGIN_MULTIPLEX_GRPC"),
    lifeline: take("GOPLUGIN_LIFELINE"),
    maxMessageSize: take("GOPLUGIN_MAX_MESSAGE_SIZE"),
    logLevel: take("GOPLUGIN_LOG_LEVEL"),
    describe: take("GOPLUGIN_DESCRIBE"),
    debug: take("GOPLUGIN_DEBUG"),
    // Any other token was inherited through a host that is not built with goplugin.
    extended: take("GOPLUGIN_HOST") === createHash("sha256").update(hostCertificate).digest("hex").slice(0, 16),
  };
  if (launch.versions === "" && launch.describe === "" && launch.debug === "") {
    return { ...launch, parent: env[parentKey] ?? "" };
  }
  env[parentKey] = ownScript();
  return { ...launch, parent: "" };
}

/** Returns the path of this process's script, through any links. */
export function ownScript(): string {
  try {
    return realpathSync(process.argv[1] ?? process.execPath);
  } catch {
    return process.execPath; // The script was given in some other way, such as with --eval.
  }
}

/** This process's launch. */
export const launch = shared("launch", () => takeLaunch(process.env));

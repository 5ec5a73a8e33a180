// Opens the plugin's socket, and says where it is.

import { once } from "node:events";
import { chmodSync, chownSync, mkdtempSync, rmSync, statSync, writeFileSync } from "node:fs";
import { createServer, type AddressInfo, type Server, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { basename, dirname, isAbsolute, join, resolve } from "node:path";

import { UsageError } from "./errors.js";
import type { Launch } from "./launch.js";
import { describeProtocol, parseVersions, type Plan } from "./plan.js";
import type { Security } from "./security.js";
import { shellWord } from "./text.js";

/** Leaves room for a socket's name within the system's limit on its path. */
const maxDirLength = 80;

/** A socket that accepts connections. */
export interface Listener {
  readonly address: { readonly network: string; readonly address: string };
  close(): void;
}

/** Where the plugin listens. */
export class Place {
  readonly #launch: Launch;
  /** Whether the host made the directory for this launch. */
  readonly #fromHost: boolean;
  /** The private directory, which is removed at exit. Windows needs one only for attach details. */
  readonly #dir: string | undefined;
  #main: Listener["address"] = { network: "", address: "" };
  #others = 0;

  constructor(launch: Launch, plan: Plan) {
    this.#launch = launch;
    this.#fromHost =
      launch.extended && isAbsolute(launch.socketDir) && /^goplugin[a-z2-7]{10}$/.test(basename(launch.socketDir));
    if (process.platform !== "win32" || plan.waitingAs !== undefined) {
      this.#dir = this.#fromHost ? launch.socketDir : makeDir(launch.socketDir);
    }
    process.once("exit", () => {
      this.remove();
    });
  }

  /** Opens the socket that the handshake names. */
  async listen(accept: (socket: Socket) => void): Promise<void> {
    this.#main = (await this.#open("plugin", accept)).address;
  }

  /** Opens another socket of the same kind. */
  listenAgain(accept: (socket: Socket) => void): Promise<Listener> {
    this.#others++;
    return this.#open(`lanes${this.#others}`, accept);
  }

  /** Returns the path for another socket. On Windows, Node has no Unix sockets. */
  pathOf(name: string): string | undefined {
    return this.#dir === undefined || process.platform === "win32" ? undefined : join(this.#dir, name);
  }

  /** Returns the handshake line. */
  handshake(plan: Plan, security: Security, name: string): string {
    const fields = [
      1,
      plan.protocol.version,
      this.#main.network,
      this.#main.address,
      "grpc",
      security.certificate.toString("base64").replaceAll("=", ""),
    ];
    if (this.#launch.extended) {
      // The first newline ends any text that was printed, without one, before the runtime was
      // imported.
      return `\n${[...fields, false, plan.family.map(({ version }) => version).join(",")].join("|")}\n`;
    }
    const multiplex = /^(1|t|true)$/i.test(this.#launch.multiplex);
    if (multiplex) {
      process.stderr.write(`[ERROR] ${name} does not multiplex its broker; turn GRPCBrokerMultiplex off in the host\n`);
    }
    const offered = parseVersions(this.#launch.versions);
    if (multiplex || (offered.length > 0 && !offered.includes(plan.protocol.version))) {
      this.remove(); // The host answers this line with SIGKILL, so there is no later chance.
    }
    return `${fields.join("|")}\n`;
  }

  /**
   * Writes the attach details to a file, which keeps the host's key off the terminal, and returns
   * the advice for a person.
   */
  invitation(plan: Plan, security: Security, name: string): string {
    const path = join(this.#dir ?? tmpdir(), "attach.json");
    const details = { goplugin_attach: 1, name, pid: process.pid, ...this.#main };
    const text = JSON.stringify({ ...details, protocols: plan.family.map(describeProtocol), tls: security.attach });
    writeFileSync(path, `${text}\n`, { mode: 0o600, flag: "wx" });
    const assignment =
      process.platform === "win32"
        ? `$env:GOPLUGIN_ATTACH='${path.replaceAll("'", "''")}'`
        : `GOPLUGIN_ATTACH=${shellWord(path)}`;
    const advice = `${name} (pid ${process.pid}) is waiting for a host. Run the host with:`;
    return `${advice}\n\n\t${assignment}\n\nPress Ctrl-C to stop.\n`;
  }

  remove(): void {
    try {
      if (this.#dir !== undefined) {
        rmSync(this.#dir, { recursive: true, force: true });
      }
    } catch {
      // In a sandbox the directory is a mount point. A host that is still alive tries too, and
      // reports a failure.
    }
  }

  async #open(name: string, accept: (socket: Socket) => void): Promise<Listener> {
    const server = createServer({ noDelay: true }, accept);
    const close = (): void => void server.close();
    const path = this.pathOf(name);
    if (path === undefined) {
      return { address: { network: "tcp", address: `127.0.0.1:${await this.#listenTCP(server)}` }, close };
    }
    await once(server.listen(path), "listening");
    // Without a descriptor to spare, one connection fails, and the socket goes on listening.
    server.on("error", () => undefined);
    const group = this.#launch.socketGroup;
    chmodSync(path, group === "" ? 0o600 : 0o660);
    if (group !== "" && this.#fromHost) {
      chownSync(path, -1, statSync(dirname(path)).gid);
    } else if (group !== "") {
      // Node cannot look a group up by name.
      const { execFileSync } = await import("node:child_process");
      execFileSync("chgrp", ["--", group, dirname(path), path]);
      chmodSync(dirname(path), 0o710);
    }
    return { address: { network: "unix", address: path }, close };
  }

  async #listenTCP(listener: Server): Promise<number> {
    // A bound that is unset or malformed reads as 0, which means any port.
    for (let port = Number(this.#launch.minPort) || 0; ; port++) {
      try {
        await once(listener.listen(port, "127.0.0.1"), "listening");
        return (listener.address() as AddressInfo).port;
      } catch (error) {
        if (port >= (Number(this.#launch.maxPort) || 0)) {
          throw error;
        }
      }
    }
  }
}

/** Makes a private directory in the first place that can hold a socket. */
export function makeDir(preferred: string): string {
  const problems: string[] = [];
  for (const base of new Set([preferred, tmpdir(), "/tmp"].filter(Boolean))) {
    const prefix = resolve(base, "goplugin");
    // A bar or a newline would break the handshake line, and gRPC's clients read the other
    // characters as parts of a URL.
    if (process.platform !== "win32" && (Buffer.byteLength(prefix) + 6 > maxDirLength || /[|\r\n:%?#]/.test(prefix))) {
      problems.push(`${base} cannot be part of a socket's path`);
      continue;
    }
    try {
      const dir = mkdtempSync(prefix);
      chmodSync(dir, 0o700); // The umask may have taken rights from the owner.
      return dir;
    } catch (error) {
      problems.push(String(error));
    }
  }
  throw new UsageError(
    `there is no directory for the socket; set TMPDIR to a short path that can be written: ${problems.join("; ")}`,
  );
}

// The plugin's link to one host.

import { setMaxListeners } from "node:events";
import { isIPv4, isIPv6, type NetConnectOpts } from "node:net";

import { Client, Metadata, status } from "@grpc/grpc-js";

import { lanesPath, laneVersion, type Opening, type Outbound } from "./carrier.js";
import type { Capabilities } from "./context.js";
import { drained, StatusError } from "./errors.js";
import type { Address, Hello } from "./gen/goplugin/wire/v1/wire_pb.js";
import { prepareConnections } from "./grpc/http2.js";
import { GrpcOutbound } from "./grpc/outbound.js";
import type { Interceptor } from "./interceptor.js";
import { LanePool } from "./lane/pool.js";
import type { Security } from "./security.js";
import type { Table } from "./table.js";
import { maxDelay } from "./wait.js";

export const controlPath = "/goplugin.wire.v1.Control/";

/** The most that one round trip of a handle moves. */
const maxChunk = 256 << 10;

export interface HostParams {
  /** It is undefined for a host that is not built with goplugin. */
  introduction: { hello: Hello; security: Security } | undefined;
  maxMessageSize: number;
  /** What the plugin shares with its host. */
  table: Table;
  interceptors: readonly Interceptor[];
}

export class Host {
  readonly hello: Hello | undefined;
  readonly capabilities: Capabilities | undefined;
  readonly table: Table;
  /** They go around each call to a service of the host's. */
  readonly interceptors: readonly Interceptor[];
  /** The plugin's limit on one message. */
  readonly maxMessageSize: number;
  /** The host's limit on headers, or 0 if it has named none. */
  readonly maxHeaderSize: number;
  /** The size of a handle's chunks, which leaves room for a status within both sides' limits. */
  readonly chunkSize: number;
  /** Whether the plugin can make calls to this host. */
  readonly reachable: boolean;
  /** Aborts when this host's calls should finish. */
  readonly notice = new AbortController();
  readonly #params: HostParams;
  readonly #target: string;
  readonly #lanes: LanePool | undefined;
  /** The paths that lanes carry, beside those of shared services. */
  readonly #lanePaths: ReadonlySet<string>;
  #client: Client | undefined;
  #closed = false;

  constructor(params: HostParams) {
    const hello = params.introduction?.hello;
    this.#params = params;
    setMaxListeners(0, this.notice.signal); // Every handler may wait on it.
    this.#target = hello ? targetOf(hello.address) : "";
    this.reachable = hello !== undefined && !(process.platform === "win32" && hello.address?.network === "unix");
    this.hello = hello;
    this.table = params.table;
    this.interceptors = params.interceptors;
    this.maxMessageSize = params.maxMessageSize;
    this.maxHeaderSize = hello?.maxHeaderSize ?? 0;
    this.capabilities = hello && {
      name: hello.name,
      version: hello.version,
      features: hello.features,
      services: new Map(hello.services.map((service) => [service.name, service.methods])),
    };
    const theirs = Number(hello?.maxMessageSize) || Infinity;
    this.chunkSize = Math.floor(Math.min(maxChunk, params.maxMessageSize / 2, Math.max(theirs, 1024) / 2));
    if (params.introduction && hello?.laneVersions.includes(laneVersion)) {
      this.#lanes = this.#newPool(params.introduction);
    }
    this.#lanePaths = new Set([
      ...["Read", "Write", "Close"].map((method) => controlPath + method),
      ...(hello?.services ?? []).flatMap(({ name, methods }) => methods.map((method) => `/${name}/${method}`)),
    ]);
  }

  /** Starts a call to the host. */
  open(opening: Opening): Outbound {
    const mayTakeLane = opening.marks.handle !== undefined || this.#lanePaths.has(opening.path);
    return (mayTakeLane ? this.#lanes?.open(opening) : undefined) ?? new GrpcOutbound(this.#connection(), opening);
  }

  /** Gives a stream that is about to start the chance of a lane. */
  async prepareStream(): Promise<void> {
    await this.#lanes?.prepare();
  }

  #newPool({ security }: NonNullable<HostParams["introduction"]>): LanePool {
    return new LanePool({
      openStream: () => this.open({ path: lanesPath, deadline: Infinity, metadata: new Metadata(), marks: {} }),
      dial: (address) => security.dial(endpointOf(address)),
      maxMessageSize: this.maxMessageSize,
      maxHeaderSize: this.maxHeaderSize,
    });
  }

  /** Returns the connection for calls to the host, which is made on first use. */
  #connection(): Client {
    const { introduction } = this.#params;
    if (!introduction || this.#closed) {
      throw new StatusError(status.UNAVAILABLE, "the plugin is not connected to this host any more");
    }
    if (!this.reachable) {
      throw new StatusError(
        status.UNIMPLEMENTED,
        "the host listens on a Unix socket, which Node cannot connect to on Windows",
      );
    }
    if (this.#client) {
      return this.#client;
    }
    prepareConnections(this.#target);
    this.#client = new Client(this.#target, introduction.security.client(), {
      "grpc.max_receive_message_length": this.#params.maxMessageSize,
      "grpc.max_send_message_length": this.#params.maxMessageSize,
      "grpc.default_authority": "localhost",
      "grpc.ssl_target_name_override": "localhost",
      "grpc.client_idle_timeout_ms": maxDelay,
      "grpc.enable_channelz": 0,
      // The sandbox names a proxy, which must not be asked for the host itself.
      "grpc.enable_http_proxy": 0,
      "grpc.enable_retries": 0,
      "grpc-node.flow_control_window": 4 << 20,
    });
    return this.#client;
  }

  /**
   * Connects ahead of the first call, in case a cleaner of temporary files removes the host's
   * socket.
   */
  connect(): void {
    if (this.reachable && !this.#closed) {
      this.#connection().getChannel().getConnectivityState(true);
    }
  }

  requireHello(feature: string): Hello {
    if (!this.hello) {
      throw new StatusError(
        status.UNIMPLEMENTED,
        `${feature} need a host that is built with goplugin, and this one is not`,
      );
    }
    return this.hello;
  }

  checkServes(service: string): void {
    this.requireHello("host services");
    if (!this.capabilities?.services.has(service)) {
      throw new StatusError(
        status.UNIMPLEMENTED,
        `the host does not serve ${service}; it must pass a binding to goplugin.WithHostServices`,
      );
    }
  }

  /** Tells the handlers to finish. */
  drain(): void {
    this.notice.abort(drained());
  }

  close(): void {
    this.#closed = true;
    this.#lanes?.close();
    this.#client?.close();
  }
}

/** Returns gRPC's name for an address of the host's. */
export function targetOf(address: Address | undefined): string {
  const endpoint = endpointOf(address);
  if ("path" in endpoint) {
    return `unix:${endpoint.path}`;
  }
  const { host = "", port } = endpoint;
  return isIPv6(host) ? `ipv6:[${host}]:${port}` : `ipv4:${host}:${port}`;
}

/** Returns Node's form of an address, and refuses an address that could lead off this machine. */
function endpointOf(given: Address | undefined): NetConnectOpts {
  const { network = "", address = "" } = given ?? {};
  if (network === "unix" && address !== "") {
    return { path: address };
  }
  const [, name = "", port = ""] = /^(.*):([1-9]\d{0,4})$/.exec(address) ?? [];
  const host = name === "localhost" ? "127.0.0.1" : name.replace(/^\[(.*)\]$/, "$1");
  if (network === "tcp" && (host === "::1" || (isIPv4(host) && host.startsWith("127.")))) {
    return { host, port: Number(port) };
  }
  throw new StatusError(
    status.FAILED_PRECONDITION,
    `the host's address, ${network} ${JSON.stringify(address)}, is not local`,
  );
}

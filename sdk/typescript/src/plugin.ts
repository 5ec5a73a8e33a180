// A running plugin, from its first socket to its last hook.

import { EmptySchema } from "@bufbuild/protobuf/wkt";
import { status } from "@grpc/grpc-js";

import { laneVersion, Routes, type Inbound } from "./carrier.js";
import { Dispatcher } from "./dispatch.js";
import { StatusError, UsageError } from "./errors.js";
import { failureOf, type Failure } from "./failure.js";
import type { Hello, HelloSchema } from "./gen/goplugin/wire/v1/wire_pb.js";
import { PluginServer } from "./grpc/server.js";
import { Host, type HostParams } from "./host.js";
import { serveLanes } from "./lane/server.js";
import type { Launch } from "./launch.js";
import { Place } from "./listen.js";
import type { Init } from "./messages.js";
import { maxHeaderSize } from "./metadata.js";
import type { Config } from "./options.js";
import { callControl } from "./outgoing.js";
import { stdout } from "./output.js";
import { Parent } from "./parent.js";
import type { Plan } from "./plan.js";
import { digests } from "./schema.js";
import { Scope } from "./scope.js";
import { secure, secureForAttach, type Security } from "./security.js";
import { registerServices } from "./services.js";
import { watchMainThread } from "./stacks.js";
import { Table } from "./table.js";
import { lastWords, line } from "./text.js";
import { Latch, within } from "./wait.js";

/** Bounds the short waits of a shutdown, such as for the last handler or the last output. */
const stopStepMs = 200;
/** How long a plugin may take to clean up after its host has died. */
const orphanLimitMs = 1500;
/** The time between hashicorp/go-plugin's Shutdown and its kill. */
const foreignExitWaitMs = 2000;
/**
 * How long after the time to exit a plugin gives up on a shutdown hook, if no host has killed it.
 */
const hookOvertimeMs = 1000;
/**
 * A TLS handshake would slow the host's first calls, so the plugin waits this long before it
 * connects unasked.
 */
const connectDelayMs = 500;

export class Plugin {
  readonly #config: Config;
  readonly #plan: Plan;
  readonly #launch: Launch;
  readonly #server: PluginServer;
  readonly #routes: Routes;
  readonly #dispatcher: Dispatcher;
  readonly #table: Table;
  readonly #place: Place;
  readonly #parent: Parent;
  readonly #security: Security;
  readonly #signalled = new Latch();
  /** The plugin must stop at once, because its host has asked for that or has died. */
  readonly #dismissed = new Latch();
  readonly #orphaned = new Latch();
  /** The shutdown hooks have run. */
  readonly #finished = new Latch();
  /** The context of the start hooks, which lasts until the calls have ended. */
  readonly #life: Scope;
  /** It changes when another host attaches. */
  #host: Host;
  #starting: Promise<void> | undefined;
  #started = false;
  #watched = false;

  constructor(config: Config, plan: Plan, launch: Launch) {
    this.#config = config;
    this.#plan = plan;
    this.#launch = launch;
    this.#place = new Place(launch, plan);
    this.#parent = new Parent(launch.lifeline);
    this.#server = new PluginServer(config.maxMessageSize);
    this.#routes = new Routes(this.#server.route.bind(this.#server));
    this.#dispatcher = new Dispatcher({
      routes: this.#routes,
      interceptors: config.serverInterceptors,
      link: this.#link,
      explain: this.#explain,
    });
    this.#table = new Table(this.#dispatcher.route.bind(this.#dispatcher));
    this.#host = this.#newHost(undefined);
    this.#life = new Scope({ link: this.#link, deadline: Infinity });
    this.#security = plan.waitingAs === undefined ? secure(launch.hostCertificate) : secureForAttach();
  }

  /** Resolves when the plugin has stopped in good order. */
  async run(): Promise<void> {
    const { waitingAs, served } = this.#plan;
    this.#takeOverProcess();
    served.forEach(this.#dispatcher.serve.bind(this.#dispatcher));
    registerServices(this.#routes, {
      services: served.map(({ service }) => service),
      link: this.#link,
      ledger: this.#dispatcher.ledger,
      running: this.#dispatcher.running,
      hello: this.#hello.bind(this),
      start: this.#start.bind(this),
      serveLanes: this.#serveLanes.bind(this),
      shutdown: this.#dismissed.set.bind(this.#dismissed),
      explain: this.#explain,
      finished: this.#finished.promise,
    });
    const security = this.#security;
    await this.#place.listen(this.#server.acceptor(security.server));
    if (waitingAs !== undefined) {
      stdout.announce(this.#place.invitation(this.#plan, security, waitingAs));
    } else if (this.#launch.extended) {
      stdout.announce(this.#place.handshake(this.#plan, security, this.#config.name));
      stdout.release();
    } else {
      await this.#startForForeignHost();
      stdout.announce(this.#place.handshake(this.#plan, security, this.#config.name));
    }
    await Promise.race([this.#signalled.promise, this.#dismissed.promise]);
    try {
      await this.#stop();
    } finally {
      // The parent-death signal can begin a stop just before the lifeline closes, so after a signal
      // this waits a moment to be sure.
      if (
        this.#orphaned.isSet() ||
        (!this.#dismissed.isSet() && (await within(stopStepMs / 4, this.#orphaned.promise)))
      ) {
        this.#exitOrphaned();
      }
    }
  }

  readonly #link = (): Host => this.#host;

  readonly #explain = (thrown: unknown, path: string): Failure => {
    const failure = failureOf(thrown, this.#config.sentinels);
    if (failure.panic && this.#config.exitOnPanic) {
      process.stderr.write(`${lastWords(`${this.#config.name}: ${path}`, thrown)}\n`);
      process.exit(2);
    }
    if (failure.panic && !this.#host.hello) {
      // Such a host reads only the code and the message of an error.
      const { value, stack } = failure.panic;
      console.error("%s: %s panicked: %s", this.#config.name, path, line(value), { stack });
    }
    return failure;
  };

  /** Catches signals, and ties the process's life to the host's. */
  #takeOverProcess(): void {
    const stop = this.#signalled.set.bind(this.#signalled);
    process.on("SIGTERM", stop);
    if (this.#plan.waitingAs !== undefined) {
      process.on("SIGINT", stop); // A person is watching, and the parent is a shell or a debugger.
      return;
    }
    // Ctrl-C is meant for the host, which may still have work for the plugin.
    process.on("SIGINT", () => undefined);
    stdout.hold();
    if (this.#launch.extended ? this.#launch.lifeline !== "" : !this.#config.outliveHost) {
      this.#parent.watch(() => {
        this.#orphaned.set();
        this.#dismissed.set();
        setTimeout(this.#exitOrphaned.bind(this), orphanLimitMs);
      });
    }
  }

  #exitOrphaned(): never {
    this.#place.remove();
    this.#parent.killTree();
    process.exit(1);
  }

  #newHost(introduction: HostParams["introduction"]): Host {
    const { maxMessageSize, clientInterceptors } = this.#config;
    return new Host({ introduction, maxMessageSize, table: this.#table, interceptors: clientInterceptors });
  }

  /** Makes the caller this plugin's host. */
  async #hello(hello: Hello): Promise<Init<typeof HelloSchema>> {
    const { name, version, features, requires, maxMessageSize, onStart } = this.#config;
    const missing = requires.find((required) => !hello.services.some((service) => service.name === required));
    if (missing !== undefined) {
      throw new StatusError(
        status.FAILED_PRECONDITION,
        `it requires the host service ${missing}; pass a binding to goplugin.WithHostServices`,
      );
    }
    const host = this.#newHost({ hello, security: this.#security });
    void this.#table.endAll();
    this.#host.close();
    this.#host = host;
    setTimeout(host.connect.bind(host), connectDelayMs);
    if (onStart.length === 0) {
      await this.#start();
    }
    return {
      name,
      version,
      features: [...features],
      services: this.#plan.served.map(({ service, methods }) => ({
        name: service.typeName,
        methods: methods.map(({ desc }) => desc.name),
      })),
      handleOwner: this.#table.owner,
      maxMessageSize: BigInt(maxMessageSize),
      maxHeaderSize,
      laneVersions: [laneVersion],
      needsStart: onStart.length > 0,
      ...this.#offerStacks(),
      schemas: digests([
        ...this.#plan.served.map(({ service }) => service.typeName),
        ...hello.services.map((service) => service.name),
      ]),
    };
  }

  /** Lets a host learn the stack of a handler that never yields. */
  #offerStacks(): Pick<Init<typeof HelloSchema>, "stacksAddress"> {
    const path = this.#place.pathOf("stacks");
    if (path === undefined) {
      return {};
    }
    if (!this.#watched) {
      this.#watched = true;
      // The host should not wait for the worker to be made.
      setImmediate(watchMainThread, { path, tls: this.#security.serverOptions });
    }
    return { stacksAddress: { network: "unix", address: path } };
  }

  #serveLanes(stream: Inbound): Promise<void> {
    return serveLanes(stream, {
      routes: this.#routes,
      maxMessageSize: this.#config.maxMessageSize,
      listen: (accept) => this.#place.listenAgain(this.#security.authenticating(accept)),
      finished: this.#finished.promise,
    });
  }

  /** Runs the start hooks, once. */
  #start(): Promise<void> {
    this.#starting ??= this.#runStartHooks();
    return this.#starting;
  }

  async #runStartHooks(): Promise<void> {
    for (const hook of this.#config.onStart) {
      await hook(this.#life);
      await this.#life.settle();
    }
    this.#started = true;
  }

  /**
   * A host that is not built with goplugin will not ask for the start hooks, so they run before the
   * handshake.
   */
  async #startForForeignHost(): Promise<void> {
    const { name, requires } = this.#config;
    if (requires[0] !== undefined) {
      throw new UsageError(
        `${name} cannot start: it requires the host service ${requires[0]}, ` +
          "and only a host built with goplugin can serve one",
      );
    }
    await this.#start().catch((error: unknown) => {
      throw new UsageError(lastWords(`${name} cannot start`, error));
    });
  }

  /** Lets calls finish, cancels those that do not, and runs the shutdown hooks. */
  async #stop(): Promise<void> {
    await this.#finishCalls();
    this.#host.drain();
    const idle = this.#dispatcher.drain();
    // Cancelled calls get up to half of the time that is left, and the hooks' context ends a tenth
    // before the kill.
    const [left, start] = [this.#timeToExit(), Date.now()];
    const drained = await within(stopStepMs, idle);
    this.#life.end();
    if (!drained) {
      this.#server.dropConnections();
      await within(start + left / 2 - Date.now(), idle);
    }
    await within(start + left / 2 - Date.now(), this.#table.endAll());
    try {
      // After a clean drain the server is still up. It refuses new calls.
      await this.#runShutdownHooks(start + left * 0.9, left * 0.1 + hookOvertimeMs);
    } finally {
      await within(stopStepMs, stdout.flush());
      this.#finished.set();
      if (drained) {
        // The last replies may not have been written yet.
        const closed = new Promise(this.#server.tryShutdown.bind(this.#server));
        await within(start + left - Date.now(), closed, this.#dismissed.promise);
        await within(stopStepMs, closed);
      }
    }
  }

  /**
   * Gives the calls in flight the grace period, unless the host has done that itself, or has died.
   *
   * A host that is built with goplugin is told first. It holds new calls back for the next
   * process and replies when its calls have ended, so that no call is refused or lost on the way.
   */
  async #finishCalls(): Promise<void> {
    const graceEnds = Date.now() + this.#config.gracePeriodMs;
    if (this.#host.reachable && !this.#dismissed.isSet()) {
      const notice = callControl(this.#life, { name: "Stopping", input: EmptySchema, output: EmptySchema }, {});
      const answered = within(Math.max(this.#config.gracePeriodMs, stopStepMs), notice, this.#dismissed.promise);
      if (await answered.catch(() => false)) {
        return;
      }
    }
    this.#host.drain();
    await within(graceEnds - Date.now(), this.#dispatcher.drain(), this.#dismissed.promise);
  }

  /** Returns the milliseconds before the plugin is killed, or gives up by itself. */
  #timeToExit(): number {
    const hostWait = Number(this.#host.hello?.exitWait ?? 0) / 1e6;
    if (this.#orphaned.isSet()) {
      return orphanLimitMs;
    }
    return this.#dismissed.isSet()
      ? hostWait || foreignExitWaitMs
      : Math.min(Math.max(this.#config.gracePeriodMs, 1000), hostWait || Infinity);
  }

  /**
   * If no host asked for the stop, there may be none to kill the plugin, so it gives up on a hook
   * that runs overtime.
   */
  async #runShutdownHooks(deadline: number, overtimeMs: number): Promise<void> {
    const { name, onShutdown } = this.#config;
    if (!this.#started || onShutdown.length === 0) {
      return;
    }
    const scope = new Scope({ link: this.#link, deadline });
    // The deadline may assume a live host, so the context ends sooner once the host is known to be
    // dead.
    const hostGone = this.#orphaned.promise.then(() => within(orphanLimitMs * 0.9, this.#finished.promise));
    void within(deadline - Date.now(), hostGone).then(scope.end.bind(scope));
    const problems: string[] = [];
    const hooks = (async () => {
      for (const hook of onShutdown.toReversed()) {
        try {
          await hook(scope);
          await scope.settle();
        } catch (error) {
          problems.push(lastWords(`${name}: shutdown hook`, error));
        }
      }
    })();
    if (!(await within(this.#dismissed.isSet() ? Infinity : deadline + overtimeMs - Date.now(), hooks))) {
      problems.push(`${name}: a shutdown hook did not return in time; see the option gracePeriodMs`);
    }
    if (problems.length > 0) {
      throw new UsageError(problems.join("\n"));
    }
  }
}

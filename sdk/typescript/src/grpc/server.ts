// The gRPC server, with what grpc-js lacks: dropping its connections, running each call only once,
// and deadlines that are weeks away.

import type { EventEmitter } from "node:events";
import type { IncomingHttpHeaders, ServerHttp2Stream } from "node:http2";
import type { Socket } from "node:net";

import { Server, type ServerCredentials, type UntypedHandleCall } from "@grpc/grpc-js";

import type { Route } from "../carrier.js";
import { raw } from "../messages.js";
import { maxDelay } from "../wait.js";
import { admit } from "./admission.js";
import { captureServer, separateValues } from "./http2.js";
import { distantTimeoutKey, GrpcInbound, type Respond, type ServerCall } from "./inbound.js";

const handlerTypes = {
  unary: "unary",
  client_streaming: "clientStream",
  server_streaming: "serverStream",
  bidi_streaming: "bidi",
} as const;

export class PluginServer extends Server {
  readonly #sockets = new Set<Socket>();

  constructor(maxMessageSize: number) {
    super({
      "grpc.max_receive_message_length": maxMessageSize,
      "grpc.max_send_message_length": maxMessageSize,
      "grpc.enable_channelz": 0,
    });
  }

  route(path: string, { kind, serve }: Route): void {
    const handler = (call: ServerCall, respond: Respond): void => void serve(new GrpcInbound(call, respond));
    this.register(path, handler as UntypedHandleCall, raw, raw, handlerTypes[kind]);
  }

  /** Returns the function that serves a connection. */
  acceptor(credentials: ServerCredentials): (socket: Socket) => void {
    const { made: injector, server } = captureServer(() => this.createConnectionInjector(credentials));
    interceptStreams(server);
    return (socket) => {
      this.#sockets.add(socket);
      socket.on("close", () => this.#sockets.delete(socket));
      injector.injectConnection(socket);
    };
  }

  /** Cancels every call. Without channelz, forceShutdown leaves the connections open. */
  dropConnections(): void {
    this.#sockets.forEach((socket) => socket.destroy());
  }
}

type StreamListener = (stream: ServerHttp2Stream, headers: IncomingHttpHeaders) => void;

/** Comes between an HTTP/2 server and its listeners for new calls. */
function interceptStreams(server: EventEmitter): void {
  const listeners = server.listeners("stream") as StreamListener[];
  server.removeAllListeners("stream");
  server.on("stream", (stream: ServerHttp2Stream, headers: IncomingHttpHeaders, flags: number, raw: string[]) => {
    separateValues(headers, flags, raw);
    setAsideDistantTimeout(headers);
    admit(stream, () => {
      listeners.forEach((listener) => {
        listener(stream, headers);
      });
    });
  });
}

const millisecondsIn: Readonly<Record<string, number>> = { H: 3_600_000, M: 60_000, S: 1000 };

/**
 * grpc-js keeps a timeout in 32 bits, so one of 25 days or more would wrap around, and could end
 * its call at once. Such a timeout goes on in metadata instead, and the caller
 * enforces it.
 */
function setAsideDistantTimeout(headers: IncomingHttpHeaders): void {
  const timeout = headers["grpc-timeout"];
  const milliseconds =
    typeof timeout === "string" ? Number.parseInt(timeout) * (millisecondsIn[timeout.slice(-1)] ?? 0) : 0;
  if (milliseconds > maxDelay) {
    delete headers["grpc-timeout"];
    headers[distantTimeoutKey] = String(milliseconds);
  }
}

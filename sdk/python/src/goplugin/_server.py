"""A running plugin: it listens, serves, and stops in good order."""

import contextlib
import queue
import sys
import threading
import time
from collections.abc import Mapping
from concurrent import futures
from typing import NoReturn

import grpc
from google.protobuf.empty_pb2 import Empty

from goplugin import _grpc_server, _logs, _loop, _output, _standard
from goplugin._context import Context
from goplugin._control import Control
from goplugin._dispatch import Router
from goplugin._endpoint import Endpoint
from goplugin._errors import StatusError
from goplugin._lane_server import LaneServer
from goplugin._launch import Config, Hook, LaunchError, Plan, numbers
from goplugin._link import HostCall
from goplugin._listen import Listener
from goplugin._process import Parent, catch_signals, exit_despite_threads
from goplugin._scope import Scope, current
from goplugin._status import Errors
from goplugin._threads import pool
from goplugin._transport import CONTROL, DEFAULT_MAX_MESSAGE, MAX_INT32, Transport

# This bounds the short waits of a shutdown, such as for the last handler or the last output.
_STEP = 0.2
# This is how long a plugin may take to clean up after its host has died.
_ORPHAN_LIMIT = 1.5
# This is the time between hashicorp/go-plugin's Shutdown and its kill.
_FOREIGN_EXIT_WAIT = 2.0
# This is how long after the time to exit a plugin gives up on a shutdown hook, if no host has
# killed it.
_HOOK_OVERTIME = 1.0
# These are the longest lines that goplugin's and hashicorp/go-plugin's hosts parse.
_MAX_LINE, _FOREIGN_MAX_LINE = 1 << 20, 64 << 10


class Server:
    """One run of a plugin. The main thread starts and stops it, and other threads serve."""

    def __init__(self, config: Config, plan: Plan, env: Mapping[str, str]) -> None:
        self._config = config
        self._plan = plan
        self._env = env
        self._foreign = not plan.our_host and not plan.waiting_as
        self._parent = Parent(env.get("GOPLUGIN_LIFELINE", "") if plan.our_host else "")
        self._listener = Listener(plan, env)
        limit = config.max_message_size or max(numbers(env.get("GOPLUGIN_MAX_MESSAGE_SIZE", "")), default=0)
        transport = Transport(self._listener.keys, min(limit or DEFAULT_MAX_MESSAGE, MAX_INT32))
        self._endpoint = Endpoint(config.name, transport, Errors(config.sentinels), config.client_interceptors)
        control = Control(self._endpoint, config, plan, self._start)
        self._router = Router(self._endpoint, control.routes(), plan.bindings, config.server_interceptors)
        self._lanes = LaneServer(self._router, self._listener)
        self._stdout = _output.Backlog() if self._foreign else None
        # A signal handler can safely put to a SimpleQueue, and cannot safely set an Event.
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        # This ends when the plugin must stop at once, because its host asked for that or died.
        self._dismissed = Scope()
        self._orphaned = threading.Event()
        # This is the scope of the start hooks and their background work. It ends when the calls
        # have.
        self._life = Scope()
        self._start_lock = threading.Lock()
        self._start_error: BaseException | None = None
        self._started = False
        # This is set when the plugin begins to stop, to shortly before its host would kill it.
        self._exit_by = 0.0

    def run(self) -> None:
        """Serves until the plugin has stopped.

        It raises LaunchError if the exit status must be 1.
        """
        specs = [binding.spec for binding in self._plan.bindings]
        standard = _standard.handlers(specs, self._dismiss, self._stdout)
        server, status = _grpc_server.new_server(self._router, standard, self._lanes), 1
        try:
            self._listener.bind(server)
            self._take_over_process()
            if self._foreign:
                self._start_unasked()
            server.start()
            self._announce()
            self._wait_for_stop()
            self._stop(server)
            status = 0
        finally:
            self._endpoint.link.close()
            self._listener.remove()
            _output.flush()
            # The parent-death signal can begin a stop just before the lifeline closes.
            if self._orphaned.wait(_STEP / 4 if self._plan.our_host and not self._dismissed.cancelled() else 0):
                self._exit_orphaned()
            if not self._plan.waiting_as:
                exit_despite_threads(status, max(self._exit_by - time.monotonic(), _STEP))

    def _take_over_process(self) -> None:
        """Routes signals and logs, and ties the process's life to the host's."""
        # Ctrl-C is meant for the host, if there is one.
        catch_signals(lambda: self._wake.put(None), also_on_interrupt=bool(self._plan.waiting_as))
        if self._plan.waiting_as:
            _logs.install_for_person()
            return
        output = _output.reserve_stdout()
        output.end_line()
        max_line = _FOREIGN_MAX_LINE if self._foreign else _MAX_LINE
        modules = [type(binding.impl).__module__ for binding in self._config.bindings]
        _logs.install(output.records, max_line, self._env.get("GOPLUGIN_LOG_LEVEL", ""), modules)
        if self._stdout is not None:
            output.stream_stdout(self._stdout)
        # A goplugin host that passes no lifeline wants the plugin to outlive it.
        if self._foreign or self._env.get("GOPLUGIN_LIFELINE"):
            threading.Thread(target=self._watch_host, name="goplugin-lifeline", daemon=True).start()

    def _announce(self) -> None:
        if self._plan.waiting_as:
            print(self._listener.invitation(), end="", flush=True)
            return
        line, output = self._listener.handshake(), _output.reserve_stdout()
        if self._foreign:
            offered = numbers(self._env.get("PLUGIN_PROTOCOL_VERSIONS", ""))
            multiplex = self._env.get("PLUGIN_MULTIPLEX_GRPC", "").lower() in ("1", "t", "true")
            if multiplex:
                advice = "does not multiplex its broker; turn GRPCBrokerMultiplex off in the host"
                print(f"[ERROR] {self._config.name} {advice}", file=sys.stderr)
            if multiplex or (offered and self._plan.protocol.version not in offered):
                # The host answers the line with SIGKILL, so there is no later chance.
                self._listener.remove()
        try:
            output.announce(line)
        except OSError:
            self._dismiss()  # The host has already gone.
        if self._plan.our_host:
            output.restore_stdout()

    def _start(self) -> None:
        """Runs the start hooks, once. A host that attaches later gets the same result."""
        with self._start_lock:
            if not self._started and self._start_error is None:
                try:
                    for hook in self._config.on_start:
                        self._run_hook(hook, self._life)
                    self._started = True
                except BaseException as error:
                    self._start_error = error
            if self._start_error is not None:
                raise self._start_error

    def _start_unasked(self) -> None:
        """Starts the plugin for a host that will not call Start."""
        if self._config.requires:
            raise LaunchError(
                f"{self._config.name} cannot start: it requires the host service {self._config.requires[0]}, "
                "and only a host built with goplugin can serve one"
            )
        try:
            self._start()
        except BaseException as error:
            raise LaunchError(f"{self._config.name} cannot start: {self._endpoint.errors.explain(error)}") from None

    def _run_hook(self, hook: Hook, scope: Scope) -> None:
        token = current.set(scope)
        try:
            _loop.resolve(hook(Context(self._endpoint, scope)), scope)
        finally:
            current.reset(token)

    def _dismiss(self) -> None:
        self._dismissed.cancel()
        self._wake.put(None)

    def _watch_host(self) -> None:
        self._parent.wait()
        self._orphaned.set()
        self._dismiss()
        time.sleep(_ORPHAN_LIMIT)
        self._exit_orphaned()

    def _exit_orphaned(self) -> NoReturn:
        self._listener.remove()
        self._parent.exit()

    def _wait_for_stop(self) -> None:
        while True:
            # A signal that the system gives to another thread does not interrupt the wait.
            with contextlib.suppress(queue.Empty):
                return self._wake.get(timeout=1)

    def _stop(self, server: grpc.Server) -> None:
        """Lets calls finish, cancels those that do not, and runs the shutdown hooks."""
        self._finish_calls()
        self._endpoint.notice.cancel()
        gate, began, left = self._endpoint.gate, time.monotonic(), self._time_to_exit()
        self._exit_by = began + left * 0.9
        drained = gate.drain(_STEP)
        self._life.cancel()
        if not drained:
            # Cancelled calls get up to half of the time that is left.
            server.stop(0)
            gate.drain(began + left / 2 - time.monotonic())
        futures.wait([self._endpoint.shared.end_all()], max(began + left / 2 - time.monotonic(), _STEP))
        try:
            # After a clean drain the server is still up. It refuses new calls.
            self._run_shutdown_hooks(self._exit_by, left * 0.1 + _HOOK_OVERTIME)
        finally:
            _loop.stop(_STEP)
            _output.flush()
            if self._stdout is not None:
                self._stdout.close(_STEP)
            # The last replies may not have been written yet. A host that asked for the stop is not
            # waiting for any.
            grace = _STEP if self._dismissed.cancelled() else max(began + left - time.monotonic(), _STEP)
            self._lanes.stop(time.monotonic() + grace)
            server.stop(grace).wait(grace + _STEP)

    def _finish_calls(self) -> None:
        """Gives the calls in flight the grace period, unless the host has done so or has died.

        A goplugin host is told first. It holds new calls back for the next process, and
        replies when its calls have ended, so that no call is refused or lost on the way.
        """
        grace, link = self._config.grace_period, self._endpoint.link
        deadline = time.monotonic() + grace
        if link.hello is not None:
            with contextlib.suppress(StatusError):
                link.unary(HostCall(CONTROL + "Stopping", Empty(), self._dismissed, max(grace, _STEP)), Empty)
                return
        self._endpoint.notice.cancel()
        while not self._dismissed.cancelled() and time.monotonic() < deadline:
            if self._endpoint.gate.drain(min(deadline - time.monotonic(), _STEP)):
                return

    def _time_to_exit(self) -> float:
        """Returns how long the plugin has before it is killed, or gives up by itself."""
        hello, own = self._endpoint.link.hello, max(self._config.grace_period, 1)
        hosts = hello.exit_wait / 1e9 if hello else 0
        if self._orphaned.is_set():
            return _ORPHAN_LIMIT
        if self._dismissed.cancelled():
            return hosts or _FOREIGN_EXIT_WAIT
        return min(own, hosts or own)

    def _run_shutdown_hooks(self, deadline: float, overtime: float) -> None:
        scope, failures = Scope(deadline), []
        for hook in reversed(self._config.on_shutdown if self._started else ()):
            running = pool.submit(self._run_hook, hook, scope)
            if not futures.wait([running], deadline - time.monotonic()).done:
                scope.cancel()
            if not futures.wait([running], deadline + overtime - time.monotonic()).done:
                failures.append(f"{self._config.name}: a shutdown hook did not return in time; see grace_period")
                break
            error = running.exception()
            if error is not None:
                failures.append(f"{self._config.name}: shutdown hook: {self._endpoint.errors.explain(error)}")
        if failures:
            raise LaunchError("\n".join(failures))

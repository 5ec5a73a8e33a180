"""Takes the host's calls from gRPC."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Generator, Iterator, Mapping
from typing import NoReturn

import grpc

from goplugin import _loop
from goplugin._dispatch import Incoming, Route, Router
from goplugin._errors import Code, StatusError
from goplugin._grpc_client import DETAILS_KEY, shared_options
from goplugin._handler import BlockingInbox, Inbox
from goplugin._intake import intake
from goplugin._lane import OPEN
from goplugin._lane_server import LaneServer
from goplugin._metadata import Metadata, marks_in
from goplugin._scope import FOREVER, Scope
from goplugin._status import Status
from goplugin._transport import MAX_INT32

_CODES = {code.value[0]: code for code in grpc.StatusCode}


def new_server(router: Router, standard: Mapping[str, grpc.RpcMethodHandler], lanes: LaneServer) -> grpc.Server:
    """Returns a server of the routes, and of those standard methods that have none."""
    options = [
        *shared_options(router.endpoint.transport),
        ("grpc.so_reuseport", 0),
        # gRPC would otherwise cancel some calls of a large burst, or those that wait while the GIL
        # is held.
        ("grpc.server.max_pending_requests", MAX_INT32 - 1),
        ("grpc.server.max_pending_requests_hard_limit", MAX_INT32),
        ("grpc.server_max_unrequested_time_in_server", MAX_INT32),
    ]
    handlers = {**standard, OPEN: grpc.stream_stream_rpc_method_handler(functools.partial(_offer_lanes, lanes))}
    return grpc.server(intake, [_Dispatcher(router, handlers)], options=options)


def _offer_lanes(lanes: LaneServer, refs: Iterator[bytes], rpc: grpc.ServicerContext) -> Iterator[bytes]:
    intake.entered()
    try:
        yield from lanes.open(iter(lambda: _next(refs), None), rpc.add_callback)
    except OSError as error:
        _abort(rpc, Status(Code.UNAVAILABLE, f"the plugin cannot listen for lanes: {error}"), ())


class _Dispatcher(grpc.GenericRpcHandler):
    """Finds the handler of each call, on gRPC's one serving thread."""

    def __init__(self, router: Router, standard: Mapping[str, grpc.RpcMethodHandler]) -> None:
        self._router = router
        # An application's own health or reflection service wins.
        self._standard = {path: handler for path, handler in standard.items() if not router.serves(path)}

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> grpc.RpcMethodHandler:
        path = handler_call_details.method
        if path in self._standard:
            return self._standard[path]
        marks = marks_in(handler_call_details.invocation_metadata)
        try:
            route = self._router.find(path, marks)
        except StatusError as error:
            status = self._router.endpoint.errors.encode(error)
            return grpc.stream_stream_rpc_method_handler(lambda _, rpc: _abort(rpc, status, ()))
        call = _Call(self._router, route, marks)
        match route.method.client_streams, route.method.server_streams:
            case False, False:
                return grpc.unary_unary_rpc_method_handler(call.respond)
            case True, False:
                return grpc.stream_unary_rpc_method_handler(call.respond)
            case False, True:
                return grpc.unary_stream_rpc_method_handler(call.stream)
            case _:
                return grpc.stream_stream_rpc_method_handler(call.stream)


class _Call:
    def __init__(self, router: Router, route: Route, marks: Mapping[str, str]) -> None:
        self._endpoint = router.endpoint
        self._route = route
        self._marks = marks

    def respond(self, request: bytes | Iterator[bytes], rpc: grpc.ServicerContext) -> bytes:
        call, argument = self._begin(request, rpc)
        data = _loop.run(call.respond_async(argument)) if self._route.handler.is_async else call.respond(argument)
        _end(call, rpc)
        return data or b""

    def stream(self, request: bytes | Iterator[bytes], rpc: grpc.ServicerContext) -> Generator[bytes, None, None]:
        call, argument = self._begin(request, rpc)
        if self._route.handler.is_async:
            responses = _loop.iterate(call.stream_async(argument), Scope())
        else:
            responses = call.stream(argument)
        # gRPC closes this generator when the host gives up. A task that is cancelled between two
        # responses has failed its call already.
        with contextlib.suppress(asyncio.CancelledError), contextlib.closing(responses):
            for data in responses:
                _send_header(call, rpc)
                yield data
        if rpc.is_active():
            _end(call, rpc)

    def _begin(
        self, request: bytes | Iterator[bytes], rpc: grpc.ServicerContext
    ) -> tuple[Incoming, bytes | Inbox[bytes]]:
        intake.entered()
        scope = _CallScope(rpc)
        call = Incoming(self._endpoint, self._route, scope, rpc.invocation_metadata(), self._marks)
        return call, request if isinstance(request, bytes) else BlockingInbox(lambda: _next(request), scope)


def _next(requests: Iterator[bytes]) -> bytes | None:
    try:
        request = next(requests, None)
        if request is None:
            # grpcio can report the end of a cancelled stream before it reports the cancellation, so
            # a broken upload would pass for a whole one. Asking again puts the answer behind that
            # report.
            next(requests, None)
    except grpc.RpcError:
        return None
    return request


def _send_header(call: Incoming, rpc: grpc.ServicerContext) -> None:
    header = call.take_header()
    if header:
        with contextlib.suppress(grpc.RpcError):  # The host has cancelled the call.
            rpc.send_initial_metadata(header)


def _end(call: Incoming, rpc: grpc.ServicerContext) -> None:
    _send_header(call, rpc)
    if call.status is not None:
        _abort(rpc, call.status, call.trailer())
    if call.trailer():
        rpc.set_trailing_metadata(call.trailer())


def _abort(rpc: grpc.ServicerContext, status: Status, trailer: Metadata) -> NoReturn:
    rpc.set_trailing_metadata([*trailer, (DETAILS_KEY, status.serialize())] if status.details else trailer)
    rpc.abort(_CODES[status.code], status.message)


class _CallScope(Scope):
    """The life of a call from the host. gRPC reports its end only if something waits for that."""

    __slots__ = ("_rpc",)

    def __init__(self, rpc: grpc.ServicerContext) -> None:
        now, left = time.monotonic(), rpc.time_remaining()
        super().__init__(now + left if left < FOREVER else None)
        self._rpc: grpc.ServicerContext | None = rpc

    def cancel(self) -> None:
        super().cancel()
        # A task or a kept client may hold this scope, and a live call stalls gRPC at exit.
        self._rpc = None

    def cancelled(self) -> bool:
        rpc = self._rpc
        return self._cancelled or rpc is None or not rpc.is_active()

    def _subscribe(self) -> None:
        rpc = self._rpc
        if rpc is not None and not rpc.add_callback(self.cancel):
            self.cancel()

"""Runs the calls that the host makes."""

import contextlib
import inspect
import logging
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence

import grpc
from google.protobuf.message import Message

from goplugin._context import Context
from goplugin._endpoint import Endpoint
from goplugin._errors import Code, StatusError
from goplugin._handler import Handler
from goplugin._intake import intake
from goplugin._link import CONTROL
from goplugin._metadata import CALL_KEY, CHAIN_KEY, HANDLE_KEY, NESTED_KEY, marks_in
from goplugin._scope import CallScope, Handling
from goplugin._spec import Binding, Method
from goplugin._status import DETAILS_KEY, Status
from goplugin._table import Parcel
from goplugin._text import line

# This bounds the error for an unknown method.
_MAX_ECHOED_PATH = 512

_logger = logging.getLogger("goplugin")


class _Incoming:
    """One call from the host."""

    __slots__ = ("_admitted", "_endpoint", "_handling", "_marks", "_responses", "_rpc", "context", "scope")

    def __init__(self, endpoint: Endpoint, rpc: grpc.ServicerContext) -> None:
        metadata = rpc.invocation_metadata()
        self._endpoint = endpoint
        self._rpc = rpc
        self._marks = marks_in(metadata)
        self._handling = Handling(self._marks.get(CHAIN_KEY))
        self._admitted = False
        # This is how many responses the handler has given.
        self._responses = 0
        self.scope = CallScope(rpc, self._handling)
        self.context = Context(endpoint, self.scope, metadata)

    def admit(self, *, gated: bool) -> None:
        """Raises a StatusError if the handler must not run."""
        intake.entered()
        if gated:
            self._admitted = self._endpoint.gate.enter(nested=NESTED_KEY in self._marks)
            if not self._admitted:
                raise StatusError(Code.UNAVAILABLE, "the plugin is stopping")
        if CALL_KEY in self._marks:
            self._endpoint.ledger.enter(self._marks[CALL_KEY], self.scope)

    def serialize(self, response: Message) -> bytes:
        """Returns the bytes of a response. If it cannot be sent, its handles are closed."""
        given = self._give(response)
        try:
            data, limit = response.SerializeToString(), self._endpoint.transport.max_message
            if len(data) > limit:
                message = f"the response is larger than max ({len(data)} vs. {limit})"
                raise StatusError(Code.RESOURCE_EXHAUSTED, message)
            self._send_header()
            self.scope.raise_if_cancelled()
        except BaseException:
            self._endpoint.shared.take_back(given)
            raise
        return data

    def drop_rest(self, responses: Iterable[object]) -> None:
        """Ends a stream. A list has been made in full, so the responses it has left are lost."""
        if inspect.isgenerator(responses):
            responses.close()
        elif isinstance(responses, Sequence):
            for response in list(responses)[self._responses :]:
                if isinstance(response, Message):
                    self._endpoint.shared.take_back(self._give(response))

    def fail(self, error: BaseException, path: str) -> tuple[grpc.StatusCode, str]:
        """Returns the code and the message for an exception, and adds the rest to the trailer."""
        status = self._endpoint.errors.encode(error)
        foreign = self._endpoint.link.hello is None
        if status.panic is not None and (foreign or not self._rpc.is_active()):
            # The traceback is in a detail, which this caller will not read.
            summary = (self._endpoint.name, path, line(status.panic.value))
            _logger.error("%s: %s panicked: %s", *summary, extra={"stack": status.panic.stack})
        status = status.fit(self._endpoint.link.max_header())
        if status.details:
            self.context._trailer.append((DETAILS_KEY, status.serialize()))
        return status.grpc_code, status.message

    def finish(self) -> None:
        """Ends what lasts as long as the handler: its nesting, its loans and its place."""
        try:
            self._endpoint.shared.end_loans(self._handling)
            self.scope.end()
            self._send_header()
            if self.context._trailer:
                self._rpc.set_trailing_metadata(self.context._trailer)
        finally:
            if CALL_KEY in self._marks:
                self._endpoint.ledger.leave(self._marks[CALL_KEY])
            if self._admitted:
                self._endpoint.gate.leave()

    def _give(self, response: Message) -> set[int]:
        parcel = Parcel(self._marks.get(CALL_KEY), self._responses)
        self._responses += 1
        return self._endpoint.shared.give(response, parcel)

    def _send_header(self) -> None:
        header, self.context._header = self.context._header, None
        if header:
            with contextlib.suppress(grpc.RpcError):  # The host has cancelled the call.
                self._rpc.send_initial_metadata(header)


class Route:
    """Serves one method.

    An ungated method is the protocol's own, and works while the plugin drains.
    """

    def __init__(self, endpoint: Endpoint, path: str, method: Method, impl: object, *, gated: bool = True) -> None:
        self._endpoint = endpoint
        self._path = path
        self._method = method
        self._handler = Handler(path, method, impl)
        self._gated = gated

    def handler(self) -> grpc.RpcMethodHandler:
        parse = self._method.request.FromString
        match self._method.client_streams, self._method.server_streams:
            case False, False:
                return grpc.unary_unary_rpc_method_handler(self._respond, parse)
            case True, False:
                return grpc.stream_unary_rpc_method_handler(self._respond, parse)
            case False, True:
                return grpc.unary_stream_rpc_method_handler(self._stream, parse)
            case _:
                return grpc.stream_stream_rpc_method_handler(self._stream, parse)

    def _respond(self, request: Message | Iterator[Message], rpc: grpc.ServicerContext) -> bytes:
        call = _Incoming(self._endpoint, rpc)
        try:
            call.admit(gated=self._gated)
            return call.serialize(self._handler.respond(request, call.context, call.scope))
        except BaseException as error:  # gRPC would never answer a handler's SystemExit.
            failure = call.fail(error, self._path)
        finally:
            call.finish()
        rpc.abort(*failure)

    def _stream(self, request: Message | Iterator[Message], rpc: grpc.ServicerContext) -> Generator[bytes, None, None]:
        call = _Incoming(self._endpoint, rpc)
        try:
            call.admit(gated=self._gated)
            responses = self._handler.stream(request, call.context, call.scope)
            try:
                for response in responses:
                    yield call.serialize(self._handler.checked(response))
            finally:
                call.drop_rest(responses)
            return
        except BaseException as error:
            # gRPC closes this generator when the host gives up, and then takes no status.
            if isinstance(error, GeneratorExit) and not rpc.is_active():
                return
            failure = call.fail(error, self._path)
        finally:
            call.finish()
        if rpc.is_active():
            rpc.abort(*failure)


def routes(endpoint: Endpoint, bindings: Iterable[Binding]) -> dict[str, Route]:
    """Returns the routes of some services, by path."""
    found = {}
    for binding in bindings:
        for method in binding.spec.methods:
            path = f"/{binding.spec.service}/{method.name}"
            found[path] = Route(endpoint, path, method, binding.impl)
    return found


class Dispatcher(grpc.GenericRpcHandler):
    """Finds the handler of each call.

    It runs on gRPC's one serving thread, so it must not block.
    """

    def __init__(self, endpoint: Endpoint, handlers: Mapping[str, grpc.RpcMethodHandler]) -> None:
        self._endpoint = endpoint
        self._handlers = handlers

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> grpc.RpcMethodHandler:
        path = handler_call_details.method
        handle = marks_in(handler_call_details.invocation_metadata).get(HANDLE_KEY)
        try:
            # A Go host also marks its reads, writes and closes with the handle.
            if handle is None or path.startswith(CONTROL):
                handler = self._handlers.get(path)
            else:
                handler = self._shared(handle, path)
            if handler is None:
                missing = f"{self._endpoint.name} was not built with {path[:_MAX_ECHOED_PATH]}"
                raise StatusError(Code.UNIMPLEMENTED, f"{missing}; upgrade it, or check its Capabilities first")
        except StatusError as error:
            return _rejection(self._endpoint.errors.encode(error))
        return handler

    def _shared(self, handle: str, path: str) -> grpc.RpcMethodHandler | None:
        binding = self._endpoint.shared.binding(int(handle) if handle.isdecimal() else 0)
        route = routes(self._endpoint, [binding]).get(path)
        return None if route is None else route.handler()


def _rejection(status: Status) -> grpc.RpcMethodHandler:
    def reject(_: object, rpc: grpc.ServicerContext) -> Iterator[bytes]:
        if status.details:
            rpc.set_trailing_metadata([(DETAILS_KEY, status.serialize())])
        rpc.abort(status.grpc_code, status.message)

    return grpc.stream_stream_rpc_method_handler(reject)

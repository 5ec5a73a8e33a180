"""Runs the calls that the host makes."""

import inspect
import logging
from collections.abc import Generator, Iterable, Iterator, Mapping

import grpc
from google.protobuf.message import Message

from goplugin._context import Context
from goplugin._endpoint import Endpoint
from goplugin._errors import Code, StatusError
from goplugin._handler import Handler
from goplugin._intake import intake
from goplugin._link import CONTROL
from goplugin._peer import HANDLE_KEY
from goplugin._scope import CallScope, marked
from goplugin._spec import Binding, Method
from goplugin._status import DETAILS_KEY, RefusedError, Status

# This bounds the error for an unknown method.
_MAX_ECHOED_PATH = 512

_logger = logging.getLogger("goplugin")


class Route:
    """Serves one method. An ungated method is the protocol's own, and works while the plugin drains."""

    def __init__(self, endpoint: Endpoint, path: str, method: Method, impl: object, *, gated: bool = True) -> None:
        self._endpoint = endpoint
        self._path = path
        self._method = method
        self._handler = Handler(path, method, impl)
        self._gate = endpoint.gate if gated else None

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
        context, admitted = Context(self._endpoint, CallScope(rpc), rpc), False
        try:
            admitted = self._admit(rpc)
            return self._serialize(self._handler.respond(request, context, context._scope), context)
        except BaseException as error:  # gRPC would never answer a call whose handler raised SystemExit.
            failure = self._fail(error, context, rpc)
        finally:
            self._finish(context, admitted)
        rpc.abort(*failure)

    def _stream(self, request: Message | Iterator[Message], rpc: grpc.ServicerContext) -> Generator[bytes, None, None]:
        context, admitted = Context(self._endpoint, CallScope(rpc), rpc), False
        try:
            admitted = self._admit(rpc)
            responses = self._handler.stream(request, context, context._scope)
            try:
                for response in responses:
                    yield self._serialize(self._handler.checked(response), context)
            finally:
                if inspect.isgenerator(responses):
                    responses.close()
            return
        except BaseException as error:
            if context.cancelled:
                # gRPC closes this generator when the host gives up, and then takes no status.
                if not isinstance(error, GeneratorExit):
                    self._fail(error, context, rpc)
                return
            failure = self._fail(error, context, rpc)
        finally:
            self._finish(context, admitted)
        rpc.abort(*failure)

    def _admit(self, rpc: grpc.ServicerContext) -> bool:
        """Reports whether the call has entered the gate, and so must leave it."""
        intake.entered()
        if self._gate is None:
            return False
        if self._gate.enter(nested=False):
            return True
        # Whether a call is nested matters only while draining, so no other call pays for looking.
        if marked(rpc.invocation_metadata(), "goplugin-nested") is None:
            raise RefusedError
        return self._gate.enter(nested=True)

    def _serialize(self, response: Message, context: Context) -> bytes:
        data, limit = response.SerializeToString(), self._endpoint.transport.max_message
        if len(data) > limit:
            context._close_handles(response)
            raise StatusError(Code.RESOURCE_EXHAUSTED, f"the response is larger than max ({len(data)} vs. {limit})")
        context._before_response(response)
        return data

    def _fail(self, error: BaseException, context: Context, rpc: grpc.ServicerContext) -> tuple[grpc.StatusCode, str]:
        status = self._endpoint.errors.encode(error)
        foreign = self._endpoint.link.hello is None
        if status.panic is not None and (foreign or not rpc.is_active()):
            # The traceback is in a detail, which this caller will not read.
            summary = (self._endpoint.name, self._path, status.panic.value)
            _logger.error("%s: %s panicked: %s", *summary, extra={"stack": status.panic.stack})
        if status.details:
            context._trailer.append((DETAILS_KEY, status.serialize()))
        return status.grpc_code, status.message

    def _finish(self, context: Context, admitted: bool) -> None:
        try:
            context._finish()
        finally:
            if admitted:
                self._endpoint.gate.leave()


def routes(endpoint: Endpoint, bindings: Iterable[Binding]) -> dict[str, Route]:
    """Returns the routes of some services, by path."""
    found = {}
    for binding in bindings:
        for method in binding.spec.methods:
            path = f"/{binding.spec.service}/{method.name}"
            found[path] = Route(endpoint, path, method, binding.impl)
    return found


class Dispatcher(grpc.GenericRpcHandler):
    """Finds the handler of each call. It runs on gRPC's one serving thread, so it must not block."""

    def __init__(self, endpoint: Endpoint, handlers: Mapping[str, grpc.RpcMethodHandler]) -> None:
        self._endpoint = endpoint
        self._handlers = handlers

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> grpc.RpcMethodHandler:
        path, handle = handler_call_details.method, marked(handler_call_details.invocation_metadata, HANDLE_KEY)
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

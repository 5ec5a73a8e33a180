"""Runs the calls that the host makes, whichever carrier has brought them."""

import contextlib
import inspect
import logging
from collections.abc import AsyncGenerator, Generator, Iterable, Mapping, Sequence

from google.protobuf.message import DecodeError, Message

from goplugin import _loop
from goplugin._contents import can_hold_handle
from goplugin._context import Context
from goplugin._endpoint import Endpoint
from goplugin._errors import DRAINED, Code, StatusError
from goplugin._handler import Handler, Inbox, Requests
from goplugin._intercept import Call, Chain, Interceptor
from goplugin._metadata import CALL_KEY, CHAIN_KEY, HANDLE_KEY, NESTED_KEY, Metadata, sendable
from goplugin._scope import Handling, Scope
from goplugin._spec import Binding, Method
from goplugin._status import Status
from goplugin._table import Parcel
from goplugin._text import line
from goplugin._threads import pool
from goplugin._transport import CONTROL

# This bounds the error for an unknown method.
_MAX_ECHOED_PATH = 512
_NO_CHAIN = contextlib.nullcontext()

_logger = logging.getLogger("goplugin")


class Route:
    """One method that the plugin serves.

    An ungated method is the protocol's own, and works while the plugin drains.
    """

    def __init__(
        self, path: str, method: Method, impl: object, interceptors: Sequence[Interceptor] = (), *, gated: bool = True
    ) -> None:
        self.path = path
        self.method = method
        self.handler = Handler(path, method, impl)
        self.interceptors = interceptors
        self.gated = gated
        self.gives_handles = can_hold_handle(method.response.DESCRIPTOR)


class Router:
    """Finds the route of each call. It does not block."""

    def __init__(
        self,
        endpoint: Endpoint,
        control: Mapping[str, Route],
        bindings: Iterable[Binding],
        interceptors: Sequence[Interceptor],
    ) -> None:
        self.endpoint = endpoint
        self._interceptors = interceptors
        self._routes = dict(control)
        for binding in bindings:
            for method in binding.spec.methods:
                path = f"/{binding.spec.service}/{method.name}"
                self._routes[path] = Route(path, method, binding.impl, interceptors)

    def serves(self, path: str) -> bool:
        return path in self._routes

    def find(self, path: str, marks: Mapping[str, str]) -> Route:
        """Raises a StatusError if the call has no route."""
        # A Go host also marks its reads, writes and closes with the handle.
        if HANDLE_KEY in marks and not path.startswith(CONTROL):
            route = self._shared(marks[HANDLE_KEY], path)
        else:
            route = self._routes.get(path)
        if route is None:
            missing = f"{self.endpoint.name} was not built with {path[:_MAX_ECHOED_PATH]}"
            raise StatusError(Code.UNIMPLEMENTED, f"{missing}; upgrade it, or check its Capabilities first")
        return route

    def _shared(self, handle: str, path: str) -> Route | None:
        binding = self.endpoint.shared.binding(int(handle) if handle.isdecimal() else 0)
        for method in binding.spec.methods:
            if path == f"/{binding.spec.service}/{method.name}":
                return Route(path, method, binding.impl, self._interceptors)
        return None


class Incoming:
    """One call from the host.

    Its carrier runs one of the four methods that give responses, and then sends the status and the
    trailer. Those methods raise nothing. The async ones are for a handler that is_async.
    """

    def __init__(
        self, endpoint: Endpoint, route: Route, scope: Scope, metadata: Metadata, marks: Mapping[str, str]
    ) -> None:
        self._endpoint = endpoint
        self._route = route
        self._scope = scope
        self._marks = marks
        self._handling = scope.handling = Handling(marks.get(CHAIN_KEY))
        self._context = context = Context(endpoint, scope, metadata)
        self._chain: Chain | None = None
        if route.interceptors:
            context._metadata = visible = list(context.metadata)
            self._chain = Chain(route.interceptors, Call(route.path, context, visible))
        # This is how many responses the handler has given, if they can hold handles.
        self._given = 0
        # These are the handles in responses that the carrier has not been given.
        self._unsent: Sequence[int] = ()
        # This is set if the call fails.
        self.status: Status | None = None

    def respond(self, request: bytes | Inbox[bytes]) -> bytes | None:
        """Returns the one response, unless the call has failed."""
        try:
            self._admit()
            # Even an empty with block would show in the time of a small call.
            if self._chain is None:
                data = self._respond(request)
            else:
                with self._chain:
                    data = self._respond(request)
            return self._hand_over(data)
        except BaseException as error:  # Even a handler's SystemExit only fails its call.
            self._fail(error)
            return None
        finally:
            self._finish()

    async def respond_async(self, request: bytes | Inbox[bytes]) -> bytes | None:
        handler = self._route.handler
        try:
            self._admit_late()
            with _loop.Cancelling(self._scope), self._chain or _NO_CHAIN:
                data = self._serialize(await handler.respond_async(self._argument(request), self._context, self._scope))
            return self._hand_over(data)
        except BaseException as error:
            self._fail(error)
            return None
        finally:
            self._finish()

    def stream(self, request: bytes | Inbox[bytes]) -> Generator[bytes, None, None]:
        """Yields the responses. The carrier closes the generator if the host gives up."""
        handler = self._route.handler
        try:
            self._admit()
            with self._chain or _NO_CHAIN:
                responses = handler.stream(self._argument(request), self._context, self._scope)
                try:
                    for response in responses:
                        yield self._hand_over(self._serialize(response))
                finally:
                    self._drop_rest(responses)
                self._raise_if_drained()
        except BaseException as error:
            self._fail(error)
        finally:
            self._finish()

    async def stream_async(self, request: bytes | Inbox[bytes]) -> AsyncGenerator[bytes, None]:
        handler = self._route.handler
        try:
            self._admit_late()
            with _loop.Cancelling(self._scope), self._chain or _NO_CHAIN:
                responses = handler.stream_async(self._argument(request), self._context, self._scope)
                async with contextlib.aclosing(responses):
                    async for response in responses:
                        yield self._hand_over(self._serialize(response))
                self._raise_if_drained()
        except BaseException as error:
            self._fail(error)
        finally:
            self._finish()

    def take_header(self) -> Metadata | None:
        """Returns the header the first time. It goes before any response, and before the status."""
        header, self._context._header = self._context._header, None
        return header and sendable(header)

    def trailer(self) -> Metadata:
        trailer = self._context._trailer
        return trailer and sendable(trailer)

    def _admit(self) -> None:
        """Raises a StatusError if the handler must not run."""
        if self._route.gated and not self._endpoint.gate.enter(self, NESTED_KEY in self._marks):
            raise StatusError(Code.UNAVAILABLE, "the plugin is stopping")
        if CALL_KEY in self._marks:
            self._endpoint.ledger.enter(self._marks[CALL_KEY], self._scope)

    def _admit_late(self) -> None:
        """A busy event loop would fall further behind if it started calls that have been given up."""
        self._admit()
        self._scope.raise_if_cancelled()

    def _respond(self, request: bytes | Inbox[bytes]) -> bytes:
        return self._serialize(self._route.handler.respond(self._argument(request), self._context, self._scope))

    def _argument(self, request: bytes | Inbox[bytes]) -> Message | Requests[bytes]:
        return self._parse(request) if isinstance(request, bytes) else Requests(request, self._parse)

    def _parse(self, data: bytes) -> Message:
        try:
            request = self._route.method.request.FromString(data)
        except DecodeError as error:
            raise StatusError(Code.INTERNAL, f"the request cannot be decoded: {error}") from None
        if self._chain is not None:
            self._chain.show_request(request)
        return request

    def _serialize(self, result: object) -> bytes:
        response = self._route.handler.checked(result)
        try:
            if self._chain is not None:
                self._chain.show_response(response)
        finally:
            if self._route.gives_handles:
                self._give(response)
        return self._endpoint.transport.serialize(response, "response")

    def _give(self, response: Message) -> None:
        if self._endpoint.shared:
            parcel = Parcel(self._marks.get(CALL_KEY), self._given)
            self._unsent = [*self._unsent, *self._endpoint.shared.give(response, parcel)]
        self._given += 1

    def _hand_over(self, data: bytes) -> bytes:
        """Returns a response that its carrier may send."""
        if self._scope.cancelled():
            raise self._scope.error()
        self._unsent = ()
        return data

    def _raise_if_drained(self) -> None:
        """A stream that has watched for the notice may have stopped short, and must not seem whole."""
        if self._context._heeds_notice and self._context.draining:
            message = "ended early, because the process is being replaced or stopped"
            raise StatusError(Code.UNAVAILABLE, message, sentinels=[DRAINED])

    def _drop_rest(self, responses: Iterable[object]) -> None:
        """Ends a stream. A list has been made in full, so the responses it has left are lost."""
        if inspect.isgenerator(responses):
            responses.close()
        elif self._route.gives_handles and isinstance(responses, Sequence):
            for response in list(responses)[self._given :]:
                if isinstance(response, Message):
                    self._give(response)

    def _fail(self, error: BaseException) -> None:
        endpoint, unheard = self._endpoint, self._scope.cancelled()
        status = endpoint.errors.encode(self._scope.error() if unheard and type(error) is GeneratorExit else error)
        if status.panic is not None and (unheard or endpoint.link.hello is None):
            # The traceback is in a detail, which this caller will not read.
            summary = (endpoint.name, self._route.path, line(status.panic.value))
            _logger.error("%s: %s panicked: %s", *summary, extra={"stack": status.panic.stack})
        self.status = status.fit(endpoint.link.max_header())

    def _finish(self) -> None:
        """Ends what lasts as long as the handler: its nesting, its loans and its place."""
        endpoint = self._endpoint
        try:
            if self._unsent:
                # Closing a value may block, which the event loop must not.
                pool.submit(endpoint.shared.take_back, self._unsent)
            if self.status is not None and self._route.gives_handles:
                endpoint.shared.close_unsent(self._handling)
            endpoint.shared.end_loans(self._handling)
            self._scope.cancel()
        finally:
            if CALL_KEY in self._marks:
                endpoint.ledger.leave(self._marks[CALL_KEY])
            endpoint.gate.leave(self)

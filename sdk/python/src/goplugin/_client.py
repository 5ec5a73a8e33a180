"""What generated clients are made of."""

import asyncio
import contextlib
import math
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from typing import TypedDict, TypeVar, cast

from google.protobuf.message import Message

from goplugin import _loop
from goplugin._context import Context
from goplugin._errors import Code, StatusError
from goplugin._intercept import Call, ClientChain
from goplugin._link import HostCall, Link, only, only_async
from goplugin._metadata import Metadata, checked_pair
from goplugin._peer import Peer
from goplugin._scope import FOREVER, Scope
from goplugin._spec import Method, Spec
from goplugin._transport import Replies

M = TypeVar("M", bound=Message)

AnyRequests = Iterable[Message] | AsyncIterable[Message]


class CallOptions(TypedDict, total=False):
    """The keyword arguments of a generated client's methods."""

    timeout: float | None
    """Seconds. The deadline of the call that is being served still applies."""
    metadata: Mapping[str, str | bytes] | Metadata
    """A value is bytes if its key ends in -bin, and text otherwise."""


class _Outgoing:
    """A call that is ready to be made."""

    def __init__(self, peer: Peer, call: HostCall, response: type[Message]) -> None:
        context = cast("Context", peer._context)
        interceptors = context._endpoint.client_interceptors
        self._connection = peer._link()
        self.delivery = self._connection.expect(response, call.scope)
        self._call = call
        self._marks = peer._metadata
        self._chain: ClientChain | None = None
        # A call to a service that the plugin shared itself is only a call of a method.
        if interceptors and isinstance(self._connection, Link):
            self._chain = ClientChain(interceptors, Call(call.path, context, list(call.metadata)))

    def intercepted(self) -> contextlib.AbstractContextManager[None]:
        return self._chain or contextlib.nullcontext()

    def start(self, response: type[M], *, server_streams: bool) -> Replies[M]:
        """Starts the call as the interceptors have left it."""
        path, requests, scope, timeout, metadata, _ = self._call
        chain = self._chain
        if chain is not None:
            metadata = [checked_pair(*pair) for pair in chain.call.metadata]
            if isinstance(requests, Message):
                chain.show_request(requests)
            else:
                requests = _shown(requests, chain)
        call = HostCall(path, requests, scope, timeout, (*metadata, *self._marks), self.delivery)
        return self._connection.start(call, response, server_streams=server_streams)

    def show(self, response: Message) -> None:
        if self._chain is not None:
            self._chain.show_response(response)


def _shown(requests: Iterable[Message], chain: ClientChain) -> Iterator[Message]:
    for request in requests:
        chain.show_request(request)
        yield request


class _Caller:
    def __init__(self, peer: Peer, spec: Spec) -> None:
        if not isinstance(peer, Peer):
            raise TypeError(f"a client needs context.host or an opened service, not {type(peer).__name__}")
        peer._check_serves(spec)
        self._peer = peer
        self._service = spec.service
        self._methods = {method.name: method for method in spec.methods}

    def _prepare(
        self, name: str, requests: Message | Iterable[Message], options: CallOptions, scope: Scope
    ) -> _Outgoing:
        method = self._methods[name]
        unknown = options.keys() - CallOptions.__optional_keys__
        if unknown:
            raise TypeError(f"{method.attribute}() got an unexpected keyword argument {min(unknown)!r}")
        timeout = _timeout(method, options.get("timeout"), scope)
        given = options.get("metadata", ())
        pairs = [checked_pair(*pair) for pair in (given.items() if isinstance(given, Mapping) else given)]
        if not method.client_streams:
            requests = _checked(method, requests)
        elif isinstance(requests, Message):
            raise TypeError(f"{method.attribute}() takes an iterable of requests, not one request")
        else:
            requests = (_checked(method, request) for request in requests)
        call = HostCall(f"/{self._service}/{name}", requests, scope, timeout, pairs)
        return _Outgoing(self._peer, call, method.response)


class Client(_Caller):
    """Makes a generated client's calls. Each inherits its handler's deadline and cancellation."""

    def unary(self, name: str, request: Message, response: type[M], options: CallOptions) -> M:
        """Calls a unary method."""
        return _unary(self._prepare(name, request, options, self._peer._scope()), response)

    def server_stream(self, name: str, request: Message, response: type[M], options: CallOptions) -> Iterator[M]:
        """Calls a method that streams its responses. The call starts with the iteration."""
        return _stream(self._prepare(name, request, options, self._peer._scope()), response)

    def client_stream(self, name: str, requests: Iterable[Message], response: type[M], options: CallOptions) -> M:
        """Calls a method that takes a stream. Another thread iterates over the requests."""
        return _unary(self._prepare(name, requests, options, self._peer._scope()), response)

    def bidi_stream(
        self, name: str, requests: Iterable[Message], response: type[M], options: CallOptions
    ) -> Iterator[M]:
        """Calls a method that streams both ways."""
        return _stream(self._prepare(name, requests, options, self._peer._scope()), response)


def _unary(outgoing: _Outgoing, response: type[M]) -> M:
    with outgoing.delivery.under_way():
        with outgoing.intercepted():
            message = only(outgoing.start(response, server_streams=False))
            outgoing.show(message)
        outgoing.delivery.count(last=True)
        return message


def _stream(outgoing: _Outgoing, response: type[M]) -> Iterator[M]:
    with outgoing.delivery.under_way(), outgoing.intercepted():
        with contextlib.closing(outgoing.start(response, server_streams=True)) as replies:
            while (message := replies.receive()) is not None:
                outgoing.show(message)
                outgoing.delivery.count()
                yield message
        outgoing.delivery.complete()


class AsyncClient(_Caller):
    """Client, for async code. Cancelling the task cancels the call."""

    async def unary(self, name: str, request: Message, response: type[M], options: CallOptions) -> M:
        """Calls a unary method."""
        return await self._unary(name, request, response, options)

    def server_stream(self, name: str, request: Message, response: type[M], options: CallOptions) -> AsyncIterator[M]:
        """Calls a method that streams its responses. The call starts with the iteration."""
        return _Responses(self._stream(name, request, response, options))

    async def client_stream(self, name: str, requests: AnyRequests, response: type[M], options: CallOptions) -> M:
        """Calls a method that takes a stream."""
        return await self._unary(name, requests, response, options)

    def bidi_stream(
        self, name: str, requests: AnyRequests, response: type[M], options: CallOptions
    ) -> AsyncIterator[M]:
        """Calls a method that streams both ways."""
        return _Responses(self._stream(name, requests, response, options))

    async def _unary(self, name: str, requests: Message | AnyRequests, response: type[M], options: CallOptions) -> M:
        with self._peer._scope().child() as scope:
            outgoing = self._prepare(name, _blocking(requests, scope), options, scope)
            with outgoing.delivery.under_way():
                with outgoing.intercepted():
                    message = await only_async(outgoing.start(response, server_streams=False))
                    outgoing.show(message)
                outgoing.delivery.count(last=True)
                return message

    async def _stream(
        self, name: str, requests: Message | AnyRequests, response: type[M], options: CallOptions
    ) -> AsyncGenerator[M, None]:
        with self._peer._scope().child() as scope:
            outgoing = self._prepare(name, _blocking(requests, scope), options, scope)
            with outgoing.delivery.under_way(), outgoing.intercepted():
                with contextlib.closing(outgoing.start(response, server_streams=True)) as replies:
                    while (message := await replies.receive_async()) is not None:
                        outgoing.show(message)
                        outgoing.delivery.count()
                        yield message
                outgoing.delivery.complete()


class _Responses(AsyncIterator[M]):
    """A stream that never passes for whole after a cancellation has cut it short.

    A bare async generator would, as when a timeout around one step is caught and the loop goes on.
    """

    def __init__(self, source: AsyncGenerator[M, None]) -> None:
        self._source = source
        self._cut_short = False

    async def __anext__(self) -> M:
        if self._cut_short:
            raise StatusError(Code.CANCELLED, "the call was cancelled with a task that waited for its next response")
        try:
            return await anext(self._source)
        except asyncio.CancelledError:
            self._cut_short = True
            raise

    async def aclose(self) -> None:
        await self._source.aclose()


def _timeout(method: Method, given: float | None, scope: Scope) -> float | None:
    """Returns a call's own timeout. The method's applies only if nothing else limits the call."""
    if given is None:
        return method.timeout if scope.remaining() is None else None
    if not isinstance(given, int | float) or math.isnan(given):
        raise TypeError(f"timeout must be a number of seconds, not {given!r}")
    # gRPC would take a timeout beyond the range of its clock for one that has passed.
    return given if given < FOREVER else None


def _checked(method: Method, request: object) -> Message:
    if not isinstance(request, method.request):
        raise TypeError(f"{method.attribute}() takes {method.request.__name__}, not {type(request).__name__}")
    return request


def _blocking(requests: Message | AnyRequests, scope: Scope) -> Message | Iterable[Message]:
    if isinstance(requests, AsyncIterable):
        return _loop.iterate(requests, scope, asyncio.get_running_loop())
    return requests

"""What generated clients are made of."""

import asyncio
import contextlib
import math
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from typing import NamedTuple, TypedDict, TypeVar

from google.protobuf.message import Message

from goplugin import _loop
from goplugin._delivery import Delivery
from goplugin._errors import Code, StatusError
from goplugin._link import Call
from goplugin._metadata import Metadata, checked_pair
from goplugin._peer import Connection, Peer
from goplugin._scope import FOREVER, Scope
from goplugin._spec import Method, Spec

M = TypeVar("M", bound=Message)

AnyRequests = Iterable[Message] | AsyncIterable[Message]


class CallOptions(TypedDict, total=False):
    """The keyword arguments of a generated client's methods."""

    timeout: float | None
    """Seconds. The deadline of the call that is being served still applies."""
    metadata: Mapping[str, str | bytes] | Metadata
    """A value is bytes if its key ends in -bin, and text otherwise."""


class _Outgoing(NamedTuple):
    """A call that is ready to be made."""

    connection: Connection
    call: Call
    delivery: Delivery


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
        connection = self._peer._link()
        delivery = connection.expect(method.response, scope)
        call = Call(f"/{self._service}/{name}", requests, scope, timeout, (*pairs, *self._peer._metadata), delivery)
        return _Outgoing(connection, call, delivery)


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
    connection, call, delivery = outgoing
    with delivery.under_way():
        message = connection.unary(call, response)
        delivery.count(last=True)
        return message


def _stream(outgoing: _Outgoing, response: type[M]) -> Iterator[M]:
    connection, call, delivery = outgoing
    with delivery.under_way(), contextlib.closing(connection.stream(call, response)) as messages:
        for message in messages:
            delivery.count()
            yield message
        delivery.complete()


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
            connection, call, delivery = self._prepare(name, _blocking(requests, scope), options, scope)
            # The task can be cancelled after the thread has the response, so the count is kept
            # here.
            with delivery.under_way():
                message = await _loop.offload(lambda: connection.unary(call, response), scope)
                delivery.count(last=True)
                return message

    async def _stream(
        self, name: str, requests: Message | AnyRequests, response: type[M], options: CallOptions
    ) -> AsyncGenerator[M, None]:
        with self._peer._scope().child() as scope:
            connection, call, delivery = self._prepare(name, _blocking(requests, scope), options, scope)
            messages = connection.stream(call, response)
            with delivery.under_way():
                while True:
                    message = await _loop.offload(lambda: next(messages, None), scope)
                    if message is None:
                        break
                    delivery.count()
                    yield message
                delivery.complete()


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

"""What generated clients are made of."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from typing import TypedDict, TypeVar

from google.protobuf.message import Message

from goplugin import _loop
from goplugin._link import Call, Metadata
from goplugin._peer import Peer
from goplugin._scope import Scope
from goplugin._spec import Method, Spec

M = TypeVar("M", bound=Message)

AnyRequests = Iterable[Message] | AsyncIterable[Message]


class CallOptions(TypedDict, total=False):
    """The keyword arguments of a generated client's methods."""

    timeout: float | None
    """Seconds. The deadline of the call that is being served still applies."""
    metadata: Mapping[str, str | bytes] | Metadata
    """A value is bytes if its key ends in -bin, and text otherwise."""


class _Caller:
    def __init__(self, peer: Peer, spec: Spec) -> None:
        if not isinstance(peer, Peer):
            raise TypeError(f"a client needs context.host or an opened service, not {type(peer).__name__}")
        peer._check_serves(spec)
        self._peer = peer
        self._service = spec.service
        self._methods = {method.name: method for method in spec.methods}

    def _call(self, name: str, requests: Message | Iterable[Message], options: CallOptions, scope: Scope) -> Call:
        method = self._methods[name]
        if unknown := options.keys() - CallOptions.__optional_keys__:
            raise TypeError(f"{method.attribute}() got an unexpected keyword argument {min(unknown)!r}")
        timeout = options.get("timeout")
        if timeout is None and scope.remaining() is None:
            timeout = method.timeout
        given = options.get("metadata", ())
        pairs = [checked_pair(*pair) for pair in (given.items() if isinstance(given, Mapping) else given)]
        if not method.client_streams:
            requests = _checked(method, requests)
        elif isinstance(requests, Message):
            raise TypeError(f"{method.attribute}() takes an iterable of requests, not one request")
        else:
            requests = (_checked(method, request) for request in requests)
        return Call(f"/{self._service}/{name}", requests, scope, timeout, (*pairs, *self._peer._metadata))


class Client(_Caller):
    """Makes the calls of a generated client. A call inherits the deadline and cancellation of its handler."""

    def unary(self, name: str, request: Message, response: type[M], options: CallOptions) -> M:
        """Calls a unary method."""
        return self._peer._link().unary(self._call(name, request, options, self._peer._scope()), response)

    def server_stream(self, name: str, request: Message, response: type[M], options: CallOptions) -> Iterator[M]:
        """Calls a method that streams its responses. The call starts with the iteration."""
        return self._peer._link().stream(self._call(name, request, options, self._peer._scope()), response)

    def client_stream(self, name: str, requests: Iterable[Message], response: type[M], options: CallOptions) -> M:
        """Calls a method that takes a stream. Another thread iterates over the requests."""
        return self._peer._link().unary(self._call(name, requests, options, self._peer._scope()), response)

    def bidi_stream(
        self, name: str, requests: Iterable[Message], response: type[M], options: CallOptions
    ) -> Iterator[M]:
        """Calls a method that streams both ways."""
        return self._peer._link().stream(self._call(name, requests, options, self._peer._scope()), response)


class AsyncClient(_Caller):
    """Client, for async code. Cancelling the task cancels the call."""

    async def unary(self, name: str, request: Message, response: type[M], options: CallOptions) -> M:
        """Calls a unary method."""
        return await self._unary(name, request, response, options)

    def server_stream(self, name: str, request: Message, response: type[M], options: CallOptions) -> AsyncIterator[M]:
        """Calls a method that streams its responses. The call starts with the iteration."""
        return self._stream(name, request, response, options)

    async def client_stream(self, name: str, requests: AnyRequests, response: type[M], options: CallOptions) -> M:
        """Calls a method that takes a stream."""
        return await self._unary(name, requests, response, options)

    def bidi_stream(
        self, name: str, requests: AnyRequests, response: type[M], options: CallOptions
    ) -> AsyncIterator[M]:
        """Calls a method that streams both ways."""
        return self._stream(name, requests, response, options)

    async def _unary(self, name: str, requests: Message | AnyRequests, response: type[M], options: CallOptions) -> M:
        with self._peer._scope().child() as scope:
            call = self._call(name, _blocking(requests, scope), options, scope)
            return await _loop.offload(lambda: self._peer._link().unary(call, response), scope)

    async def _stream(
        self, name: str, requests: Message | AnyRequests, response: type[M], options: CallOptions
    ) -> AsyncIterator[M]:
        with self._peer._scope().child() as scope:
            call = self._call(name, _blocking(requests, scope), options, scope)
            responses = self._peer._link().stream(call, response)
            while (message := await _loop.offload(lambda: next(responses, None), scope)) is not None:
                yield message


def checked_pair(key: str, value: str | bytes) -> tuple[str, str | bytes]:
    """Returns a pair that gRPC can send. It would otherwise fail later, or drop the call, with no word of the key."""
    key = key.lower()
    if not key or key.strip("abcdefghijklmnopqrstuvwxyz0123456789-_."):
        raise ValueError(f"the metadata key {key!r} may have only letters, digits, '-', '_' and '.'")
    if key.endswith("-bin"):
        return key, value.encode() if isinstance(value, str) else bytes(value)
    if not (isinstance(value, str) and value.isascii() and value.isprintable()):
        raise ValueError(f"the metadata {key!r} must be a str of printable ASCII, or have a key that ends in -bin")
    return key, value


def _checked(method: Method, request: object) -> Message:
    if not isinstance(request, method.request):
        raise TypeError(f"{method.attribute}() takes {method.request.__name__}, not {type(request).__name__}")
    return request


def _blocking(requests: Message | AnyRequests, scope: Scope) -> Message | Iterable[Message]:
    if isinstance(requests, AsyncIterable):
        return _loop.iterate(requests, scope, asyncio.get_running_loop())
    return requests

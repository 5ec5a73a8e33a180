"""Calls one method of an implementation, whether the method is plain or async."""

from collections.abc import AsyncIterable, Iterable, Iterator
from typing import Self

import grpc
from google.protobuf.message import Message

from goplugin import _loop
from goplugin._scope import Scope, current
from goplugin._spec import Method


class Requests:
    """A stream of requests, which a plain or an async handler can iterate over."""

    def __init__(self, source: Iterator[Message], scope: Scope) -> None:
        self._source = source
        self._scope = scope
        self._async_source: _loop.Source[Message | None] = _loop.Source()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Message:
        try:
            request = next(self._source, None)
            if request is None:
                # grpcio can report the end of a cancelled stream before it reports the
                # cancellation, so a broken upload would pass for a whole one. Asking again puts the
                # answer behind that report.
                next(self._source, None)
        except grpc.RpcError:
            request = None
        if request is not None:
            return request
        if self._scope.cancelled():
            self._scope.cancel()
            raise self._scope.error()
        raise StopIteration

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        request = await self._async_source.take(lambda: next(self, None), self._scope)
        if request is None:
            raise StopAsyncIteration
        return request


class Handler:
    """One method of an implementation."""

    def __init__(self, path: str, method: Method, impl: object) -> None:
        self._path = path
        self._method = method
        self._impl = impl

    def respond(self, request: Message | Iterator[Message], context: object, scope: Scope) -> Message:
        """Runs a method that has one response."""
        response = self._call(request, context, scope)
        return self.checked(response if isinstance(response, Message) else _loop.resolve(response, scope))

    def stream(self, request: Message | Iterator[Message], context: object, scope: Scope) -> Iterable[object]:
        """Runs a method that streams its responses. The caller passes each of them to checked."""
        result = _loop.resolve(self._call(request, context, scope), scope)
        if isinstance(result, AsyncIterable):
            return _loop.iterate(result, scope)
        if isinstance(result, Iterable):
            return result
        raise TypeError(f"{self._name()} must yield its responses, and returned {type(result).__name__}")

    def checked(self, response: object) -> Message:
        """Returns a response of the method's type, and raises TypeError for anything else."""
        if not isinstance(response, self._method.response):
            raise TypeError(f"{self._name()} must give {self._method.response.__name__}, not {type(response).__name__}")
        return response

    def _call(self, request: Message | Iterator[Message], context: object, scope: Scope) -> object:
        current.set(scope)
        function = getattr(self._impl, self._method.attribute, None)
        if function is None:
            raise NotImplementedError(f"{self._path} is not implemented")
        return function(request if isinstance(request, Message) else Requests(request, scope), context)

    def _name(self) -> str:
        return f"{type(self._impl).__name__}.{self._method.attribute}"

"""Calls one method of an implementation, whether the method is plain or async."""

import inspect
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterable
from typing import Generic, Protocol, Self, TypeVar, cast

from google.protobuf.message import Message

from goplugin import _loop
from goplugin._scope import Scope, current
from goplugin._spec import Method

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Inbox(Protocol[T_co]):
    """A stream of requests, as its carrier has it.

    Each method returns None at the end, and raises a StatusError if the stream was cut short.
    """

    def receive(self) -> T_co | None: ...

    async def receive_async(self) -> T_co | None: ...


class BlockingInbox(Generic[T]):
    """The inbox of a carrier that can only block. An async handler reads it through a thread."""

    def __init__(self, take: Callable[[], T | None], scope: Scope) -> None:
        self._take = take
        self._scope = scope
        self._source: _loop.Source[T | None] = _loop.Source()

    def receive(self) -> T | None:
        request = self._take()
        if request is None and self._scope.cancelled():
            self._scope.cancel()
            raise self._scope.error()
        return request

    async def receive_async(self) -> T | None:
        return await self._source.take(self.receive, self._scope)


class Requests(Generic[T]):
    """A stream of requests, which a plain or an async handler can iterate over."""

    def __init__(self, inbox: Inbox[T], parse: Callable[[T], Message]) -> None:
        self._inbox = inbox
        self._parse = parse

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Message:
        request = self._inbox.receive()
        if request is None:
            raise StopIteration
        return self._parse(request)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        request = await self._inbox.receive_async()
        if request is None:
            raise StopAsyncIteration
        return self._parse(request)


class Handler:
    """One method of an implementation. The caller passes each of its responses to checked."""

    def __init__(self, path: str, method: Method, impl: object) -> None:
        self._path = path
        self._method = method
        self._impl = impl
        # Calling such a method runs none of its code, so the whole call can be left to the event
        # loop. Any other method starts on a thread, and may still return something async.
        test = inspect.isasyncgenfunction if method.server_streams else inspect.iscoroutinefunction
        self.is_async = test(getattr(impl, method.attribute, None))

    def respond(self, request: object, context: object, scope: Scope) -> object:
        """Runs a method that has one response."""
        response = self._call(request, context, scope)
        return response if isinstance(response, Message) else _loop.resolve(response, scope)

    def respond_async(self, request: object, context: object, scope: Scope) -> Awaitable[object]:
        return cast("Awaitable[object]", self._call(request, context, scope))

    def stream(self, request: object, context: object, scope: Scope) -> Iterable[object]:
        """Runs a method that streams its responses."""
        result = _loop.resolve(self._call(request, context, scope), scope)
        if isinstance(result, AsyncIterable):
            return _loop.iterate(result, scope)
        if isinstance(result, Iterable):
            return result
        raise TypeError(f"{self._name()} must yield its responses, and returned {type(result).__name__}")

    def stream_async(self, request: object, context: object, scope: Scope) -> AsyncGenerator[object, None]:
        return cast("AsyncGenerator[object, None]", self._call(request, context, scope))

    def checked(self, response: object) -> Message:
        """Returns a response of the method's type, and raises TypeError for anything else."""
        if not isinstance(response, self._method.response):
            raise TypeError(f"{self._name()} must give {self._method.response.__name__}, not {type(response).__name__}")
        return response

    def _call(self, request: object, context: object, scope: Scope) -> object:
        current.set(scope)
        function = getattr(self._impl, self._method.attribute, None)
        if function is None:
            raise NotImplementedError(f"{self._path} is not implemented")
        return function(request, context)

    def _name(self) -> str:
        return f"{type(self._impl).__name__}.{self._method.attribute}"

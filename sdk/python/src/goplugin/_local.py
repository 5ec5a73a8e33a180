"""Calls to a service that the plugin shared itself, and whose handle has come back to it."""

import asyncio
import contextlib
import contextvars
import inspect
import time
from collections.abc import Callable, Generator, Iterator
from typing import TypeVar, cast

from google.protobuf.message import Message

from goplugin._alarms import alarms
from goplugin._delivery import Delivery
from goplugin._handler import BlockingInbox, Handler, Requests
from goplugin._link import HostCall
from goplugin._loop import BlockingReplies
from goplugin._metadata import Metadata
from goplugin._scope import Scope
from goplugin._spec import Binding
from goplugin._transport import Replies

M = TypeVar("M", bound=Message)

_END = object()


class LocalConnection:
    """Runs the implementation's methods in this process, and passes their exceptions on untouched.

    What a method shares belongs to the caller's handler, as what any function shares does.
    """

    def __init__(self, binding: Binding, new_context: Callable[[Scope, Metadata], object]) -> None:
        self._binding = binding
        self._new_context = new_context

    def expect(self, response: type[Message], scope: Scope) -> Delivery:
        return Delivery(scope)

    def start(self, call: HostCall, response: type[M], *, server_streams: bool) -> Replies[M]:
        run = self._stream if server_streams else self._unary
        return BlockingReplies(run(call, response), call.scope)

    def _unary(self, call: HostCall, response: type[M]) -> Generator[M, None, None]:
        with self._running(call) as (handler, scope):
            context = self._new_context(scope, call.metadata)
            # The handler sets the current scope, which must not replace its caller's.
            reply = contextvars.copy_context().run(handler.respond, _requests(call, scope), context, scope)
        yield cast("M", handler.checked(reply))

    def _stream(self, call: HostCall, response: type[M]) -> Generator[M, None, None]:
        with self._running(call) as (handler, scope):
            context = self._new_context(scope, call.metadata)
            variables = contextvars.copy_context()
            replies = iter(variables.run(handler.stream, _requests(call, scope), context, scope))
            try:
                for reply in iter(lambda: variables.run(lambda: next(replies, _END)), _END):
                    scope.raise_if_cancelled()
                    yield cast("M", handler.checked(reply))
            finally:
                if inspect.isgenerator(replies):
                    variables.run(replies.close)

    @contextlib.contextmanager
    def _running(self, call: HostCall) -> Iterator[tuple[Handler, Scope]]:
        name = call.path.rpartition("/")[2]
        method = next(method for method in self._binding.spec.methods if method.name == name)
        with call.scope.child(call.timeout) as scope, contextlib.ExitStack() as cleanup:
            if call.timeout is not None:
                alarms.set(scope.cancel, time.monotonic() + call.timeout)
                cleanup.callback(alarms.clear, scope.cancel)
            scope.raise_if_cancelled()
            try:
                yield Handler(call.path, method, self._binding.impl), scope
            except asyncio.CancelledError:
                # The callee's task was cancelled, and the caller's need not be.
                scope.raise_if_cancelled()
                raise


def _requests(call: HostCall, scope: Scope) -> Message | Requests[Message]:
    if isinstance(call.requests, Message):
        return call.requests
    source = iter(call.requests)
    return Requests(BlockingInbox(lambda: next(source, None), scope), lambda request: request)

"""Calls to a service that the plugin shared itself, and whose handle has come back to it."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, TypeVar, cast

from google.protobuf.message import Message

from goplugin._handler import Handler
from goplugin._link import Call, Metadata
from goplugin._scope import Scope
from goplugin._spec import Binding

if TYPE_CHECKING:
    from goplugin._context import Context

M = TypeVar("M", bound=Message)

_END = object()


class LocalConnection:
    """Runs the implementation's methods in this process. Their exceptions reach the caller as they are."""

    def __init__(self, binding: Binding, new_context: Callable[[Scope, Metadata], Context]) -> None:
        self._binding = binding
        self._new_context = new_context

    def unary(self, call: Call, response: type[M]) -> M:
        with self._running(call) as (handler, context):
            # The handler sets the current scope, which must not replace its caller's.
            reply = contextvars.copy_context().run(handler.respond, _requests(call), context, context._scope)
            context._before_response(reply)
            return cast("M", reply)

    def stream(self, call: Call, response: type[M]) -> Generator[M, None, None]:
        with self._running(call) as (handler, context):
            variables = contextvars.copy_context()
            replies = variables.run(handler.stream, _requests(call), context, context._scope)
            try:
                while (reply := variables.run(lambda: next(replies, _END))) is not _END:
                    context.raise_if_cancelled()
                    context._before_response(handler.checked(reply))
                    yield cast("M", reply)
            finally:
                if inspect.isgenerator(replies):
                    variables.run(replies.close)

    @contextlib.contextmanager
    def _running(self, call: Call) -> Iterator[tuple[Handler, Context]]:
        name = call.path.rpartition("/")[2]
        method = next(method for method in self._binding.spec.methods if method.name == name)
        with call.scope.child(call.timeout) as scope, contextlib.ExitStack() as cleanup:
            if call.timeout is not None:
                timer = threading.Timer(call.timeout, scope.cancel)
                timer.daemon = True
                timer.start()
                cleanup.callback(timer.cancel)
            context = self._new_context(scope, call.metadata)
            cleanup.callback(context._finish)
            context.raise_if_cancelled()
            try:
                yield Handler(call.path, method, self._binding.impl), context
            except asyncio.CancelledError:
                context.raise_if_cancelled()  # The callee's task was cancelled, and the caller's need not be.
                raise


def _requests(call: Call) -> Message | Iterator[Message]:
    return call.requests if isinstance(call.requests, Message) else iter(call.requests)

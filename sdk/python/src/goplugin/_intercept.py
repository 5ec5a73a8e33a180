"""Interceptors, which go around the calls that a plugin serves or makes."""

import contextlib
import contextvars
import functools
import inspect
from collections.abc import Callable, Sequence
from types import TracebackType

from google.protobuf.message import Message

from goplugin._callbacks import check_callback
from goplugin._context import Context
from goplugin._errors import Code, StatusError

Listener = Callable[[Message], object]


class Call:
    """What an interceptor knows of a call, of any of the four kinds. The runtime makes it."""

    __slots__ = ("_on_request", "_on_response", "context", "metadata", "method")

    def __init__(self, method: str, context: Context, metadata: list[tuple[str, str | bytes]]) -> None:
        self.method = method
        """The method's path, such as "/greet.v1.Greeter/Greet"."""
        self.context = context
        """The handler's context, or the one from which the client was made."""
        self.metadata = metadata
        """The request's metadata. The handler, or the host, sees the changes made on entering."""
        self._on_request: list[Listener] = []
        self._on_response: list[Listener] = []

    def on_request(self, listener: Listener) -> None:
        """Shows each request to a plain function. An exception from the function fails the call."""
        self._on_request.append(_plain(listener))

    def on_response(self, listener: Listener) -> None:
        """Does the same for each response, which the innermost interceptor sees first."""
        self._on_response.insert(0, _plain(listener))


Interceptor = Callable[[Call], contextlib.AbstractContextManager[object]]
"""Returns a context manager, in whose block the whole of a call runs.

The same interceptor serves plain and async code, so it runs on the event loop for the latter. It
may raise an exception of its own, but a call that has failed stays failed.
"""


def check_interceptor(option: str, interceptor: Interceptor) -> None:
    """Raises TypeError for a function that could never work as an interceptor."""
    if inspect.isgeneratorfunction(interceptor):
        raise TypeError(f"{option} has a generator function: decorate it with @contextlib.contextmanager")
    inner = inspect.unwrap(interceptor)
    if inspect.iscoroutinefunction(inner) or inspect.isasyncgenfunction(inner):
        raise TypeError(f"{option} has an async function: use @contextlib.contextmanager, even for async handlers")
    check_callback(f"each of {option}", interceptor, "a Call")


def _plain(listener: Listener) -> Listener:
    if inspect.iscoroutinefunction(listener):
        raise TypeError("a listener must be a plain function, since nothing would await it")
    return listener


class Chain:
    """Runs a block inside some interceptors, of which the first is the outermost."""

    def __init__(self, interceptors: Sequence[Interceptor], call: Call) -> None:
        self.call = call
        self._interceptors = interceptors
        self._entered = contextlib.ExitStack()
        # This is what a listener has raised, which fails the call even if the handler catches it.
        self._objection: Exception | None = None

    def __enter__(self) -> None:
        with contextlib.ExitStack() as stack:
            for interceptor in self._interceptors:
                manager = interceptor(self.call)
                if not isinstance(manager, contextlib.AbstractContextManager):
                    raise TypeError(f"an interceptor must return a context manager, not {type(manager).__name__}")
                manager.__enter__()
                stack.push(functools.partial(_leave, manager))
            self._entered = stack.pop_all()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if kind is GeneratorExit:
            # The reader of a stream has left, so only the interceptors can be told.
            with contextlib.suppress(Exception), self._entered:
                raise StatusError(Code.CANCELLED, "the caller left the stream before its end")
        elif kind is None and self._objection is not None:
            with self._entered:
                raise self._objection
        else:
            self._entered.__exit__(kind, error, trace)

    def show_request(self, request: Message) -> None:
        self._show(self.call._on_request, request)

    def show_response(self, response: Message) -> None:
        self._show(self.call._on_response, response)

    def _show(self, listeners: Sequence[Listener], message: Message) -> None:
        try:
            for listener in listeners:
                listener(message)
        except Exception as error:
            self._objection = error
            raise


class ClientChain(Chain):
    """Keeps the interceptors' context variables from the caller, which runs between responses."""

    def __enter__(self) -> None:
        self._variables = contextvars.copy_context()
        self._variables.run(super().__enter__)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._variables.run(super().__exit__, kind, error, trace)

    def _show(self, listeners: Sequence[Listener], message: Message) -> None:
        # Requests and responses may be on two threads, and only one can be in a context.
        self._variables.copy().run(super()._show, listeners, message)


def _leave(
    manager: contextlib.AbstractContextManager[object],
    kind: type[BaseException] | None,
    error: BaseException | None,
    trace: TracebackType | None,
) -> None:
    """Drops the manager's wish to swallow an exception, since the call would have no response."""
    manager.__exit__(kind, error, trace)

"""Deadlines and cancellation, which pass from a call to the calls that its handler makes."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from goplugin._alarms import alarms
from goplugin._errors import Code, StatusError

# gRPC reports a call that has no deadline as having billions of seconds left.
FOREVER = 1e9


class Handling:
    """One run of a handler, which may go on after its call has been cancelled."""

    __slots__ = ("_chain", "_outer", "loans", "returned")

    def __init__(self, chain: str | None = None, outer: Handling | None = None) -> None:
        self._chain = chain
        # Detached work is nested as its handler is, and has loans of its own that never end.
        self._outer = outer
        # These are the ids of the handles that end with the handler. The table keeps both current.
        self.loans: set[int] = set()
        self.returned = False

    def chain(self) -> str | None:
        """Returns what tells the host that a call back is nested, until the handler returns."""
        if self._outer is not None:
            return self._outer.chain()
        return None if self.returned else self._chain


class Scope:
    """The life of a hook, of a call or of a part of a call. The deadline is by time.monotonic."""

    __slots__ = ("_cancelled", "_deadline", "_subscribed", "_watchers", "handling")

    def __init__(self, deadline: float | None = None, handling: Handling | None = None) -> None:
        self._deadline = deadline
        # This is the handler that the scope comes from. A hook has none.
        self.handling = handling
        self._cancelled = False
        self._subscribed = False
        self._watchers: dict[Watch, Callable[[], object]] = {}

    def remaining(self) -> float | None:
        return None if self._deadline is None else max(self._deadline - time.monotonic(), 0)

    def limit(self, timeout: float | None) -> float | None:
        """Returns the lesser of a timeout and the time that is left."""
        left = self.remaining()
        return timeout if left is None or (timeout is not None and timeout < left) else left

    def detached(self) -> Scope:
        """Returns a scope with no deadline, which does not end with this one."""
        return Scope(handling=Handling(outer=self.handling))

    def cancelled(self) -> bool:
        return self._cancelled

    def error(self) -> StatusError:
        """Returns the exception that says why a cancelled scope has ended."""
        if self.remaining() == 0:
            return StatusError(Code.DEADLINE_EXCEEDED, "the deadline has passed")
        return StatusError(Code.CANCELLED, "the call was cancelled or has ended; to go on, use context.detached()")

    def raise_if_cancelled(self) -> None:
        if self.cancelled():
            raise self.error()

    def cancel(self) -> None:
        self._cancelled = True
        if self._watchers:
            for watch in list(self._watchers):
                watch.notify()

    def watch(self, watcher: Callable[[], object]) -> Watch:
        """Calls watcher, which must not block, if the scope is cancelled before a with block ends."""
        return Watch(self, watcher)

    @contextlib.contextmanager
    def child(self, timeout: float | None = None) -> Iterator[Scope]:
        """Gives a scope that ends with this one, or with the block.

        A timeout brings its deadline forward.
        """
        left = self.limit(timeout)
        child = Scope(None if left is None else time.monotonic() + left, self.handling)
        with self.watch(child.cancel):
            try:
                yield child
            finally:
                child.cancel()

    def _subscribe(self) -> None:
        """Has the call's carrier report a cancellation, now that something waits for that."""


class TimedScope(Scope):
    """A scope that cancels itself at its deadline, and then calls on_expiry, which must not block."""

    __slots__ = ("_on_expiry",)
    _deadline: float

    def __init__(self, timeout: float, on_expiry: Callable[[], object] | None = None) -> None:
        super().__init__(time.monotonic() + timeout)
        self._on_expiry = on_expiry
        alarms.set(self._expire, self._deadline)

    def cancelled(self) -> bool:
        return self._cancelled or time.monotonic() >= self._deadline

    def cancel(self) -> None:
        alarms.clear(self._expire)
        super().cancel()

    def _expire(self) -> None:
        self.cancel()
        if self._on_expiry is not None:
            self._on_expiry()


class Watch:
    """A wait for the end of a scope.

    It takes no lock, since the garbage collector can cancel a scope at any point. A watch enters the
    scope's dict before it looks at the scope, and whoever takes it out again calls the watcher.
    """

    __slots__ = ("_scope", "_watcher")

    def __init__(self, scope: Scope, watcher: Callable[[], object]) -> None:
        self._scope = scope
        self._watcher = watcher

    def __enter__(self) -> None:
        scope = self._scope
        scope._watchers[self] = self._watcher
        if scope._cancelled:
            self.notify()
        elif not scope._subscribed:
            scope._subscribed = True
            scope._subscribe()

    def notify(self) -> None:
        watcher = self._scope._watchers.pop(self, None)
        if watcher is not None:
            watcher()

    def __exit__(self, *_: object) -> None:
        self._scope._watchers.pop(self, None)
        # A watcher's object usually holds the watch, and a cycle would wait for the collector.
        self._watcher = _nothing


def _nothing() -> None:
    pass


current: ContextVar[Scope] = ContextVar("goplugin.scope")
"""The scope of the handler or hook that this thread or task is running."""

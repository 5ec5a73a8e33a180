"""Deadlines and cancellation, which pass from a call to the calls that its handler makes."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar

import grpc

from goplugin._errors import Code, StatusError

# gRPC reports a call that has no deadline as having billions of seconds left.
FOREVER = 1e9

# One lock serves all scopes, so that a call which never uses its scope does not pay for a lock. It
# is reentrant because the garbage collector can close a stream, and so cancel a scope, at any
# point.
_lock = threading.RLock()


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
    """The life of a hook, or of a part of a call. The deadline is by time.monotonic."""

    __slots__ = ("_cancelled", "_deadline", "_watchers", "handling")

    def __init__(self, deadline: float | None = None, handling: Handling | None = None) -> None:
        self._deadline = deadline
        # This is the handler that the scope comes from. A hook has none.
        self.handling = handling
        self._cancelled = False
        self._watchers: dict[object, Callable[[], object]] = {}

    def remaining(self) -> float | None:
        return None if self._deadline is None else max(self._deadline - time.monotonic(), 0)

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
        with _lock:
            self._cancelled = True
            watchers, self._watchers = self._watchers, {}
        for watcher in watchers.values():
            watcher()

    @contextlib.contextmanager
    def watch(self, watcher: Callable[[], object]) -> Iterator[None]:
        """Calls watcher, which must not block, if the scope is cancelled before the block ends."""
        key = object()
        with _lock:
            cancelled = self._cancelled
            if not cancelled:
                self._watchers[key] = watcher
        if cancelled:
            watcher()
        try:
            yield
        finally:
            self._watchers.pop(key, None)

    @contextlib.contextmanager
    def child(self, timeout: float | None = None) -> Iterator[Scope]:
        """Gives a scope that ends with this one, or with the block.

        A timeout brings its deadline forward.
        """
        left = min((seconds for seconds in (timeout, self.remaining()) if seconds is not None), default=None)
        child = Scope(None if left is None else time.monotonic() + left, self.handling)
        with self.watch(child.cancel):
            try:
                yield child
            finally:
                child.cancel()


class CallScope(Scope):
    """The life of a call from the host.

    It asks gRPC only for what the handler turns out to need.
    """

    __slots__ = ("_rpc", "_subscribed")

    def __init__(self, rpc: grpc.ServicerContext, handling: Handling) -> None:
        super().__init__(handling=handling)
        self._rpc: grpc.ServicerContext | None = rpc
        self._subscribed = False

    def end(self) -> None:
        """Says that the handler has returned, and lets go of gRPC's call.

        A task or a kept client may hold this scope, and a live call stalls gRPC at exit.
        """
        self.cancel()
        self._rpc = None

    def remaining(self) -> float | None:
        rpc = self._rpc
        left = FOREVER if rpc is None else rpc.time_remaining()
        return left if left < FOREVER else None

    def cancelled(self) -> bool:
        rpc = self._rpc
        return self._cancelled or rpc is None or not rpc.is_active()

    @contextlib.contextmanager
    def watch(self, watcher: Callable[[], object]) -> Iterator[None]:
        rpc = self._rpc
        if not self._subscribed and rpc is not None:
            self._subscribed = True
            if not rpc.add_callback(self.cancel):
                self.cancel()
        with super().watch(watcher):
            yield


current: ContextVar[Scope] = ContextVar("goplugin.scope")
"""The scope of the handler or hook that this thread or task is running."""

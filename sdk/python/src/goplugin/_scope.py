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
_FOREVER = 1e9

# One lock serves all scopes, so that a call which never uses its scope does not pay for a lock.
# It is reentrant because the garbage collector can close a stream, and so cancel a scope, at any point.
_lock = threading.RLock()


class Scope:
    """The life of a hook, or of a part of a call. The deadline is by time.monotonic."""

    __slots__ = ("_cancelled", "_chain", "_deadline", "_watchers")

    def __init__(self, deadline: float | None = None, chain: str | None = None) -> None:
        self._deadline = deadline
        self._chain = chain
        self._cancelled = False
        self._watchers: dict[object, Callable[[], object]] = {}

    def remaining(self) -> float | None:
        return None if self._deadline is None else max(self._deadline - time.monotonic(), 0)

    def chain(self) -> str | None:
        """Returns the value that tells the host which of its calls a call back is nested in."""
        return self._chain

    def cancelled(self) -> bool:
        return self._cancelled

    def error(self) -> StatusError:
        """Returns the exception that says why a cancelled scope has ended."""
        if self.remaining() == 0:
            return StatusError(Code.DEADLINE_EXCEEDED, "the deadline has passed")
        return StatusError(Code.CANCELLED, "the call was cancelled or has ended; to go on, use context.detached()")

    def cancel(self) -> None:
        with _lock:
            self._cancelled = True
            watchers, self._watchers = self._watchers, {}
        for watcher in watchers.values():
            watcher()

    def end(self) -> None:
        """Says that the handler has returned."""
        self.cancel()

    @contextlib.contextmanager
    def watch(self, watcher: Callable[[], object]) -> Iterator[None]:
        """Calls watcher, which must not block, if the scope is cancelled before the block ends."""
        key = object()
        with _lock:
            if not (cancelled := self._cancelled):
                self._watchers[key] = watcher
        if cancelled:
            watcher()
        try:
            yield
        finally:
            self._watchers.pop(key, None)

    @contextlib.contextmanager
    def child(self, timeout: float | None = None) -> Iterator[Scope]:
        """Gives a scope that ends with this one, or with the block. A timeout brings its deadline forward."""
        left = min((seconds for seconds in (timeout, self.remaining()) if seconds is not None), default=None)
        child = Scope(None if left is None else time.monotonic() + left, self.chain())
        with self.watch(child.cancel):
            try:
                yield child
            finally:
                child.cancel()


class CallScope(Scope):
    """The life of a call from the host. It asks gRPC only for what the handler turns out to need."""

    __slots__ = ("_rpc", "_subscribed")

    def __init__(self, rpc: grpc.ServicerContext) -> None:
        super().__init__()
        self._rpc: grpc.ServicerContext | None = rpc
        self._subscribed = False

    def end(self) -> None:
        """Lets go of gRPC's call. A task or a kept client may hold this scope, and a live call stalls gRPC at exit."""
        self.cancel()
        self._rpc = None

    def remaining(self) -> float | None:
        left = _FOREVER if (rpc := self._rpc) is None else rpc.time_remaining()
        return left if left < _FOREVER else None

    def chain(self) -> str | None:
        return None if (rpc := self._rpc) is None else marked(rpc.invocation_metadata(), "goplugin-chain")

    def cancelled(self) -> bool:
        return self._cancelled or (rpc := self._rpc) is None or not rpc.is_active()

    @contextlib.contextmanager
    def watch(self, watcher: Callable[[], object]) -> Iterator[None]:
        if not self._subscribed and (rpc := self._rpc) is not None:
            self._subscribed = True
            if not rpc.add_callback(self.cancel):
                self.cancel()
        with super().watch(watcher):
            yield


current: ContextVar[Scope] = ContextVar("goplugin.scope")
"""The scope of the handler or hook that this thread or task is running."""


def marked(metadata: tuple[tuple[str, str | bytes], ...], key: str) -> str | None:
    """Returns the last value of one of the runtime's keys."""
    found = None
    for name, value in metadata:
        if name == key:
            found = str(value)
    return found

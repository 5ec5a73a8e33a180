"""The calls that the host has numbered, so that it can abandon them."""

import threading

from goplugin._scope import Scope

# This many abandoned calls are remembered, in case they have yet to arrive.
_MAX_REMEMBERED = 1024


class Ledger:
    def __init__(self) -> None:
        # It is reentrant because the garbage collector can end a stream's handler at any point.
        self._lock = threading.RLock()
        # Each call has its own scope, and a second that ends when its handler has returned.
        self._running: dict[str, tuple[Scope, Scope]] = {}
        # A dict keeps its order, so the first number is the oldest.
        self._abandoned: dict[str, None] = {}

    def enter(self, call: str, scope: Scope) -> None:
        """Notes that a call's handler is about to run. It raises for a call that was abandoned."""
        with self._lock:
            if call in self._abandoned:
                raise scope.error()
            self._running[call] = (scope, Scope())

    def leave(self, call: str) -> None:
        """Notes that a call's handler has returned."""
        with self._lock:
            running = self._running.pop(call, None)
        if running is not None:
            running[1].cancel()

    def abandon(self, call: str) -> Scope | None:
        """Cancels a call.

        If its handler is running, it returns a scope that ends with the handler.
        """
        with self._lock:
            self._abandoned[call] = None
            if len(self._abandoned) > _MAX_REMEMBERED:
                del self._abandoned[next(iter(self._abandoned))]
            running = self._running.get(call)
        if running is None:
            return None
        scope, handler = running
        scope.cancel()
        return handler

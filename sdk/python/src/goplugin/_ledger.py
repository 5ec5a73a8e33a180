"""The calls that the host has numbered, so that it can abandon them."""

import threading

from goplugin._scope import Scope

# This many abandoned calls are remembered, in case they have yet to arrive.
_MAX_REMEMBERED = 1024


class Ledger:
    """A call takes no lock. It and abandon each write their own dict before they read the other's."""

    def __init__(self) -> None:
        self._running: dict[str, Scope] = {}
        # A dict keeps its order, so the first number is the oldest.
        self._abandoned: dict[str, None] = {}
        self._abandoning = threading.Lock()
        # Each of these ends when the handler of an abandoned call has returned.
        self._awaited: dict[str, Scope] = {}

    def enter(self, call: str, scope: Scope) -> None:
        """Notes that a call's handler is about to run. It raises for a call that was abandoned."""
        self._running[call] = scope
        if call in self._abandoned:
            raise scope.error()

    def leave(self, call: str) -> None:
        """Notes that a call's handler has returned, or was refused."""
        self._running.pop(call, None)
        awaited = self._awaited.pop(call, None)
        if awaited is not None:
            awaited.cancel()

    def abandon(self, call: str) -> Scope:
        """Cancels a call, and returns a scope that ends once the call has no running handler."""
        with self._abandoning:
            self._abandoned[call] = None
            if len(self._abandoned) > _MAX_REMEMBERED:
                del self._abandoned[next(iter(self._abandoned))]
        awaited = self._awaited.setdefault(call, Scope())
        scope = self._running.get(call)
        if scope is not None:
            scope.cancel()
        elif self._awaited.pop(call, None):
            awaited.cancel()
        return awaited

"""Sees to it that the host closes the handles in responses that never reach the plugin's code."""

import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Iterator

from goplugin._scope import Scope

# Numbers start at random, low enough that they never overflow.
_numbers = itertools.count(1 + int.from_bytes(os.urandom(7)))


class Delivery:
    """Counts the responses of one call to the host that have reached the caller.

    Abandon tells the host the call's number and that count, and must not block. It is None for a
    call whose responses hold no handle of the host's, and such a call has no number.
    """

    def __init__(self, scope: Scope, abandon: Callable[[int, int], None] | None = None) -> None:
        self.number = None if abandon is None else next(_numbers)
        self._scope = scope
        # This becomes None when no response can be lost any more, or the host has been told.
        self._abandon = abandon
        self._abandoned = False
        self._received = 0
        # It is reentrant because the garbage collector can cancel a scope at any point.
        self._lock = threading.RLock()

    @contextlib.contextmanager
    def under_way(self) -> Iterator[None]:
        """Abandons the call if the block fails, or if the scope ends while a stream lies unread."""
        if self.number is None:
            yield
            return
        try:
            with self._scope.watch(self._give_up):
                yield
        finally:
            self._give_up()

    def count(self, *, last: bool = False) -> None:
        """Notes a response that the caller is about to get. It raises if the host has closed it."""
        with self._lock:
            if self._abandoned:
                raise self._scope.error()
            self._received += 1
            if last:
                self.complete()

    def complete(self) -> None:
        """Notes that the caller has seen all that the host has sent."""
        self._abandon = None

    def _give_up(self) -> None:
        with self._lock:
            abandon, self._abandon = self._abandon, None
            if abandon is None or self.number is None:
                return
            self._abandoned = True
        abandon(self.number, self._received)

"""The state that all of a plugin's calls share."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from goplugin._ledger import Ledger
from goplugin._link import Link
from goplugin._status import Errors
from goplugin._table import Table
from goplugin._transport import Transport


class Gate:
    """Counts the handlers that are running, and refuses new ones once the plugin is stopping."""

    def __init__(self) -> None:
        self._draining = False
        self._lock = threading.Lock()
        self._idle = threading.Condition(self._lock)
        self._running = 0

    def enter(self, *, nested: bool) -> bool:
        """Reports whether a handler may run.

        A nested call may even while draining, since another waits for it.
        """
        with self._lock:
            if self._draining and not nested:
                return False
            self._running += 1
            return True

    def leave(self) -> None:
        with self._lock:
            self._running -= 1
            if self._draining:
                self._idle.notify_all()

    def drain(self, timeout: float) -> bool:
        """Stops admitting handlers, and reports whether all have ended within the timeout."""
        with self._lock:
            self._draining = True
            return self._idle.wait_for(lambda: self._running == 0, timeout)


class Endpoint:
    """The plugin's end of its connection."""

    def __init__(
        self,
        name: str,
        transport: Transport,
        errors: Errors,
        client_interceptors: Sequence[Callable[..., AbstractContextManager[object]]] = (),
    ) -> None:
        self.name = name
        self.transport = transport
        self.errors = errors
        # Each takes a Call, whose module imports this one.
        self.client_interceptors = client_interceptors
        self.gate = Gate()
        self.ledger = Ledger()
        self.shared = Table()
        # This changes when a host says Hello.
        self.link = Link(None, transport, errors, self.shared)

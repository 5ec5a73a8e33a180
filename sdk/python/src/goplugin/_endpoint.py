"""The state that all of a plugin's calls share."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from goplugin._ledger import Ledger
from goplugin._link import Link
from goplugin._scope import Scope
from goplugin._status import Errors
from goplugin._table import Table
from goplugin._transport import Transport


class Gate:
    """Counts the handlers that are running, and refuses new ones once the plugin is stopping.

    A call takes no lock: it is counted before it looks at the gate, so drain cannot miss it.
    """

    def __init__(self) -> None:
        self._draining = False
        self._idle = threading.Condition()
        self._running: set[object] = set()

    def enter(self, call: object, nested: bool) -> bool:
        """Reports whether a handler may run. Either way, the call must leave again.

        A nested call may run even while the gate drains, since another waits for it.
        """
        self._running.add(call)
        return nested or not self._draining

    def leave(self, call: object) -> None:
        self._running.discard(call)
        if self._draining:
            with self._idle:
                self._idle.notify_all()

    def drain(self, timeout: float) -> bool:
        """Stops admitting handlers, and reports whether all have ended within the timeout."""
        with self._idle:
            self._draining = True
            return self._idle.wait_for(lambda: not self._running, timeout)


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
        # This is cancelled when handlers should finish.
        self.notice = Scope()
        self.ledger = Ledger()
        self.shared = Table()
        # This changes when a host says Hello.
        self.link = Link(None, transport, errors, self.shared)

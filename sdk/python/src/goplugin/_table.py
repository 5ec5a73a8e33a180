"""The life of what the plugin has shared with its host.

A handle is lent until a response carries it: it ends with its handler, and its value stays open.
A handle in a response is given: it lasts until the host closes it. If the host never can, because
the handler has failed, the response did not reach the host's code or the host has gone, the table
closes the value.
"""

import itertools
import logging
import os
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from typing import NamedTuple

from google.protobuf.message import Message

from goplugin._contents import handles_in
from goplugin._errors import Code, InvalidHandleError
from goplugin._scope import Handling, Scope, current
from goplugin._spec import Binding
from goplugin._threads import pool
from goplugin._values import Shared

_logger = logging.getLogger("goplugin")


class Parcel(NamedTuple):
    """Identifies a response: the number that the host gave its call, and its place from 0."""

    call: str | None
    place: int


class _Entry:
    __slots__ = ("given", "lender", "parcel", "sent", "shared")

    def __init__(self, shared: Shared, lender: Handling | None) -> None:
        self.shared = shared
        # The handle ends with this handler.
        self.lender = lender
        self.sent = False
        self.given = False
        # This is the only message that has carried the handle, until the host shows that it has it.
        self.parcel: Parcel | None = None


class Table:
    """The live handles, by id."""

    def __init__(self) -> None:
        self.owner = int.from_bytes(os.urandom(8)) or 1
        # It is reentrant because the garbage collector can end a stream's handler at any point.
        self._lock = threading.RLock()
        self._ids = itertools.count(1)
        self._entries: dict[int, _Entry] = {}
        # These are the places of the entries that have a parcel, by its call and then by their ids.
        self._unconfirmed: dict[str | None, dict[int, int]] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, shared: Shared, lender: Handling | None) -> int:
        with self._lock:
            number = next(self._ids)
            if lender is not None:
                # The loan is noted first, since end_loans takes the lock only if it sees any.
                lender.loans.add(number)
                if lender.returned:
                    lender.loans.discard(number)
                    raise RuntimeError("the handler of this context has returned; to share after that, pass keep=True")
            self._entries[number] = _Entry(shared, lender)
            return number

    def use(self, number: int) -> Shared:
        """Returns the value behind a handle, which the host has thereby shown that it holds."""
        with self._lock:
            entry = self._entries.get(number)
            if entry is None:
                raise InvalidHandleError(
                    "it was released or closed, or its call has ended (to outlast a call, share it with keep=True)"
                )
            self._confirm(number, entry)
            return entry.shared

    def binding(self, number: int) -> Binding:
        binding = self.use(number).binding
        if binding is None:
            raise InvalidHandleError("it is not a service", Code.INVALID_ARGUMENT)
        return binding

    def lend(self, request: Message) -> None:
        """Notes the handles in a request to the host."""
        numbers = self._numbers_in(request)
        with self._lock:
            for number, entry in self._live(numbers):
                entry.sent = True
                self._confirm(number, entry)

    def give(self, response: Message, parcel: Parcel) -> set[int]:
        """Lets the handles in a response outlast their handlers, and returns their ids."""
        numbers = self._numbers_in(response)
        with self._lock:
            for number, entry in self._live(numbers):
                self._end_loan(number, entry)
                if entry.sent:
                    self._confirm(number, entry)
                else:
                    entry.parcel = parcel
                    self._unconfirmed.setdefault(parcel.call, {})[number] = parcel.place
                entry.sent = entry.given = True
        return numbers

    def take_back(self, numbers: Iterable[int]) -> None:
        """Closes handles that a response did not bring to the host, unless it has them otherwise."""
        with self._lock:
            lost = [self.remove(number) for number, entry in self._live(numbers) if entry.parcel is not None]
        _close_unasked(shared for shared in lost if shared is not None)

    def abandon(self, call: str, received: int) -> None:
        """Closes the handles in a call's responses, but for the first ones that were received."""
        with self._lock:
            places = self._unconfirmed.get(call, {}).copy()
        self.take_back(number for number, place in places.items() if place >= received)

    def close_unsent(self, lender: Handling) -> None:
        """Ends the handles that a failed handler had yet to send, and starts to close them."""
        with self._lock:
            unsent = [self.remove(number) for number, entry in self._live(list(lender.loans)) if not entry.sent]
        if unsent:
            pool.submit(_close_unasked, filter(None, unsent))

    def end_loans(self, lender: Handling) -> None:
        """Says that a handler has returned."""
        lender.returned = True
        if not lender.loans:
            return
        with self._lock:
            # A value that nothing else refers to may run code as it goes, so that waits for the
            # lock.
            ended = [self.remove(number) for number in list(lender.loans)]
        ended.clear()

    def remove(self, number: int) -> Shared | None:
        """Ends a handle, and leaves its value open."""
        with self._lock:
            entry = self._entries.pop(number, None)
            if entry is None:
                return None
            self._end_loan(number, entry)
            self._confirm(number, entry)
            return entry.shared

    def end_all(self) -> Future[None]:
        """Ends every handle when the host has gone, and starts to close what the host was given."""
        with self._lock:
            entries = self._entries.copy()
            for number in entries:
                self.remove(number)
        given = [entry.shared for entry in entries.values() if entry.given]
        idle: list[Shared] = []
        for shared in given:
            if shared.is_busy():
                # Closing a file waits for a read that is under way, which may never end.
                pool.submit(_close_unasked, [shared])
            else:
                idle.append(shared)
        return pool.submit(_close_unasked, idle)

    def _numbers_in(self, message: Message) -> set[int]:
        return set(handles_in(message, self.owner)) if self._entries else set()

    def _live(self, numbers: Iterable[int]) -> list[tuple[int, _Entry]]:
        return [(number, self._entries[number]) for number in numbers if number in self._entries]

    def _end_loan(self, number: int, entry: _Entry) -> None:
        if entry.lender is not None:
            entry.lender.loans.discard(number)
            entry.lender = None

    def _confirm(self, number: int, entry: _Entry) -> None:
        """Keeps the loss of a response from closing an entry."""
        if entry.parcel is None:
            return
        places = self._unconfirmed[entry.parcel.call]
        del places[number]
        if not places:
            del self._unconfirmed[entry.parcel.call]
        entry.parcel = None


def _close_unasked(values: Iterable[Shared]) -> None:
    # Closing a value may call the host, which the end of the lost call must not prevent.
    scope = Scope()
    token = current.set(scope)
    try:
        for shared in values:
            try:
                shared.close(scope)
            except Exception:
                _logger.warning("a handle that the host will never close could not be closed", exc_info=True)
    finally:
        current.reset(token)

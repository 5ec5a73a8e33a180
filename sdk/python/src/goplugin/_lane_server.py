"""Offers lanes to the host, and accepts them."""

import contextlib
import functools
import itertools
import queue
import socket
import threading
import time
from collections.abc import Callable, Iterator

from goplugin._dispatch import Router
from goplugin._lane import Lane
from goplugin._lane_answer import Answerer
from goplugin._listen import Listener
from goplugin._threads import pool
from goplugin._tls import lane_context
from goplugin._transport import MAX_HEADER
from goplugin.wire.v1.wire_pb2 import Address, LaneOffer, LaneRef

# Each lane has a thread, so an offer refuses any more than this.
_MAX_LANES = 64
# This is the wait after a failure to accept, as for a lack of descriptors.
_RETRY_SECONDS = 0.05
_POLL_SECONDS = 0.001


class LaneServer:
    """The service goplugin.wire.v1.Lanes."""

    def __init__(self, router: Router, listener: Listener) -> None:
        self._router = router
        self._listener = listener
        self._offers: set[_Offer] = set()

    def open(self, refs: Iterator[bytes], on_hangup: Callable[[Callable[[], None]], bool]) -> Iterator[bytes]:
        """Serves one stream, and the lanes of its offer. It raises OSError if it cannot listen."""
        _keep_freed_memory()
        with self._listener.another() as listening:
            offer = _Offer(self._router, listening)
            self._offers.add(offer)
            try:
                if on_hangup(offer.close):
                    yield from offer.serve(refs)
            finally:
                offer.close()
                self._offers.discard(offer)

    def stop(self, deadline: float) -> None:
        """Ends every offer, once its last answers have been written or the time is up."""
        for offer in list(self._offers):
            offer.finish(deadline)
            offer.close()


def _keep_freed_memory() -> None:
    """Keeps glibc from giving a large call's memory back, only to fault it in for the next call.

    That doubles the time of a call of 1 MiB. glibc keeps twice the largest block that it has seen
    freed, and this block is never touched.
    """
    bytes(8 << 20)


class _Offer:
    def __init__(self, router: Router, listening: socket.socket) -> None:
        self._router = router
        self._listening = listening
        self._transport = router.endpoint.transport
        self._context = lane_context(self._transport.keys, server=True)
        self._lock = threading.Lock()
        self._answerers: dict[int, Answerer] = {}
        self._closed = False
        # These are for the stream, which None ends.
        self._notices: queue.SimpleQueue[LaneRef | None] = queue.SimpleQueue()

    def serve(self, refs: Iterator[bytes]) -> Iterator[bytes]:
        """Yields the stream's messages."""
        address = Address(network="unix", address=self._listening.getsockname())
        pool.start(functools.partial(self._accept, self._listening.dup()))
        pool.start(functools.partial(self._hear, refs))
        offer = LaneOffer(address=address, max_message_size=self._transport.max_message, max_head_size=MAX_HEADER)
        yield offer.SerializeToString()
        for notice in iter(self._notices.get, None):
            yield notice.SerializeToString()

    def finish(self, deadline: float) -> None:
        for answerer in list(self._answerers.values()):
            # The handlers have returned, so this is rare and short, and no call pays for an event.
            while answerer.busy and not answerer.lane.closed and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
            answerer.lane.wait_until_written(deadline - time.monotonic())

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
            answerers = list(self._answerers.values())
            # This wakes the thread that accepts.
            with contextlib.suppress(OSError):
                self._listening.shutdown(socket.SHUT_RDWR)
        for answerer in answerers:
            answerer.close()
        self._notices.put(None)

    def _hear(self, refs: Iterator[bytes]) -> None:
        """Cancels the calls that the host gives up."""
        try:
            for data in refs:
                answerer = self._answerers.get(LaneRef.FromString(data).id)
                if answerer is not None:
                    answerer.close()
        finally:
            self.close()

    def _accept(self, listening: socket.socket) -> None:
        numbers = itertools.count(1)
        with listening:
            listening.settimeout(None)
            while not self._closed:
                try:
                    connection, _ = listening.accept()
                except OSError:
                    time.sleep(_RETRY_SECONDS)
                else:
                    self._admit(Lane(connection, self._transport.max_message), next(numbers))

    def _admit(self, lane: Lane, number: int) -> None:
        with self._lock:
            if self._closed or len(self._answerers) >= _MAX_LANES:
                lane.close()
                return
            self._answerers[number] = answerer = Answerer(lane, self._router, self._notices.put)
        pool.start(functools.partial(self._run, answerer, number))

    def _run(self, answerer: Answerer, number: int) -> None:
        try:
            with contextlib.suppress(OSError):
                answerer.lane.answer(self._context, number)
                answerer.run()
        finally:
            answerer.close()
            with self._lock:
                del self._answerers[number]

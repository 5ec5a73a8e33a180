"""One call to the host on a lane."""

import functools
import threading
import time
from collections.abc import Callable, Iterator

from goplugin._alarms import alarms
from goplugin._errors import Code
from goplugin._lane import END, MESSAGE, Frame, Lane, LoopReader, TooLargeError
from goplugin._status import TIMED_OUT, Status
from goplugin._threads import pool
from goplugin._transport import CallFailedError, Errand
from goplugin.wire.v1.wire_pb2 import LaneResult

_CANCELLED = Status(Code.CANCELLED, "the call was cancelled").serialize()


class LaneReplies:
    """The Replies of a call on a lane. The caller's own thread or task reads them.

    Release is called once, and is told whether the call has ended in a way that frees the lane.
    """

    def __init__(self, lane: Lane, errand: Errand, max_request: int, release: Callable[[bool], None]) -> None:
        self._lane = lane
        self._errand = errand
        self._max_request = max_request
        self._release = release
        self._deadline = None if errand.timeout is None else time.monotonic() + errand.timeout
        # It is reentrant because the garbage collector can give a stream up at any point.
        self._lock = threading.RLock()
        self._sending = not isinstance(errand.requests, bytes)
        # After the end, the lane may carry another call.
        self._ended = False
        self._next: bytes | None = None
        self._status = b""
        self._watch = errand.scope.watch(self.close)

    def start(self, head: bytes) -> None:
        self._watch.__enter__()
        if self._deadline is not None:
            alarms.set(self._expire, self._deadline)
        requests = self._errand.requests
        try:
            if isinstance(requests, bytes):
                self._lane.send(MESSAGE | END, head, requests)
            else:
                self._lane.send(0, head)
                pool.start(functools.partial(self._feed, requests))
        except OSError as error:
            self._break(error)

    def receive(self) -> bytes | None:
        try:
            while self._next is None and not self._ended:
                self._note(self._lane.read())
        except OSError as error:
            self._break(error)
        return self._take()

    async def receive_async(self) -> bytes | None:
        try:
            while self._next is None and not self._ended:
                self._note(self._lane.take() or await self._read_async())
        except OSError as error:
            self._break(error)
        return self._take()

    def close(self) -> None:
        self._end(_CANCELLED, reusable=False)

    def end_requests(self) -> None:
        """Sends the caller's last frame, unless that has been done."""
        with self._lock:
            if self._sending:
                self._sending = False
                self._lane.send(END)

    async def _read_async(self) -> Frame:
        reader = LoopReader(self._lane)
        try:
            while (frame := self._lane.take()) is None:
                await reader.more()
        finally:
            reader.stop()
        return frame

    def _note(self, frame: Frame) -> None:
        flags, head, body = frame
        if flags & MESSAGE:
            self._next = body
        if flags & END:
            if self._sending:
                self.end_requests()
            # The host may close the lane of a stream whose deadline has passed.
            self._end(LaneResult.FromString(head).status if head else b"", reusable=not self._is_late())

    def _take(self) -> bytes | None:
        data, self._next = self._next, None
        if data is None and self._status:
            raise CallFailedError(self._status)
        return data

    def _feed(self, requests: Iterator[bytes]) -> None:
        try:
            for data in requests:
                if len(data) > self._max_request:
                    raise TooLargeError(f"the request is larger than max ({len(data)} vs. {self._max_request})")
                with self._lock:
                    if not self._sending:
                        return
                    self._lane.send(MESSAGE, b"", data)
                if self._lane.is_full():
                    self._lane.wait_for_room()
            if not self._errand.scope.cancelled():
                self.end_requests()
        except OSError as error:
            self._break(error)

    def _is_late(self) -> bool:
        return self._deadline is not None and time.monotonic() >= self._deadline

    def _expire(self) -> None:
        self._end(TIMED_OUT, reusable=False)

    def _break(self, error: OSError) -> None:
        if isinstance(error, TooLargeError):
            status = Status(Code.RESOURCE_EXHAUSTED, str(error))
        else:
            status = Status(Code.UNAVAILABLE, f"the connection to the host has failed: {error}")
        self._end(TIMED_OUT if self._is_late() else status.serialize(), reusable=False)

    def _end(self, status: bytes, *, reusable: bool) -> None:
        with self._lock:
            if self._ended:
                return
            self._status = status
            self._sending, self._ended = False, True
        alarms.clear(self._expire)
        self._watch.__exit__()
        self._release(reusable)

"""Answers the calls on one of the host's lanes.

The thread that reads a call runs its plain handler, so a call costs no switch of threads. It hands
a call for an async handler to the event loop, which writes the responses itself.
"""

import asyncio
import contextlib
import contextvars
import threading
import time
from collections.abc import Callable, Mapping

from google.protobuf.message import DecodeError

from goplugin import _loop
from goplugin._dispatch import Incoming, Route, Router
from goplugin._errors import Code, StatusError
from goplugin._lane import END, MESSAGE, Frame, Lane, LoopReader, pack_metadata, unpack_metadata
from goplugin._metadata import Metadata, marks_in
from goplugin._scope import Scope, TimedScope
from goplugin._status import Status
from goplugin.wire.v1.wire_pb2 import LaneCall, LaneRef, LaneResult

# An async generator that awaits nothing lets other tasks run this often.
_TURN_SECONDS = 0.001


# A call's head gives its route or the status that refuses it, its metadata, the runtime's marks in
# that, and its timeout in nanoseconds. A named tuple would be too slow to make.
_Opening = tuple[Route | Status, Metadata, Mapping[str, str], int]


class _Requests:
    """The frames of one call, from its first on. It is the Inbox of a stream of requests."""

    def __init__(self, lane: Lane, scope: Scope, first: Frame) -> None:
        self._lane = lane
        self._scope = scope
        # A thread of the handler's may still be reading when the lane's thread wants to.
        self._lock = threading.Lock()
        self._source: _loop.Source[bytes | None] = _loop.Source()
        # This is set while a handler runs on the event loop.
        self.reader: LoopReader | None = None
        self.ended = False
        self._next: bytes | None = None
        self._note(first)

    def receive(self) -> bytes | None:
        with self._lock:
            try:
                while self._wanting():
                    self._note(self._lane.read())
            except OSError:
                self._break()
            return self._take()

    async def receive_async(self) -> bytes | None:
        reader = self.reader
        if reader is None or reader.loop is not asyncio.get_running_loop():
            return await self._source.take(self.receive, self._scope)
        try:
            while self._wanting():
                frame = self._lane.take()
                if frame is None:
                    await reader.more()
                else:
                    self._note(frame)
        except OSError:
            self._break()
        return self._take()

    def only(self) -> bytes:
        """Returns the request of a method that takes one."""
        request = self.receive()
        if request is None or self.receive() is not None:
            raise StatusError(Code.INTERNAL, "the method takes exactly one request")
        return request

    def discard(self) -> None:
        """Reads up to the end of the call."""
        with self._lock:
            while not self.ended:
                self._note(self._lane.read())

    def _wanting(self) -> bool:
        return self._next is None and not self.ended and not self._scope.cancelled()

    def _note(self, frame: Frame) -> None:
        flags, _, body = frame
        self._next = body if flags & MESSAGE else None
        self.ended = bool(flags & END)

    def _break(self) -> None:
        self._lane.close()
        self._scope.cancel()

    def _take(self) -> bytes | None:
        # The host also ends its requests when it learns that the handler has returned.
        self._scope.raise_if_cancelled()
        request, self._next = self._next, None
        return request


class Answerer:
    """The plugin's side of a lane that the host has opened. Notify sends on the offer's stream."""

    def __init__(self, lane: Lane, router: Router, notify: Callable[[LaneRef], None]) -> None:
        self.lane = lane
        # This is true from a call's first frame until its last is about to be sent.
        self.busy = False
        self._router = router
        self._notify = notify
        # These are the heads that hold nothing but a method, as most do.
        self._openings: dict[bytes, _Opening] = {}
        self._calls = 0
        # These belong to the latest call. A call that came in one frame needs no _Requests.
        self._scope = Scope()
        self._requests: _Requests | None = None

    def run(self) -> None:
        """Answers calls until the lane has closed, or the host has broken a rule."""
        with contextlib.suppress(OSError, DecodeError):
            while True:
                # An empty context keeps one call's variables from the next.
                contextvars.Context().run(self._answer, self.lane.read())
                if self._requests is not None:
                    self._requests.discard()
                    self._requests = None

    def close(self) -> None:
        """Closes the lane, and cancels its call."""
        self.lane.close()
        self._scope.cancel()

    def _answer(self, frame: Frame) -> None:
        if self.busy:
            raise ConnectionError("a call began before the last had ended")
        flags, head, body = frame
        route, metadata, marks, timeout = self._openings.get(head) or self._open(head)
        scope = self._scope = TimedScope(timeout / 1e9, self._expiry(route)) if timeout else Scope()
        # If the lane was closed a moment ago, that has cancelled only the previous scope.
        if self.lane.closed:
            scope.cancel()
            raise ConnectionError("the lane is closed")
        self.busy = True
        self._calls += 1
        request: bytes | _Requests = body
        if isinstance(route, Status) or route.method.client_streams or flags != MESSAGE | END:
            request = self._requests = _Requests(self.lane, scope, frame)
            if isinstance(route, Status):
                self._refuse(route)
                return
            try:
                request = request if route.method.client_streams else request.only()
            except StatusError as error:
                self._refuse(self._router.endpoint.errors.encode(error))
                return
        call = Incoming(self._router.endpoint, route, scope, metadata, marks)
        if route.handler.is_async:
            self._run_on_loop(call, request, route)
        elif route.method.server_streams:
            self._stream(call, request)
        else:
            self._end(call, call.respond(request))

    def _open(self, head: bytes) -> _Opening:
        call = LaneCall.FromString(head)
        timeout = call.timeout
        if timeout and 0 < call.deadline < time.time_ns():
            # This fails if the caller has given up while the call lay unread.
            self.lane.send(0)
        metadata = unpack_metadata(call)
        marks = marks_in(metadata) if metadata else {}
        try:
            route = self._router.find(call.method, marks)
        except StatusError as error:
            return self._router.endpoint.errors.encode(error), (), {}, 0
        if not metadata and not timeout:
            self._openings[head] = route, (), marks, 0
        return route, metadata, marks, timeout

    def _expiry(self, route: Route | Status) -> Callable[[], None] | None:
        """Returns what frees a stream's handler at its deadline, even if the host is frozen."""
        streams = isinstance(route, Route) and (route.method.client_streams or route.method.server_streams)
        return self.lane.close if streams else None

    def _stream(self, call: Incoming, request: bytes | _Requests) -> None:
        with contextlib.closing(call.stream(request)) as responses:
            for data in responses:
                self._send(call, data)
                if self.lane.is_full():
                    self.lane.wait_for_room()
        self._end(call, None)

    def _run_on_loop(self, call: Incoming, request: bytes | _Requests, route: Route) -> None:
        if isinstance(request, bytes):
            # The next frame is the next call's, so this thread can go back to reading.
            _loop.spawn(self._run_async(call, request, route))
        else:
            _loop.run(self._read_and_run_async(call, request, route))

    async def _read_and_run_async(self, call: Incoming, requests: _Requests, route: Route) -> None:
        reader = requests.reader = LoopReader(self.lane)
        try:
            await self._run_async(call, requests, route)
        finally:
            reader.stop()

    async def _run_async(self, call: Incoming, request: bytes | _Requests, route: Route) -> None:
        try:
            if route.method.server_streams:
                await self._stream_async(call, request)
            else:
                self._end(call, await call.respond_async(request))
        except OSError:
            pass  # The lane has closed, which its thread also finds.

    async def _stream_async(self, call: Incoming, request: bytes | _Requests) -> None:
        responses = call.stream_async(request)
        turn_ends = time.monotonic() + _TURN_SECONDS
        try:
            async for data in responses:
                self._send(call, data)
                if self.lane.is_full():
                    await _loop.offload(self.lane.wait_for_room, Scope())
                elif time.monotonic() > turn_ends:
                    await asyncio.sleep(0)
                    turn_ends = time.monotonic() + _TURN_SECONDS
        except asyncio.CancelledError:
            # The task was cancelled between two responses, which fails the call.
            self._scope.cancel()
        finally:
            await responses.aclose()
        self._end(call, None)

    def _send(self, call: Incoming, data: bytes) -> None:
        header = call.take_header()
        head = LaneResult(header=pack_metadata(header)).SerializeToString() if header else b""
        try:
            self.lane.send(MESSAGE, head, data)
        except OSError:
            self.close()
            raise

    def _end(self, call: Incoming, data: bytes | None) -> None:
        header, trailer = call.take_header(), call.trailer()
        head = b""
        if header or trailer or call.status:
            status = call.status.serialize() if call.status else b""
            result = LaneResult(status=status, header=pack_metadata(header or ()), trailer=pack_metadata(trailer))
            head = result.SerializeToString()
        self._send_last(head, data)

    def _refuse(self, status: Status) -> None:
        self._scope.cancel()
        self._send_last(LaneResult(status=status.serialize()).SerializeToString(), None)

    def _send_last(self, head: bytes, data: bytes | None) -> None:
        requests = self._requests
        if requests is not None and not requests.ended:
            self._notify(LaneRef(id=self.lane.id, call=self._calls))
        self.busy = False
        if data is None:
            self.lane.send(END, head)
        else:
            self.lane.send(MESSAGE | END, head, data)

"""Keeps the lanes that carry calls to the host."""

import contextlib
import functools
import queue
import socket
import ssl
import threading
import time

from goplugin._alarms import alarms
from goplugin._grpc_client import Channel
from goplugin._lane import OPEN, Lane, pack_metadata
from goplugin._lane_call import LaneReplies
from goplugin._metadata import HANDLE_KEY, is_reserved
from goplugin._scope import Scope
from goplugin._threads import pool
from goplugin._tls import lane_context
from goplugin._transport import CONTROL, MAX_HEADER, CallFailedError, Errand, Transport
from goplugin.wire.v1.wire_pb2 import Hello, LaneCall, LaneOffer, LaneRef

# An offer costs two threads, so a plugin that seldom calls its host asks for none.
_CALLS_BEFORE_LANES = 8
_MAX_LANES = 16
# A lane that has lain idle for between one and two of these is closed. It is also the wait after
# the host has refused a lane.
_IDLE_SECONDS = 5


class _Seat:
    """A lane, and what it is being used for."""

    def __init__(self, lane: Lane) -> None:
        self.lane = lane
        self.calls = 0
        self.call: LaneReplies | None = None
        self.used_lately = True


class Lanes:
    """The lanes to one host. They are opened in the background, so that no call waits for one."""

    def __init__(self, hello: Hello, transport: Transport, channel: Channel) -> None:
        self._transport = transport
        self._channel = channel
        self._max_head = hello.max_header_size or MAX_HEADER
        self._paths = {f"/{service.name}/{method}" for service in hello.services for method in service.methods}
        self._paths |= {CONTROL + "Read", CONTROL + "Write", CONTROL + "Close"}
        self._offer: LaneOffer | None = None
        self._context: ssl.SSLContext | None = None
        # These are for the offer's stream, which None ends.
        self._refs: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        # It is reentrant because the garbage collector can give a stream up at any point.
        self._lock = threading.RLock()
        self._misses = 0
        self._seats: dict[int, _Seat] = {}
        # The last of these is used next, so that the others can be closed.
        self._idle: list[_Seat] = []
        self._dialling = False
        self._refused_until = 0.0
        self._sweeping = False

    def start(self, errand: Errand) -> LaneReplies | None:
        """Starts a call, unless it must take gRPC."""
        if errand.path not in self._paths and all(key != HANDLE_KEY for key, _ in errand.metadata):
            return None
        offer = self._offer
        if offer is None:
            self._miss()
            return None
        max_request, head = offer.max_message_size, _head_of(errand)
        if head is None or len(head) > (offer.max_head_size or self._max_head):
            return None
        if isinstance(errand.requests, bytes) and len(errand.requests) > max_request:
            return None
        with self._lock:
            if not self._idle:
                self._miss()
                return None
            seat = self._idle.pop()
            seat.calls += 1
            call = seat.call = LaneReplies(seat.lane, errand, max_request, functools.partial(self._release, seat))
        call.start(head)
        return call

    def _miss(self) -> None:
        """Notes a call that has found no lane, and opens one for the next."""
        with self._lock:
            self._misses += 1
            offer = self._offer
            if self._misses == _CALLS_BEFORE_LANES:
                pool.start(self._hold_offer)
            elif offer and not self._dialling and len(self._seats) < _MAX_LANES:
                self._dialling = time.monotonic() >= self._refused_until
                if self._dialling:
                    pool.start(functools.partial(self._dial, offer))

    def _hold_offer(self) -> None:
        """Keeps the stream on which the lanes depend. Closing the channel ends it."""
        stream = self._channel.call(Errand(OPEN, (), None, Scope(), iter(self._refs.get, None), server_streams=True))
        with contextlib.suppress(CallFailedError, OSError), contextlib.closing(stream):
            offer = LaneOffer.FromString(next(stream, b""))
            if offer.address.network == "unix":
                self._context = lane_context(self._transport.keys, server=False)
                self._offer = offer
                for data in stream:
                    self._hear(LaneRef.FromString(data))
        self._refs.put(None)
        with self._lock:
            self._offer, self._idle = None, []
            seats, self._seats = self._seats, {}
        for seat in seats.values():
            seat.lane.close()

    def _hear(self, ref: LaneRef) -> None:
        """Stops the requests of a call that the host has ended."""
        with self._lock:
            seat = self._seats.get(ref.id)
            call = seat.call if seat and seat.calls == ref.call else None
        if call is not None:
            with contextlib.suppress(OSError):  # The call's reader finds that the lane has failed.
                call.end_requests()

    def _dial(self, offer: LaneOffer) -> None:
        try:
            seat = _Seat(Lane(socket.socket(socket.AF_UNIX), self._transport.max_message))
            seat.lane.dial(self._context, offer.address.address)
            with self._lock:
                self._seats[seat.lane.id] = seat
                self._release(seat, True)
        except OSError:
            self._refused_until = time.monotonic() + _IDLE_SECONDS
        finally:
            self._dialling = False

    def _release(self, seat: _Seat, reusable: bool) -> None:
        with self._lock:
            seat.call, seat.used_lately = None, True
            if not reusable or seat.lane.closed or self._offer is None:
                self._drop(seat)
                self._refs.put(LaneRef(id=seat.lane.id).SerializeToString())
                return
            self._idle.append(seat)
            if not self._sweeping:
                self._sweep_later()

    def _drop(self, seat: _Seat) -> None:
        seat.lane.close()
        self._seats.pop(seat.lane.id, None)

    def _sweep_later(self) -> None:
        self._sweeping = True
        alarms.set(self._sweep, time.monotonic() + _IDLE_SECONDS)

    def _sweep(self) -> None:
        with self._lock:
            for seat in list(self._idle):
                if not seat.used_lately:
                    self._idle.remove(seat)
                    self._drop(seat)
                seat.used_lately = False
            self._sweeping = False
            if self._idle:
                self._sweep_later()


def _head_of(errand: Errand) -> bytes | None:
    """Returns the head of a call, unless gRPC would interpret some of its metadata."""
    if any(is_reserved(key) for key, _ in errand.metadata):
        return None
    head = LaneCall(method=errand.path)
    if errand.metadata:
        head.metadata.extend(pack_metadata(errand.metadata))
    if errand.timeout is not None:
        # A timeout of 0 would mean that there is none.
        head.timeout = max(int(errand.timeout * 1e9), 1)
        head.deadline = time.time_ns() + head.timeout
    return head.SerializeToString()

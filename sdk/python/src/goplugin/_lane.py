"""One lane: a connection that carries frames, as docs/reference/extensions.md describes.

An SSLSocket cannot be read on one thread while it is written on another. So TLS runs in memory,
under a lock that is never held while the socket is waited for.
"""

import asyncio
import contextlib
import select
import socket
import ssl
import struct
import sys
import threading
import time

from goplugin._metadata import Metadata
from goplugin._threads import pool
from goplugin._transport import MAX_HEADER
from goplugin.wire.v1 import wire_pb2

OPEN = "/goplugin.wire.v1.Lanes/Open"
VERSION = 3
# Lanes write to a blocking socket without blocking, which not every system allows.
VERSIONS = [VERSION] if sys.platform == "linux" else []
_AT_ONCE = int(socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL) if VERSIONS else 0

MESSAGE, END = 1, 2
_KNOWN_FLAGS = 7
_PREFIX = struct.Struct(">BII")
_PREFIX_SIZE = _PREFIX.size
_GREETING = struct.Struct(">BQ")

# A sender waits while this many bytes are unwritten.
_WINDOW = 4 << 20
# This is the most that TLS puts in a record.
_RECORD = 16 << 10
# A large frame moves in pieces, so that one side decrypts while the other encrypts.
_PIECE = 64 << 10
_OPENING_SECONDS = 10
# After this many messages, each soon after the last, the next ones are written together.
_BURST_MESSAGES = 8
_BURST_GAP_SECONDS = 100e-6

# These are a frame's flags, its head and its body.
Frame = tuple[int, bytes, bytes]


class TooLargeError(ConnectionError):
    """The other side has sent a head or a message that is over the limit."""


class Lane:
    """One thread at a time may read, and any may send. Every failure is an OSError."""

    def __init__(self, connection: socket.socket, max_message: int) -> None:
        self.id = 0
        self.closed = False
        self._socket = connection
        self._max_message = max_message
        self._lock = threading.Lock()
        self._written = threading.Condition(self._lock)
        self._tls: ssl.SSLObject | None = None
        self._tls_in, self._tls_out = ssl.MemoryBIO(), ssl.MemoryBIO()
        # The unread bytes are those of _received from _start on, and then those of _parts.
        self._received, self._start = b"", 0
        self._parts: list[bytes] = []
        # No frame can be whole before this many more bytes have come.
        self._missing = _PREFIX_SIZE
        # What is to be written is first plain, and then, a piece at a time, encrypted.
        self._unsent = bytearray()
        self._encrypted: bytes | bytearray = b""
        # This is true while a thread sees to it that both are written.
        self._flushing = False
        self._burst = 0
        self._last_sent = 0.0

    def __del__(self) -> None:
        # Only now is it certain that no thread is about to use the descriptor's number.
        self._socket.close()

    def answer(self, context: ssl.SSLContext | None, number: int) -> None:
        """Opens a lane that has been accepted."""
        self._socket.settimeout(_OPENING_SECONDS)
        if context is not None:
            self._handshake(context.wrap_bio(self._tls_in, self._tls_out, server_side=True))
        self._socket.settimeout(None)
        self.id = number
        with self._lock:
            self._put(_GREETING.pack(VERSION, number))

    def dial(self, context: ssl.SSLContext | None, address: str) -> None:
        """Opens a lane to the host."""
        self._socket.settimeout(_OPENING_SECONDS)
        self._socket.connect(address)
        if context is not None:
            self._handshake(context.wrap_bio(self._tls_in, self._tls_out, server_hostname="localhost"))
        while sum(map(len, self._parts)) < _GREETING.size:
            self.fill()
        greeting = b"".join(self._parts)
        if len(greeting) > _GREETING.size or greeting[0] != VERSION:
            raise ConnectionError("the lane has the wrong greeting")
        _, self.id = _GREETING.unpack(greeting)
        self._parts, self._missing = [], _PREFIX_SIZE
        self._socket.settimeout(None)

    def close(self) -> None:
        """Makes every wait on the lane fail. It takes no lock, so the collector may call it."""
        self.closed = True
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def fileno(self) -> int:
        return self._socket.fileno()

    def read(self) -> Frame:
        while True:
            while self._missing > 0:
                self.fill()
            frame = self.take()
            if frame is not None:
                return frame

    def take(self) -> Frame | None:
        """Returns the next frame, if all of it has arrived."""
        if self.closed:
            raise ConnectionError("the lane is closed")
        if self._missing > 0:
            return None
        received, start, parts = self._received, self._start, self._parts
        if parts:
            if received:
                parts.insert(0, received[start:])
            received, start = b"".join(parts), 0
            parts.clear()
        flags, head_size, body_size = _PREFIX.unpack_from(received, start)
        if head_size > MAX_HEADER or body_size > self._max_message:
            sizes = (
                f"{head_size} vs. {MAX_HEADER}" if head_size > MAX_HEADER else f"{body_size} vs. {self._max_message}"
            )
            raise TooLargeError(f"the response is larger than max ({sizes})")
        if flags > _KNOWN_FLAGS or (body_size and not flags & MESSAGE):
            raise ConnectionError("a frame has the wrong flags")
        middle = start + _PREFIX_SIZE + head_size
        end = middle + body_size
        surplus = len(received) - end
        if surplus < 0:
            self._received, self._start, self._missing = received, start, -surplus
            return None
        self._received, self._start, self._missing = received if surplus else b"", end, _PREFIX_SIZE - surplus
        return flags, received[middle - head_size : middle], received[middle:end]

    def fill(self, flags: int = 0) -> None:
        """Receives some bytes."""
        data = self._socket.recv(_PIECE, flags)
        if not data:
            raise ConnectionError("the lane is closed")
        self._burst = 0
        if self._tls is None:
            self._parts.append(data)
            self._missing -= len(data)
        else:
            self._decrypt(self._tls, data)

    def send(self, flags: int, head: bytes = b"", body: bytes = b"") -> None:
        """Sends a frame, and never waits for the socket."""
        start = _PREFIX.pack(flags, len(head), len(body)) + head
        with self._lock:
            if self.closed:
                raise ConnectionError("the lane is closed")
            held = flags == MESSAGE and self._in_burst()
            if not held and not self._flushing and len(body) < _PIECE:
                self._put(start + body)
            else:
                self._unsent += start
                self._unsent += body
                if not held or len(self._unsent) >= _RECORD:
                    self._write()
            if (self._encrypted or self._unsent) and not self._flushing:
                self._flushing = True
                pool.start(self._flush)

    def is_full(self) -> bool:
        """Reports whether a stream must wait for room before it sends more."""
        return len(self._unsent) >= _WINDOW

    def wait_for_room(self) -> None:
        with self._lock:
            self._written.wait_for(lambda: not self._flushing or not self.is_full())

    def wait_until_written(self, timeout: float) -> None:
        with self._lock:
            self._written.wait_for(lambda: not self._flushing, timeout)

    def _handshake(self, tls: ssl.SSLObject) -> None:
        while self._tls is None:
            with contextlib.suppress(ssl.SSLWantReadError):
                tls.do_handshake()
                self._tls = tls
            if self._tls_out.pending:
                self._socket.sendall(self._tls_out.read(), socket.MSG_NOSIGNAL)
            if self._tls is None and not self._tls_in.write(self._socket.recv(_PIECE)):
                raise ConnectionError("the lane is closed")
        self._decrypt(tls, b"")

    def _decrypt(self, tls: ssl.SSLObject, data: bytes) -> None:
        with self._lock:
            self._tls_in.write(data)
            try:
                # After the other side's goodbye, a read gives nothing and the socket ends.
                while self._tls_in.pending and (record := tls.read(_RECORD)):
                    self._parts.append(record)
                    self._missing -= len(record)
            except ssl.SSLWantReadError:
                pass  # The rest of the record is still on its way.

    def _in_burst(self) -> bool:
        """Counts a message, and reports whether it may wait for others, or else for _flush."""
        now = time.monotonic()
        self._burst = self._burst + 1 if now - self._last_sent < _BURST_GAP_SECONDS else 0
        self._last_sent = now
        return self._burst > _BURST_MESSAGES

    def _write(self) -> None:
        """Writes as much as the socket takes at once. The caller holds the lock."""
        if self._encrypted:
            self._put(b"")
        while self._unsent and not self._encrypted:
            piece = self._unsent[:_PIECE]
            del self._unsent[:_PIECE]
            self._put(piece)

    def _put(self, piece: bytes | bytearray) -> None:
        """Offers the socket a new piece or, if that is empty, the rest of the last."""
        if self._tls is not None and piece:
            self._tls.write(piece)
            piece = self._tls_out.read()
        data = piece or self._encrypted
        try:
            self._encrypted = data[self._socket.send(data, _AT_ONCE) :]
        except BlockingIOError:
            self._encrypted = data

    def _flush(self) -> None:
        """Writes what send has left, as the socket makes room."""
        writable = select.poll()
        writable.register(self._socket, select.POLLOUT)
        flushing = True
        while flushing:
            writable.poll()
            with self._lock:
                try:
                    self._write()
                except OSError:
                    self.close()
                flushing = self._flushing = bool(self._encrypted) and not self.closed
                self._written.notify_all()


class LoopReader:
    """Lets the tasks of the running event loop wait for a lane's bytes."""

    def __init__(self, lane: Lane) -> None:
        self.loop = asyncio.get_running_loop()
        self._lane = lane
        self._waiters: list[asyncio.Future[None]] = []
        self._watching = False

    def more(self) -> asyncio.Future[None]:
        """Returns a future that is done when the lane may have another frame, or has closed."""
        if not self._watching:
            self._watching = True
            self.loop.add_reader(self._lane.fileno(), self._fill)
        self._waiters.append(self.loop.create_future())
        return self._waiters[-1]

    def stop(self) -> None:
        """Leaves the lane to other readers, until the next call of more."""
        if self._watching:
            self._watching = False
            self.loop.remove_reader(self._lane.fileno())
        self._wake()

    def _fill(self) -> None:
        # With no task waiting, the bytes stay in the socket, which holds the sender back.
        if all(waiter.done() for waiter in self._waiters):
            self.stop()
            return
        try:
            self._lane.fill(socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        except OSError:
            self._lane.close()
        self._wake()

    def _wake(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
        self._waiters.clear()


def pack_metadata(metadata: Metadata) -> list[wire_pb2.Metadata]:
    values: dict[str, list[bytes]] = {}
    for key, value in metadata:
        values.setdefault(key, []).append(value if isinstance(value, bytes) else value.encode())
    return [wire_pb2.Metadata(key=key, values=values[key]) for key in values]


def unpack_metadata(call: wire_pb2.LaneCall) -> Metadata:
    metadata: list[tuple[str, str | bytes]] = []
    # Slices are several times faster than protobuf's own iteration, which ends with an exception.
    for entry in call.metadata[:]:
        key = entry.key
        for value in entry.values[:]:
            metadata.append((key, value if key.endswith("-bin") else value.decode(errors="replace")))
    return metadata

"""File objects for the readers and writers that the host has shared."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING, Self

from goplugin import _loop
from goplugin._errors import Code, StatusError
from goplugin._peer import Opened
from goplugin.wire.v1 import wire_pb2

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

_BUFFER_SIZE = 64 << 10
# A reader may return no bytes and no error this often, as in Go's package bufio.
_MAX_EMPTY_READS = 100


class _RawFile(io.RawIOBase):
    def __init__(self, opened: Opened) -> None:
        self._opened = opened

    def close(self) -> None:
        super().close()
        self._opened.close()

    def __del__(self) -> None:
        """Leaves the handle open.

        Closing it is a call, and the collector may run on one of gRPC's threads.
        """

    def _call(self, method: str, request: wire_pb2.HandleRequest) -> wire_pb2.HandleResponse:
        if self.closed:
            raise ValueError("I/O operation on closed file")
        return self._opened.call(method, request, self._opened.scope())


class _RawReader(_RawFile):
    # A read can both return bytes and fail, and one that is cut short may have taken bytes from the
    # host. So every later read raises its error, and none goes on after a gap.
    _failure: StatusError | None = None
    _at_end = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer, /) -> int:
        view = memoryview(buffer).cast("B")
        data = self.next_chunk(len(view)) if view else b""
        view[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        chunks: list[bytes] = []
        while chunk := self.next_chunk(_growing_size(len(chunks))):
            chunks.append(chunk)
        return b"".join(chunks)

    def next_chunk(self, size: int) -> bytes:
        request = wire_pb2.HandleRequest(size=min(size, self._opened.link.chunk_size()))
        for _ in range(_MAX_EMPTY_READS):
            if self._failure is not None:
                raise self._failure.with_traceback(None)
            if self._at_end:
                return b""
            response = self._read(request)
            self._at_end = response.eof
            if response.status:
                self._failure = self._opened.link.errors.decode(response.status)
            data = response.data
            if data:
                return data
        raise StatusError(Code.UNKNOWN, "the host's reader keeps returning no data and no error")

    def _read(self, request: wire_pb2.HandleRequest) -> wire_pb2.HandleResponse:
        # At this point nothing has been asked of the host, so a detached read may still follow.
        self._opened.scope().raise_if_cancelled()
        try:
            return self._call("Read", request)
        except StatusError as error:
            self._failure = error
            raise


def _growing_size(earlier_reads: int) -> int:
    """Returns the size of a read. A short stream does not cost the host a large buffer."""
    return 8 << 10 << min(earlier_reads, 8)


class Reader(io.BufferedReader):
    def __init__(self, opened: Opened) -> None:
        super().__init__(_RawReader(opened), _BUFFER_SIZE)

    def __del__(self) -> None:
        """Leaves the handle open, as the raw file does."""


class Writer(_RawFile):
    """It has no buffer, so that nothing is lost if a handler returns without closing it."""

    def writable(self) -> bool:
        return True

    def write(self, data: ReadableBuffer, /) -> int:
        view, size = memoryview(data).cast("B"), self._opened.link.chunk_size()
        for start in range(0, len(view), size):
            chunk = bytes(view[start : start + size])
            response = self._call("Write", wire_pb2.HandleRequest(data=chunk))
            if response.status:
                raise self._opened.link.errors.decode(response.status)
            if response.written < len(chunk):
                raise StatusError(Code.UNKNOWN, "short write", sentinels=["io.short_write"])
        return len(view)


class _AsyncFile:
    def __init__(self, opened: Opened) -> None:
        self._opened = opened

    async def close(self) -> None:
        """Releases the handle, and closes the host's file."""
        await _loop.offload(self._opened.close, self._opened.scope())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class AsyncReader(_AsyncFile):
    """A reader of the host's, for async code. Iterating over it gives its lines.

    A read that is cancelled, as by a timeout, leaves its bytes for the next.
    """

    def __init__(self, opened: Opened) -> None:
        super().__init__(opened)
        self._raw = _RawReader(opened)
        # The buffer is on the event loop's side, so that a line which has arrived costs no trip to
        # a thread.
        self._buffer = bytearray()
        self._source: _loop.Source[bytes] = _loop.Source()

    async def read(self, size: int = -1) -> bytes:
        """Returns at most size bytes, or else all that are left. At the end, it returns none."""
        if size < 0:
            reads = 0
            while await self._fill(_growing_size(reads)):
                reads += 1
            return self._take(len(self._buffer))
        if size and not self._buffer:
            await self._fill(size)
        return self._take(size)

    async def readline(self) -> bytes:
        """Returns the next line, with its newline."""
        searched = 0
        while True:
            end = self._buffer.find(b"\n", searched)
            if end >= 0:
                return self._take(end + 1)
            searched = len(self._buffer)
            if not await self._fill(_BUFFER_SIZE):
                return self._take(searched)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        line = await self.readline()
        if not line:
            raise StopAsyncIteration
        return line

    async def _fill(self, size: int) -> bool:
        """Adds to the buffer, and reports whether the host had any bytes left."""
        chunk = await self._source.take(lambda: self._raw.next_chunk(size), self._opened.scope())
        self._buffer += chunk
        return bool(chunk)

    def _take(self, size: int) -> bytes:
        data = bytes(memoryview(self._buffer)[:size])
        del self._buffer[:size]
        return data


class AsyncWriter(_AsyncFile):
    """A writer of the host's, for async code."""

    async def write(self, data: ReadableBuffer) -> int:
        """Writes all of data, or raises an error."""
        return await _loop.offload(lambda: Writer(self._opened).write(data), self._opened.scope())

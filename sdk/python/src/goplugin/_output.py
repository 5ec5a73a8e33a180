"""Stdout and stderr, which lead to the host."""

from __future__ import annotations

import collections
import contextlib
import io
import os
import select
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_STDOUT, _STDERR = 1, 2
_CHUNK_SIZE = 8 << 10
_BACKLOG_CHUNKS = 1024


class Backlog:
    """What has been printed for a hashicorp/go-plugin host, which reads stdout from a stream."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._chunks: collections.deque[bytes] = collections.deque()
        self._readers = 0
        self._closed = False

    def write(self, data: bytes) -> bool:
        """Reports whether the data was taken.

        A full backlog waits only for a host that is reading.
        """
        with self._changed:
            self._changed.wait_for(lambda: len(self._chunks) < _BACKLOG_CHUNKS or not self._readers or self._closed)
            if self._closed or len(self._chunks) >= _BACKLOG_CHUNKS:
                return False
            self._chunks.append(data)
            self._changed.notify_all()
            return True

    def read(self, on_hangup: Callable[[Callable[[], None]], bool]) -> Iterator[bytes]:
        """Yields chunks until the backlog is closed and empty. The host's hanging up closes it."""
        if not on_hangup(lambda: self.close(0)):
            return
        with self._changed:
            self._readers += 1
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._chunks or self._closed)
                    if not self._chunks:
                        return
                    chunk = self._chunks.popleft()
                    self._changed.notify_all()
                yield chunk
        finally:
            with self._changed:
                self._readers -= 1
                self._changed.notify_all()

    def close(self, timeout: float) -> None:
        """Gives the host some time to take what is left. Later prints go to stderr."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._readers, timeout)


class _WriteLock:
    """Keeps a print from landing in the middle of a log record that is too long for one write."""

    def __init__(self) -> None:
        self._renew()
        if sys.platform != "win32":
            # The thread that holds the lock does not exist in a forked child.
            os.register_at_fork(after_in_child=self._renew)

    def _renew(self) -> None:
        # It is reentrant because a signal's handler may print.
        self.held = threading.RLock()


class _Pipe(io.RawIOBase):
    """A descriptor whose reader may die, which must not make print raise in a handler or hook."""

    def __init__(self, descriptor: int, name: str, lock: _WriteLock) -> None:
        self.name = name
        self.backlog: Backlog | None = None
        self.mid_line = False
        self._descriptor = descriptor
        self._lock = lock

    def fileno(self) -> int:
        return self._descriptor

    def writable(self) -> bool:
        return True

    def write(self, data: ReadableBuffer, /) -> int:
        view = memoryview(data).cast("B")
        if self.backlog is not None and self.backlog.write(bytes(view[:_CHUNK_SIZE])):
            return min(len(view), _CHUNK_SIZE)
        self.mid_line = bytes(view[-1:]) != b"\n"
        with self._lock.held:
            while True:
                try:
                    return os.write(self._descriptor, view)
                except BlockingIOError:
                    select.select([], [self._descriptor], [])
                except OSError:
                    return len(view)

    def text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BufferedWriter(self), "utf-8", "backslashreplace", line_buffering=True)


class Output:
    """The process's output, from the import of the package on.

    Until the handshake, descriptor 1 leads to stderr, so that not even C code can print in its
    place.
    """

    def __init__(self) -> None:
        self._real_stdout = os.dup(_STDOUT)
        os.dup2(_STDERR, _STDOUT)
        # This takes care of what was printed before the import, and is still in Python's buffer.
        flush()
        self._pipe = _Pipe(_STDOUT, "<stdout>", _WriteLock())
        self._stdout = self._pipe.text()
        lock = _WriteLock()
        self._stderr = _Pipe(_STDERR, "<stderr>", lock).text()
        # Log records have a stream of their own, since the program may detach or close sys.stderr.
        self.records = _Pipe(_STDERR, "<stderr>", lock).text()
        if isinstance(sys.__stdout__, io.TextIOWrapper):
            # Code that has kept a reference still prints through it, unless it has been detached.
            with contextlib.suppress(ValueError):
                sys.__stdout__.reconfigure(line_buffering=True)
        # A program that has replaced a stream has its reasons.
        if sys.stdout is sys.__stdout__:
            sys.stdout = self._stdout
        if sys.stderr is sys.__stderr__:
            sys.stderr = self._stderr

    def end_line(self) -> None:
        """Ends a banner that has no newline, which would spoil the next log record on stderr."""
        flush()
        if self._pipe.mid_line:
            self._pipe.write(b"\n")

    def announce(self, text: str) -> None:
        """Writes to the real stdout."""
        self.end_line()
        data = os.fsencode(text)
        while data:
            data = data[os.write(self._real_stdout, data) :]

    def restore_stdout(self) -> None:
        """Ends the redirection, for a host that reads the real stdout."""
        os.dup2(self._real_stdout, _STDOUT)

    def stream_stdout(self, backlog: Backlog) -> None:
        """Sends Python's prints to a backlog. C code goes on printing to stderr.

        A pipe and a thread could carry that too, but would deadlock on code that prints while it
        holds the GIL.
        """
        self._pipe.backlog = backlog
        if sys.platform != "win32":
            # No host reads a forked child's copy of the backlog.
            os.register_at_fork(after_in_child=lambda: setattr(self._pipe, "backlog", None))


_output: Output | None = None


def reserve_stdout() -> Output:
    global _output  # noqa: PLW0603
    if _output is None:
        _output = Output()
    return _output


def flush() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__):
        if stream is not None:
            with contextlib.suppress(OSError, ValueError):  # The host has died, or the program has closed the stream.
                stream.flush()

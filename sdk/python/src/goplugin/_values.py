"""The readers, writers and services that the plugin has shared with its host."""

import io
import threading
import typing
from collections.abc import Awaitable, Callable

from goplugin import _loop
from goplugin._errors import Code, InvalidHandleError
from goplugin._scope import Scope
from goplugin._spec import Binding


class Readable(typing.Protocol):
    def read(self, size: int, /) -> bytes | Awaitable[bytes] | None: ...


class Writable(typing.Protocol):
    def write(self, data: bytes, /) -> int | Awaitable[int | None] | None: ...


class Shared:
    """What a handle refers to. One of its three values is set."""

    def __init__(
        self,
        *,
        reader: Readable | None = None,
        writer: Writable | None = None,
        binding: Binding | None = None,
        on_close: Callable[[], object] | None = None,
    ) -> None:
        self._reader = reader
        self._writer = writer
        self.binding = binding
        self._on_close = on_close
        self._busy = threading.Lock()
        # This is what a reader has given beyond the size that it was asked for.
        self._surplus = memoryview(b"")

    def is_busy(self) -> bool:
        """Reports whether a read or a write is under way."""
        return self._busy.locked()

    def read(self, size: int, scope: Scope) -> bytes | None:
        """Returns no bytes at the end, and None if there are none yet."""
        if self._reader is None:
            raise InvalidHandleError("it is not a reader", Code.INVALID_ARGUMENT)
        # A buffered file's read would wait for all size bytes, which a pipe may be slow to give.
        read = self._reader.read1 if _has_own_read1(self._reader) else self._reader.read
        with self._busy:
            data: bytes | memoryview | None = self._surplus
            if not data:
                data = _loop.resolve(read(size), scope)
            if data is None:
                return None
            if isinstance(data, str):
                raise TypeError("a shared reader must give bytes: open the file in binary mode")
            view = memoryview(data).cast("B")
            self._surplus = view[size:] if len(view) > size else memoryview(b"")
            return bytes(view[:size])

    def write(self, data: bytes, scope: Scope) -> int:
        """Returns the number of bytes written, which for a raw file may be too few."""
        if self._writer is None:
            raise InvalidHandleError("it is not a writer", Code.INVALID_ARGUMENT)
        with self._busy:
            written = _loop.resolve(self._writer.write(data), scope)
        if isinstance(written, int) and not isinstance(written, bool):
            return written
        # A raw file returns None when it would block. Other writers do when they keep no count.
        return 0 if isinstance(self._writer, io.RawIOBase) else len(data)

    def close(self, scope: Scope) -> None:
        try:
            self._close_value(scope)
        finally:
            if self._on_close is not None:
                _loop.resolve(self._on_close(), scope)

    def _close_value(self, scope: Scope) -> None:
        value: object = self._writer if self._reader is None else self._reader
        if self.binding is not None:
            if any(method.attribute == "close" for method in self.binding.spec.methods):
                return
            value = self.binding.impl
        # The standard streams belong to the whole process, so they are lent and never closed.
        finish = getattr(value, "flush" if _is_standard_stream(value) else "close", None)
        if callable(finish):
            _loop.resolve(finish(), scope)


def _is_standard_stream(value: object) -> bool:
    # A wrapper such as a GzipFile has its file's descriptor too, and must be closed to finish.
    if not isinstance(value, io.RawIOBase | io.BufferedReader | io.BufferedWriter):
        return False
    try:
        return value.fileno() in (0, 1, 2)
    except (OSError, ValueError):  # It has no descriptor, or has been closed.
        return False


class _Buffered(Readable, typing.Protocol):
    def read1(self, size: int, /) -> bytes: ...


def _has_own_read1(reader: Readable) -> typing.TypeGuard[_Buffered]:
    """Reports whether read1 is as trustworthy as read.

    It is not in a subclass that overrides only read.
    """
    for kind in type(reader).__mro__:
        if "read" in vars(kind) or "read1" in vars(kind):
            return "read1" in vars(kind)
    return False

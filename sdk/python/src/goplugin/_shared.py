"""The readers, writers and services that the plugin has shared with its host."""

import itertools
import os
import threading
import typing
from collections.abc import Awaitable, Callable, Iterator, Mapping

from google.protobuf.message import Message

from goplugin import _loop
from goplugin._errors import Code, InvalidHandleError
from goplugin._scope import Scope
from goplugin._spec import Binding

_HANDLE_TYPES = frozenset({"goplugin.v1.ReaderHandle", "goplugin.v1.WriterHandle", "goplugin.v1.ServiceHandle"})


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

    def read(self, size: int, scope: Scope) -> bytes | None:
        """Returns no bytes at the end, and None if there are none yet."""
        if self._reader is None:
            raise InvalidHandleError("it is not a reader", Code.INVALID_ARGUMENT)
        # A buffered file's read would wait for all size bytes, which a pipe may be slow to give.
        read = self._reader.read1 if _has_own_read1(self._reader) else self._reader.read
        with self._busy:
            data = _loop.resolve(read(size), scope)
        if isinstance(data, str):
            raise TypeError("a shared reader must give bytes: open the file in binary mode")
        return None if data is None else bytes(data)

    def write(self, data: bytes, scope: Scope) -> int:
        """Returns the number of bytes written, which for a raw file may be too few."""
        if self._writer is None:
            raise InvalidHandleError("it is not a writer", Code.INVALID_ARGUMENT)
        with self._busy:
            written = _loop.resolve(self._writer.write(data), scope)
        return written if isinstance(written, int) else len(data)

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
        if callable(close := getattr(value, "close", None)):
            _loop.resolve(close(), scope)


class _Buffered(Readable, typing.Protocol):
    def read1(self, size: int, /) -> bytes: ...


def _has_own_read1(reader: Readable) -> typing.TypeGuard[_Buffered]:
    """Reports whether read1 is as trustworthy as read. It is not in a subclass that overrides only read."""
    for kind in type(reader).__mro__:
        if "read" in vars(kind) or "read1" in vars(kind):
            return "read1" in vars(kind)
    return False


class Table:
    """The live handles, by id."""

    def __init__(self) -> None:
        self.owner = int.from_bytes(os.urandom(8)) or 1
        self._ids = itertools.count(1)
        self._entries: dict[int, Shared] = {}

    def add(self, shared: Shared) -> int:
        number = next(self._ids)
        self._entries[number] = shared
        return number

    def get(self, number: int) -> Shared:
        if (shared := self._entries.get(number)) is None:
            raise InvalidHandleError(
                "it was released or closed, or its call has ended (to outlast a call, share it with keep=True)"
            )
        return shared

    def binding(self, number: int) -> Binding:
        if (binding := self.get(number).binding) is None:
            raise InvalidHandleError("it is not a service", Code.INVALID_ARGUMENT)
        return binding

    def remove(self, number: int) -> Shared | None:
        return self._entries.pop(number, None)

    def clear(self) -> None:
        self._entries.clear()

    def handles_in(self, message: Message) -> Iterator[int]:
        """Yields the ids of this table's handles in a message, at any depth."""
        if message.DESCRIPTOR.full_name in _HANDLE_TYPES:
            fields = {field.name: value for field, value in message.ListFields()}
            if fields.get("owner") == self.owner:
                yield fields.get("id", 0)
            return
        for field, value in message.ListFields():
            if field.message_type is None:
                continue
            items = [value] if isinstance(value, Message) else value.values() if isinstance(value, Mapping) else value
            for item in items:
                if isinstance(item, Message):
                    yield from self.handles_in(item)

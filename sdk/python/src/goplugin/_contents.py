"""Finds the handles in a message."""

import functools
from collections.abc import Iterable, Iterator, Mapping

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message

_HANDLE_TYPES = frozenset({"goplugin.v1.ReaderHandle", "goplugin.v1.WriterHandle", "goplugin.v1.ServiceHandle"})


@functools.cache
def can_hold_handle(kind: Descriptor) -> bool:
    """Reports whether a type of message has a field for a handle, at any depth."""
    seen: set[str] = set()
    pending = [kind]
    while pending:
        inner = pending.pop()
        if inner.full_name not in seen:
            seen.add(inner.full_name)
            pending += [field.message_type for field in inner.fields if field.message_type]
    return not seen.isdisjoint(_HANDLE_TYPES)


def handles_in(message: Message, owner: int) -> Iterator[int]:
    """Yields the ids of one owner's handles in a message, at any depth."""
    if message.DESCRIPTOR.full_name in _HANDLE_TYPES:
        fields = {field.name: value for field, value in message.ListFields()}
        if fields.get("owner") == owner:
            yield fields.get("id", 0)
        return
    if not can_hold_handle(message.DESCRIPTOR):
        return
    for field, value in message.ListFields():
        if field.message_type is not None and can_hold_handle(field.message_type):
            for item in _items(value):
                yield from handles_in(item, owner)


def _items(value: Message | Mapping[object, Message] | Iterable[Message]) -> Iterable[Message]:
    if isinstance(value, Message):
        return [value]
    return value.values() if isinstance(value, Mapping) else value

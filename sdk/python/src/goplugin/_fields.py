"""Protobuf's wire format, for the few messages of gRPC's own that the runtime exchanges.

Generated code for google.rpc.Status, health and reflection would clash with the official
packages in a plugin that imports those too.
"""

from collections.abc import Iterator

from google.protobuf import empty_pb2, unknown_fields


def encode(number: int, value: int | str | bytes) -> bytes:
    """Returns one field. An integer must not be negative."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def decode(message: bytes) -> Iterator[tuple[int, int | bytes]]:
    """Yields the number and the value of each field."""
    # Every field is unknown to Empty, so protobuf does the parsing.
    fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    for index in range(len(fields)):
        field = fields[index]
        if isinstance(field.data, int | bytes):
            yield field.field_number, field.data


def text(message: bytes, number: int) -> str:
    """Returns a string field, which is empty if it is absent."""
    value = dict(decode(message)).get(number)
    return value.decode(errors="replace") if isinstance(value, bytes) else ""


def _varint(value: int) -> bytes:
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)

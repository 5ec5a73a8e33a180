"""A call's metadata, and the keys in it that are meant for the runtime."""

from collections.abc import Sequence

Metadata = Sequence[tuple[str, str | bytes]]

CALL_KEY = "goplugin-call"
CHAIN_KEY = "goplugin-chain"
HANDLE_KEY = "goplugin-handle"
NESTED_KEY = "goplugin-nested"
WITHIN_KEY = "goplugin-within"

OWN_KEYS = frozenset({CALL_KEY, CHAIN_KEY, HANDLE_KEY, NESTED_KEY, WITHIN_KEY})

_RESERVED_KEYS = frozenset({"content-type", "user-agent", "te", "host", "connection"})
_TRACING_KEYS = frozenset({"grpc-trace-bin", "grpc-tags-bin"})


def is_reserved(key: str) -> bool:
    """Reports whether HTTP/2 or gRPC's protocol has a use of its own for a key."""
    return key in _RESERVED_KEYS or (key.startswith("grpc-") and key not in _TRACING_KEYS)


def sendable(metadata: Metadata) -> Metadata:
    """Leaves the reserved keys out of a response's metadata, where they would describe another call."""
    return [(key, value) for key, value in metadata if not is_reserved(key)]


def marks_in(metadata: Metadata) -> dict[str, str]:
    """Returns the last value of each of the runtime's keys."""
    return {key: str(value) for key, value in metadata if key in OWN_KEYS}


def checked_pair(key: str, value: str | bytes) -> tuple[str, str | bytes]:
    """Returns a pair that gRPC can send.

    gRPC would otherwise fail later, or drop the call, with no word of the key.
    """
    key = key.lower()
    if not key or key.strip("abcdefghijklmnopqrstuvwxyz0123456789-_."):
        raise ValueError(f"the metadata key {key!r} may have only letters, digits, '-', '_' and '.'")
    if not key.endswith("-bin"):
        if not (isinstance(value, str) and value.isascii() and value.isprintable()):
            raise ValueError(f"the metadata {key!r} must be a str of printable ASCII, or have a key that ends in -bin")
        return key, value
    if isinstance(value, str):
        return key, value.encode()
    if not isinstance(value, bytes | bytearray | memoryview):
        raise TypeError(f"the metadata {key!r} must be bytes, not {type(value).__name__}")
    return key, bytes(value)

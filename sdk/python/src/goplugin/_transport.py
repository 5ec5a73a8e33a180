"""What the carriers of calls, gRPC and lanes, have in common."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol, TypeVar

from google.protobuf.message import Message

from goplugin._errors import Code, StatusError
from goplugin._metadata import Metadata
from goplugin._scope import Scope

T_co = TypeVar("T_co", covariant=True)

CONTROL = "/goplugin.wire.v1.Control/"
DEFAULT_MAX_MESSAGE = 256 << 20
MIN_MAX_MESSAGE = 1 << 10
MAX_HEADER = 16 << 20
MAX_INT32 = (1 << 31) - 1


class Keys(NamedTuple):
    """What mutual TLS needs, as PEM."""

    key: bytes
    certificate: bytes
    host_certificate: bytes


class Transport(NamedTuple):
    """The settings that both directions share. Without keys, they are plaintext."""

    keys: Keys | None
    max_message: int

    def serialize(self, message: Message, role: str) -> bytes:
        """Returns the bytes of a request or a response, if they are within the limit."""
        data = message.SerializeToString()
        if len(data) > self.max_message:
            sizes = f"{len(data)} vs. {self.max_message}"
            raise StatusError(Code.RESOURCE_EXHAUSTED, f"the {role} is larger than max ({sizes})")
        return data


class Errand(NamedTuple):
    """A call to the host, as its carrier takes it.

    The end of the scope cancels the call. A stream of requests is read on another thread, and is
    complete only if the scope is still live at its end.
    """

    path: str
    metadata: Metadata
    timeout: float | None
    scope: Scope
    requests: bytes | Iterator[bytes]
    server_streams: bool


class Replies(Protocol[T_co]):
    """The responses of a call. Each way to receive returns None after the last."""

    def receive(self) -> T_co | None: ...

    async def receive_async(self) -> T_co | None: ...

    def close(self) -> None:
        """Cancels the call, unless it has ended."""


class CallFailedError(Exception):
    """A carrier's report of a call that has failed. The status is a google.rpc.Status."""

    def __init__(self, status: bytes) -> None:
        self.status = status

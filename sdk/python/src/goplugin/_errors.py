"""The exceptions that cross between a plugin and its host."""

import enum
from collections.abc import Iterable
from typing import TypeVar

from google.protobuf import any_pb2
from google.protobuf.message import Message

M = TypeVar("M", bound=Message)

DRAINED = "goplugin.drained"
INVALID_HANDLE = "goplugin.invalid_handle"


class Code(enum.IntEnum):
    """The gRPC status codes that stand for a failure."""

    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


class StatusError(Exception):
    """A gRPC status. Raise it to fail a call; a call to the host raises it too.

    Each of the sentinels is the name of an error that a Go host then finds with errors.Is.
    """

    def __init__(
        self, code: Code, message: str = "", *, details: Iterable[Message] = (), sentinels: Iterable[str] = ()
    ) -> None:
        # An error from the host also inherits from its sentinels' classes, whose constructors are
        # unknown.
        Exception.__init__(self, message)
        self.code = Code(code)
        self.message = str(message)
        self.details = tuple(pack(detail) for detail in details)
        self.sentinels = frozenset([sentinels] if isinstance(sentinels, str) else sentinels)

    def __str__(self) -> str:
        return self.message or self.code.name

    def details_of(self, kind: type[M]) -> list[M]:
        """Returns the details that have a type."""
        name = kind.DESCRIPTOR.full_name
        return [kind.FromString(detail.value) for detail in self.details if detail.TypeName() == name]


class InvalidHandleError(StatusError):
    """A handle is unset, has ended, or belongs to another process."""

    def __init__(self, reason: str, code: Code = Code.FAILED_PRECONDITION) -> None:
        super().__init__(code, f"invalid handle: {reason}", sentinels=[INVALID_HANDLE])


def pack(message: Message) -> any_pb2.Any:
    if isinstance(message, any_pb2.Any):
        return message
    packed = any_pb2.Any()
    packed.Pack(message)
    return packed

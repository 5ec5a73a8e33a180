"""Turns an exception into a gRPC status, and a status back into an exception."""

import asyncio
import functools
import os
import traceback
from collections.abc import Iterator, Mapping
from concurrent import futures
from typing import NamedTuple

from google.protobuf import any_pb2

from goplugin import _fields, _text
from goplugin._errors import INVALID_HANDLE, Code, InvalidHandleError, StatusError, pack
from goplugin.wire.v1 import wire_pb2

# A status travels in a header, so its text is bounded.
_MAX_MESSAGE = 1 << 20
_MAX_PANIC = 16 << 10
_MAX_QUOTED = 512
# A status leaves this much room for the headers beside it.
_OTHER_HEADERS = 1 << 10

_BUILTIN_SENTINELS: Mapping[str, type[Exception]] = {
    INVALID_HANDLE: InvalidHandleError,
    "fs.not_exist": FileNotFoundError,
    "fs.exist": FileExistsError,
    "fs.permission": PermissionError,
    "io.closed_pipe": BrokenPipeError,
    "io.unexpected_eof": EOFError,
    "os.deadline_exceeded": TimeoutError,
}

_BUILTIN_CODES: Mapping[Code, type[Exception]] = {
    Code.DEADLINE_EXCEEDED: TimeoutError,
    Code.UNIMPLEMENTED: NotImplementedError,
}

_PLUMBING = (os.path.dirname(__file__), os.path.dirname(futures.__file__))


class HostError(StatusError):
    """The failure of a call to the host."""


class Status(NamedTuple):
    """An exception on its way to the host."""

    code: Code
    message: str
    details: tuple[any_pb2.Any, ...] = ()
    panic: wire_pb2.Panic | None = None

    def serialize(self) -> bytes:
        """Returns a google.rpc.Status."""
        details = (_fields.encode(3, detail.SerializeToString()) for detail in self.details)
        return b"".join([_fields.encode(1, self.code), _fields.encode(2, self.message), *details])

    def fit(self, limit: int) -> "Status":
        """Returns a status within a host's limit on headers, far past which the host hangs up."""
        short = self._replace(message=_clip(self.message, limit // 8))
        # gRPC's protocol sends the text with percent signs, and the whole status again in base 64.
        size = 3 * len(short.message.encode()) + 4 * len(short.serialize()) // 3
        if size + _OTHER_HEADERS <= limit:
            return short
        refusal = f"the details of an error are over the host's limit of {limit} bytes on headers"
        return Status(Code.RESOURCE_EXHAUSTED, f"{refusal}; the error was: {_clip(self.message, _MAX_QUOTED)}")


TIMED_OUT = Status(Code.DEADLINE_EXCEEDED, "the deadline has passed").serialize()


class Errors:
    """The codec for a plugin's errors, which knows its sentinels."""

    def __init__(self, sentinels: Mapping[str, type[Exception]]) -> None:
        self._sentinels = {**_BUILTIN_SENTINELS, **sentinels}

    def encode(self, error: BaseException) -> Status:
        """Returns the status for an exception.

        One that stands for no status and no sentinel is a panic.
        """
        try:
            return self._encode(error)
        except Exception:  # The exception's own code can fail too, as its __str__ may.
            return _panic(error)

    def explain(self, error: BaseException) -> str:
        """Returns the text to print for an exception, which for a panic is its traceback."""
        status = self.encode(error)
        if status.panic is None:
            return _text.line(status.message)
        return "\n".join(_text.traceback_lines(_report(error)))

    def _encode(self, error: BaseException) -> Status:
        if isinstance(error, BaseExceptionGroup):
            # A task group wraps what its tasks raise. The first failure speaks for them, unless one
            # is a panic.
            members = [self.encode(member) for member in error.exceptions]
            return _panic(error) if any(member.panic is not None for member in members) else members[0]
        details: tuple[any_pb2.Any, ...] = ()
        codes = [code for code, kind in _BUILTIN_CODES.items() if isinstance(error, kind)]
        if isinstance(error, StatusError):
            code, details = error.code, error.details
        elif isinstance(error, asyncio.CancelledError):
            code = Code.CANCELLED
        elif codes:
            code = codes[0]
        elif self._names(error):
            code = Code.UNKNOWN
        else:
            return _panic(error)
        names = {name for cause in _causes(error) for name in self._names(cause)}
        own = wire_pb2.ErrorDetail(sentinels=sorted(names))
        if own.ByteSize():
            details = (*details, pack(own))
        return Status(code, _clip(str(error) or type(error).__name__, _MAX_MESSAGE), details)

    def _names(self, error: BaseException) -> set[str]:
        if isinstance(error, HostError):
            # Its classes also stand for its code, which is no sentinel.
            return set(error.sentinels)
        names = {name for name, kind in self._sentinels.items() if isinstance(error, kind)}
        return names | error.sentinels if isinstance(error, StatusError) else names

    def decode(self, status: bytes) -> StatusError:
        """Returns the exception for a google.rpc.Status."""
        fields = list(_fields.decode(status))
        details = [any_pb2.Any.FromString(value) for n, value in fields if n == 3 and isinstance(value, bytes)]
        return self._received(code_of(dict(fields).get(1)), _fields.text(status, 2), details)

    def _received(self, code: Code, message: str, details: list[any_pb2.Any]) -> StatusError:
        own = wire_pb2.ErrorDetail()
        details = [detail for detail in details if not detail.Unpack(own)]
        kinds = [self._sentinels.get(name) for name in own.sentinels] + [_BUILTIN_CODES.get(code)]
        kind = _class_for(tuple(dict.fromkeys(kind for kind in kinds if kind)))
        error = kind.__new__(kind)
        StatusError.__init__(error, code, message, details=details, sentinels=own.sentinels)
        return error


def code_of(number: object) -> Code:
    return next((code for code in Code if code == number), Code.UNKNOWN)


@functools.cache
def _class_for(kinds: tuple[type[Exception], ...]) -> type[StatusError]:
    """Returns a class that an except clause for StatusError, or for any of kinds, catches."""
    bases = [kind for kind in kinds if not any(other is not kind and issubclass(other, kind) for other in kinds)]
    try:
        return type("StatusError", (HostError, *bases), {"__module__": "goplugin", "__str__": StatusError.__str__})
    except TypeError:  # Some built-in exceptions cannot be combined. The error still has its sentinels' names.
        return HostError


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def _report(error: BaseException) -> traceback.TracebackException:
    report = traceback.TracebackException.from_exception(error)
    # The frames that led to the handler say nothing about the fault.
    while len(report.stack) > 1 and os.path.dirname(report.stack[0].filename) in _PLUMBING:
        del report.stack[0]
    return report


def _panic(error: BaseException) -> Status:
    report = _report(error)
    value = _clip(f"{type(error).__name__}: {report}".removesuffix(": "), _MAX_PANIC)
    stack = "".join(report.format())
    if len(stack) > _MAX_PANIC:
        # Python prints the innermost frame last, and a long message after it.
        lines = (_clip(line, _MAX_PANIC // 16) for line in stack.splitlines())
        stack = "\n".join(lines)[-_MAX_PANIC:]
    panic = wire_pb2.Panic(value=value, stack=_clip(stack, 4 * _MAX_PANIC))
    return Status(Code.INTERNAL, f"panic: {value}", (pack(wire_pb2.ErrorDetail(panic=panic)),), panic)


def _clip(text: str, size: int) -> str:
    """Returns at most size bytes of valid UTF-8, which a file's name in a message need not be."""
    data = text.encode(errors="backslashreplace")
    return data.decode() if len(data) <= size else data[: size - 3].decode(errors="ignore") + "..."

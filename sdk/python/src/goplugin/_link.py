"""The connection to a host, for calls back, whichever carrier takes them."""

import contextlib
import contextvars
import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError, Message

from goplugin import _lane
from goplugin._contents import can_hold_handle
from goplugin._delivery import Delivery
from goplugin._errors import Code, StatusError
from goplugin._grpc_client import Channel
from goplugin._lane_client import Lanes
from goplugin._loop import BlockingReplies
from goplugin._metadata import CALL_KEY, WITHIN_KEY, Metadata
from goplugin._scope import Scope
from goplugin._status import TIMED_OUT, Errors, HostError
from goplugin._table import Table
from goplugin._threads import pool
from goplugin._transport import (
    CONTROL,
    DEFAULT_MAX_MESSAGE,
    MAX_HEADER,
    MIN_MAX_MESSAGE,
    CallFailedError,
    Errand,
    Replies,
    Transport,
)
from goplugin.wire.v1 import wire_pb2

M = TypeVar("M", bound=Message)

# This keeps a frozen host from holding up a call that only tidies up.
CLEANUP_SECONDS = 30

_MAX_CHUNK = 256 << 10
# After a failure with one of these codes, the host may have sent responses that never came.
_LOSSY_CODES = frozenset(
    {Code.CANCELLED, Code.DEADLINE_EXCEEDED, Code.RESOURCE_EXHAUSTED, Code.INTERNAL, Code.UNAVAILABLE}
)


class HostCall(NamedTuple):
    """A call to the host. The requests are one message, or a stream of them."""

    path: str
    requests: Message | Iterable[Message]
    scope: Scope
    timeout: float | None = None
    metadata: Metadata = ()
    delivery: Delivery | None = None


class Link:
    """One host. A host that is not built with goplugin has sent no Hello, and cannot be called."""

    def __init__(self, hello: wire_pb2.Hello | None, transport: Transport, errors: Errors, shared: Table) -> None:
        self.hello = hello
        self.errors = errors
        self._transport = transport
        self._shared = shared
        self._channel: Channel | None = None
        self._lanes: Lanes | None = None
        if hello is not None:
            _check_local(hello.address)
            self._channel = Channel(hello.address, transport)
            if any(version in hello.lane_versions for version in _lane.VERSIONS):
                self._lanes = Lanes(hello, transport, self._channel)

    def chunk_size(self) -> int:
        """Returns the most that one read or write moves.

        It leaves room for a status within both sides' limits.
        """
        theirs = (self.hello and self.hello.max_message_size) or DEFAULT_MAX_MESSAGE
        return min(_MAX_CHUNK, self._transport.max_message // 2, max(theirs, MIN_MAX_MESSAGE) // 2)

    def max_header(self) -> int:
        """Returns the host's limit on an error with its details."""
        return (self.hello and self.hello.max_header_size) or MAX_HEADER

    def require_hello(self) -> wire_pb2.Hello:
        if self.hello is None:
            raise HostError(Code.UNIMPLEMENTED, "host services and handles need a host that is built with goplugin")
        return self.hello

    def expect(self, response: type[Message], scope: Scope) -> Delivery:
        """Returns the delivery of a call that is about to be made."""
        return Delivery(scope, self._abandon if can_hold_handle(response.DESCRIPTOR) else None)

    def start(self, call: HostCall, response: type[M], *, server_streams: bool) -> Replies[M]:
        """Starts a call. It does not block."""
        self.require_hello()
        call.scope.raise_if_cancelled()
        if call.timeout is not None and call.timeout <= 0:
            raise self.errors.decode(TIMED_OUT)
        return _Exchange(self, call, response, server_streams)

    def unary(self, call: HostCall, response: type[M]) -> M:
        """Makes a call that has one response."""
        return only(self.start(call, response, server_streams=False))

    def close(self) -> None:
        if self._channel is not None:
            self._channel.close()

    def _carry(self, errand: Errand) -> Replies[bytes]:
        assert self._channel is not None
        replies = self._lanes and self._lanes.start(errand)
        return replies or BlockingReplies(self._channel.call(errand), errand.scope)

    def _serialize(self, request: Message) -> bytes:
        data = self._transport.serialize(request, "request")
        self._shared.lend(request)
        return data

    def _abandon(self, number: int, received: int) -> None:
        """Has the host close the handles that the caller will never see."""
        request = wire_pb2.AbandonedCall(call=number, received=received)
        # The result is dropped, since a host that cannot be told has gone, and its handles with it.
        pool.submit(self.unary, HostCall(CONTROL + "Abandon", request, Scope(), CLEANUP_SECONDS), Empty)


class _Exchange(Generic[M]):
    """The Replies of a call to the host, as messages and exceptions."""

    def __init__(self, link: Link, call: HostCall, response: type[M], server_streams: bool) -> None:
        self._errors = link.errors
        self._call = call
        self._response = response
        # This gets what the stream of requests raises, on its own thread.
        self._failures: list[BaseException] = []
        self._cleanup: contextlib.ExitStack | None = None
        requests: bytes | Iterator[bytes]
        if isinstance(call.requests, Message):
            scope, requests = call.scope, link._serialize(call.requests)
        else:
            source = map(link._serialize, call.requests)
            self._cleanup = contextlib.ExitStack()
            scope = self._cleanup.enter_context(call.scope.child())
            requests = _feed(source, contextvars.copy_context(), self._failures.append, scope)
        timeout = call.scope.limit(call.timeout)
        self._deadline = math.inf if timeout is None else time.monotonic() + timeout
        self._replies = link._carry(Errand(call.path, _metadata_of(call), timeout, scope, requests, server_streams))

    def receive(self) -> M | None:
        try:
            return self._parse(self._replies.receive())
        except CallFailedError as failure:
            error = self._error(failure)
            raise error from error.__cause__

    async def receive_async(self) -> M | None:
        try:
            return self._parse(await self._replies.receive_async())
        except CallFailedError as failure:
            error = self._error(failure)
            raise error from error.__cause__

    def close(self) -> None:
        self._replies.close()
        if self._cleanup is not None:
            self._cleanup.close()

    def _parse(self, data: bytes | None) -> M | None:
        try:
            return None if data is None else self._response.FromString(data)
        except DecodeError as error:
            raise HostError(Code.INTERNAL, f"the response cannot be decoded: {error}") from None

    def _error(self, failure: CallFailedError) -> BaseException:
        call = self._call
        if call.scope.cancelled():
            # The carrier may not have told the scope yet, and its task should be cancelled first.
            call.scope.cancel()
            return call.scope.error()
        if self._failures:
            return self._failures.pop()
        error = self._errors.decode(failure.status)
        if error.code == Code.CANCELLED and time.monotonic() >= self._deadline:
            # The host cancels a call at its deadline, and that news can outrun the plugin's timer.
            return self._errors.decode(TIMED_OUT)
        if call.delivery is not None and error.code not in _LOSSY_CODES:
            call.delivery.complete()
        return error


def only(replies: Replies[M]) -> M:
    """Returns the response of a call that has one, and closes the call."""
    try:
        return _single(replies.receive(), replies.receive())
    finally:
        replies.close()


async def only_async(replies: Replies[M]) -> M:
    try:
        return _single(await replies.receive_async(), await replies.receive_async())
    finally:
        replies.close()


def _single(first: M | None, second: M | None) -> M:
    if first is None or second is not None:
        raise HostError(Code.INTERNAL, "the host did not give exactly one response to a call that has one")
    return first


def _metadata_of(call: HostCall) -> Metadata:
    metadata = list(call.metadata)
    chain = call.scope.handling and call.scope.handling.chain()
    if chain:
        metadata.append((WITHIN_KEY, chain))
    if call.delivery is not None and call.delivery.number is not None:
        metadata.append((CALL_KEY, str(call.delivery.number)))
    return tuple(metadata)


def _feed(
    requests: Iterator[bytes], context: contextvars.Context, fail: Callable[[BaseException], None], scope: Scope
) -> Iterator[bytes]:
    """Yields requests to the carrier's own thread, which would hide an exception from the caller."""
    try:
        yield from iter(lambda: context.run(next, requests, None), None)
    except GeneratorExit:
        raise
    except BaseException as error:
        fail(error)
        scope.cancel()


def _check_local(address: wire_pb2.Address) -> None:
    host = address.address.rpartition(":")[0]
    if address.network == "unix" and address.address:
        return
    if address.network != "tcp" or host not in ("127.0.0.1", "[::1]"):
        where = f"{address.network} {address.address!r}"
        raise StatusError(Code.FAILED_PRECONDITION, f"the host's address, {where}, is not on this machine")

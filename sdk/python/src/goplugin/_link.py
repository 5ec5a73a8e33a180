"""The connection to a host, for calls back."""

import contextlib
import contextvars
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from typing import NamedTuple, TypeVar

import grpc
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message

from goplugin._contents import can_hold_handle
from goplugin._delivery import Delivery
from goplugin._errors import Code, StatusError
from goplugin._metadata import CALL_KEY, WITHIN_KEY, Metadata
from goplugin._scope import Scope
from goplugin._status import Errors, HostError
from goplugin._table import Table
from goplugin._threads import pool
from goplugin.wire.v1 import wire_pb2

M = TypeVar("M", bound=Message)

CONTROL = "/goplugin.wire.v1.Control/"
DEFAULT_MAX_MESSAGE = 256 << 20
MIN_MAX_MESSAGE = 1 << 10
MAX_INT32 = (1 << 31) - 1
# This keeps a frozen host from holding up a call that only tidies up.
CLEANUP_SECONDS = 30

_MAX_CHUNK = 256 << 10
_MAX_HEADER = 16 << 20
# After a failure with one of these codes, the host may have sent responses that never came.
_LOSSY_CODES = frozenset(
    {Code.CANCELLED, Code.DEADLINE_EXCEEDED, Code.RESOURCE_EXHAUSTED, Code.INTERNAL, Code.UNAVAILABLE}
)


class Keys(NamedTuple):
    """What mutual TLS needs, as PEM."""

    key: bytes
    certificate: bytes
    host_certificate: bytes


class Transport(NamedTuple):
    """The settings that both directions share. Without keys, they are plaintext."""

    keys: Keys | None
    max_message: int

    def options(self) -> list[tuple[str, int | str]]:
        return [
            ("grpc.max_receive_message_length", self.max_message),
            ("grpc.max_send_message_length", self.max_message),
            ("grpc.enable_channelz", 0),
            ("grpc.max_metadata_size", _MAX_HEADER),
            ("grpc.absolute_max_metadata_size", _MAX_HEADER),
        ]


class Call(NamedTuple):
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
        self._lock = threading.Lock()
        self._channel: grpc.Channel | None = None
        self._closed = False
        self._pinned: int | None = None
        if hello is not None:
            _check_local(hello.address)
            if hello.address.network == "unix" and hasattr(os, "O_PATH"):
                # The socket stays within reach even if a cleaner of old files removes it before the
                # first call.
                with contextlib.suppress(OSError):
                    self._pinned = os.open(hello.address.address, os.O_PATH)

    def chunk_size(self) -> int:
        """Returns the most that one read or write moves.

        It leaves room for a status within both sides' limits.
        """
        theirs = (self.hello and self.hello.max_message_size) or DEFAULT_MAX_MESSAGE
        return min(_MAX_CHUNK, self._transport.max_message // 2, max(theirs, MIN_MAX_MESSAGE) // 2)

    def max_header(self) -> int:
        """Returns the host's limit on an error with its details."""
        return (self.hello and self.hello.max_header_size) or _MAX_HEADER

    def require_hello(self) -> wire_pb2.Hello:
        if self.hello is None:
            raise HostError(Code.UNIMPLEMENTED, "host services and handles need a host that is built with goplugin")
        return self.hello

    def expect(self, response: type[Message], scope: Scope) -> Delivery:
        """Returns the delivery of a call that is about to be made."""
        return Delivery(scope, self._abandon if can_hold_handle(response.DESCRIPTOR) else None)

    def unary(self, call: Call, response: type[M]) -> M:
        """Makes a call that has one response."""
        with self._running(call, response, server_streams=False) as rpc:
            return rpc.result()

    def stream(self, call: Call, response: type[M]) -> Generator[M, None, None]:
        """Makes a call that has a stream of responses. Closing the generator cancels it."""
        with self._running(call, response, server_streams=True) as rpc:
            yield from rpc

    def close(self) -> None:
        with self._lock:
            self._closed = True
            channel, pinned, self._channel, self._pinned = self._channel, self._pinned, None, None
        if channel is not None:
            channel.close()
        if pinned is not None:
            os.close(pinned)

    @contextlib.contextmanager
    def _running(self, call: Call, response: type[M], *, server_streams: bool) -> Iterator["grpc.Rendezvous[M]"]:
        channel = self._connect()
        call.scope.raise_if_cancelled()
        timeout = min((t for t in (call.timeout, call.scope.remaining()) if t is not None), default=None)
        failures: list[BaseException] = []
        started: Future[grpc.Call] = Future()
        request: bytes | Iterator[bytes]
        if isinstance(call.requests, Message):
            request = self._serialize(call.requests)
            kind = channel.unary_stream if server_streams else channel.unary_unary
        else:
            request = _feed(map(self._serialize, call.requests), contextvars.copy_context(), failures.append, started)
            kind = channel.stream_stream if server_streams else channel.stream_unary
        method = kind(call.path, response_deserializer=response.FromString)
        start = method if server_streams else method.future
        rpc = start(request, timeout=timeout, metadata=_metadata_of(call))
        started.set_result(rpc)
        try:
            with call.scope.watch(rpc.cancel):
                yield rpc
        except (grpc.RpcError, grpc.FutureCancelledError):
            if call.scope.cancelled():
                # gRPC may not have told the scope yet, and its task should be cancelled first.
                call.scope.cancel()
                raise call.scope.error() from None
            error = failures.pop() if failures else self._failure(call, rpc)
            raise error from error.__cause__
        finally:
            rpc.cancel()

    def _serialize(self, request: Message) -> bytes:
        data = request.SerializeToString()
        self._shared.lend(request)
        return data

    def _failure(self, call: Call, rpc: grpc.Call) -> StatusError:
        error = self.errors.from_call(rpc)
        if call.delivery is not None and error.code not in _LOSSY_CODES:
            call.delivery.complete()
        return error

    def _abandon(self, number: int, received: int) -> None:
        """Has the host close the handles that the caller will never see."""
        request = wire_pb2.AbandonedCall(call=number, received=received)
        # The result is dropped, since a host that cannot be told has gone, and its handles with it.
        pool.submit(self.unary, Call(CONTROL + "Abandon", request, Scope(), CLEANUP_SECONDS), Empty)

    def _connect(self) -> grpc.Channel:
        address = self.require_hello().address
        with self._lock:
            if self._closed:
                raise HostError(Code.UNAVAILABLE, "the connection to this host has been closed")
            if self._channel is None:
                self._channel = self._dial(address)
            return self._channel

    def _dial(self, address: wire_pb2.Address) -> grpc.Channel:
        target = address.address
        if address.network == "unix":
            gone = self._pinned is not None and not os.path.exists(target)
            target = unix_target(f"/proc/self/fd/{self._pinned}" if gone else target)
        options = [
            *self._transport.options(),
            ("grpc.default_authority", "localhost"),
            ("grpc.enable_http_proxy", 0),
            ("grpc.enable_retries", 0),
            ("grpc.client_idle_timeout_ms", MAX_INT32),
        ]
        keys = self._transport.keys
        if keys is None:
            return grpc.insecure_channel(target, options)
        credentials = grpc.ssl_channel_credentials(keys.host_certificate, keys.key, keys.certificate)
        return grpc.secure_channel(target, credentials, [*options, ("grpc.ssl_target_name_override", "localhost")])


def unix_target(path: str) -> str:
    """Returns gRPC's name for a socket.

    It is a URI, in which these three characters have meanings.
    """
    return "unix:" + path.replace("%", "%25").replace("?", "%3F").replace("#", "%23")


def _metadata_of(call: Call) -> Metadata:
    metadata = list(call.metadata)
    chain = call.scope.handling and call.scope.handling.chain()
    if chain:
        metadata.append((WITHIN_KEY, chain))
    if call.delivery is not None and call.delivery.number is not None:
        metadata.append((CALL_KEY, str(call.delivery.number)))
    return tuple(metadata)


def _feed(
    requests: Iterator[bytes],
    context: contextvars.Context,
    fail: Callable[[BaseException], None],
    started: Future[grpc.Call],
) -> Iterator[bytes]:
    """Yields requests to gRPC's own thread, which would hide an exception from the caller."""
    try:
        yield from iter(lambda: context.run(next, requests, None), None)
    except GeneratorExit:
        raise
    except BaseException as error:
        fail(error)
        # The call must be cancelled before this returns, or the host would take the stream for
        # complete.
        started.result().cancel()


def _check_local(address: wire_pb2.Address) -> None:
    host = address.address.rpartition(":")[0]
    if address.network == "unix" and address.address:
        return
    if address.network != "tcp" or host not in ("127.0.0.1", "[::1]"):
        where = f"{address.network} {address.address!r}"
        raise StatusError(Code.FAILED_PRECONDITION, f"the host's address, {where}, is not on this machine")

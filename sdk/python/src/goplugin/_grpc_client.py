"""Carries calls to the host over gRPC."""

import contextlib
import os
import threading
from collections.abc import Generator, Iterator
from concurrent.futures import Future

import grpc

from goplugin._errors import Code
from goplugin._scope import Scope
from goplugin._status import Status, code_of
from goplugin._transport import MAX_HEADER, MAX_INT32, CallFailedError, Errand, Transport
from goplugin.wire.v1.wire_pb2 import Address

DETAILS_KEY = "grpc-status-details-bin"


def shared_options(transport: Transport) -> list[tuple[str, int | str]]:
    """Returns the options of both the server and the channel."""
    return [
        ("grpc.max_receive_message_length", transport.max_message),
        ("grpc.max_send_message_length", transport.max_message),
        ("grpc.enable_channelz", 0),
        ("grpc.max_metadata_size", MAX_HEADER),
        ("grpc.absolute_max_metadata_size", MAX_HEADER),
    ]


def unix_target(path: str) -> str:
    """Returns gRPC's name for a socket.

    It is a URI, in which these three characters have meanings.
    """
    return "unix:" + path.replace("%", "%25").replace("?", "%3F").replace("#", "%23")


class Channel:
    """The connection to a host's address, which the first call makes."""

    def __init__(self, address: Address, transport: Transport) -> None:
        self._address = address
        self._transport = transport
        self._lock = threading.Lock()
        self._channel: grpc.Channel | None = None
        self._closed = False
        self._pinned: int | None = None
        if address.network == "unix" and hasattr(os, "O_PATH"):
            # The socket stays within reach even if a cleaner of old files removes it before the
            # first call.
            with contextlib.suppress(OSError):
                self._pinned = os.open(address.address, os.O_PATH)

    def call(self, errand: Errand) -> Generator[bytes, None, None]:
        """Yields the responses. Closing the generator cancels the call."""
        channel = self._connect()
        started: Future[grpc.Call] = Future()
        requests = errand.requests
        if isinstance(requests, bytes):
            kind = channel.unary_stream if errand.server_streams else channel.unary_unary
        else:
            requests = _feed(requests, errand.scope, started)
            kind = channel.stream_stream if errand.server_streams else channel.stream_unary
        method = kind(errand.path)
        start = method if errand.server_streams else method.future
        rpc = start(requests, timeout=errand.timeout, metadata=errand.metadata)
        started.set_result(rpc)
        try:
            with errand.scope.watch(rpc.cancel):
                yield from rpc if errand.server_streams else [rpc.result()]
        except (grpc.RpcError, grpc.FutureCancelledError):
            raise CallFailedError(_status_of(rpc)) from None
        finally:
            rpc.cancel()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            channel, pinned, self._channel, self._pinned = self._channel, self._pinned, None, None
        if channel is not None:
            channel.close()
        if pinned is not None:
            os.close(pinned)

    def _connect(self) -> grpc.Channel:
        with self._lock:
            if self._closed:
                status = Status(Code.UNAVAILABLE, "the connection to this host has been closed")
                raise CallFailedError(status.serialize())
            if self._channel is None:
                self._channel = self._dial()
            return self._channel

    def _dial(self) -> grpc.Channel:
        target = self._address.address
        if self._address.network == "unix":
            gone = self._pinned is not None and not os.path.exists(target)
            target = unix_target(f"/proc/self/fd/{self._pinned}" if gone else target)
        options = [
            *shared_options(self._transport),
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


def _feed(requests: Iterator[bytes], scope: Scope, started: Future[grpc.Call]) -> Iterator[bytes]:
    yield from requests
    if scope.cancelled():
        # The call must be cancelled before this returns, or the host would take the stream for
        # complete.
        started.result().cancel()


def _status_of(rpc: grpc.Call) -> bytes:
    for key, value in rpc.trailing_metadata() or ():
        if key == DETAILS_KEY and isinstance(value, bytes):
            return value
    return Status(code_of(rpc.code().value[0]), rpc.details() or "").serialize()

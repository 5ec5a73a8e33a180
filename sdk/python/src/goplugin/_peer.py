"""What a generated client can be pointed at: the host, or a service that the host has shared."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol, Self, TypeVar

from google.protobuf.message import Message

from goplugin import _loop
from goplugin._delivery import Delivery
from goplugin._errors import InvalidHandleError
from goplugin._link import CLEANUP_SECONDS, HostCall, Link
from goplugin._metadata import HANDLE_KEY, Metadata
from goplugin._scope import Scope, current
from goplugin._spec import Spec
from goplugin._transport import CONTROL, Replies
from goplugin.wire.v1 import wire_pb2

M = TypeVar("M", bound=Message)


class Connection(Protocol):
    """What carries a client's calls."""

    def expect(self, response: type[Message], scope: Scope) -> Delivery: ...

    def start(self, call: HostCall, response: type[M], *, server_streams: bool) -> Replies[M]: ...


class Peer:
    """The other end of a generated client."""

    def __init__(self, link: Callable[[], Connection], context: object, origin: Scope, metadata: Metadata = ()) -> None:
        self._link = link
        # This is the Context that has made the peer. Its module imports this one.
        self._context = context
        self._origin = origin
        self._metadata = metadata

    def _scope(self) -> Scope:
        # A client may be kept from one call to the next. A thread that a handler starts has no
        # current scope.
        return current.get(self._origin)

    def _check_serves(self, spec: Spec) -> None:
        """Raises an error if no client for the service could work."""


class Host(Peer):
    """The program that launched the plugin.

    A host that is not built with goplugin says nothing about itself.
    """

    _link: Callable[[], Link]

    @property
    def name(self) -> str:
        """The host's name."""
        return self._hello().name

    @property
    def version(self) -> str:
        """The host's release."""
        return self._hello().version

    @property
    def features(self) -> Sequence[str]:
        """The features that the host has declared."""
        return tuple(self._hello().features)

    @property
    def services(self) -> Sequence[str]:
        """The full names of the host's services."""
        return tuple(service.name for service in self._hello().services)

    def serves(self, spec: Spec, method: str | None = None) -> bool:
        """Reports whether the host has a service, or a method of it, named as in the .proto."""
        return any(s.name == spec.service and (method is None or method in s.methods) for s in self._hello().services)

    def _hello(self) -> wire_pb2.Hello:
        return self._link().hello or wire_pb2.Hello()


class Opened:
    """A handle that the host has shared."""

    def __init__(self, link: Link, number: int, origin: Scope) -> None:
        self.link = link
        self.number = number
        self.origin = origin
        self._closed = False

    def scope(self) -> Scope:
        return current.get(self.origin)

    def call(self, method: str, request: wire_pb2.HandleRequest, scope: Scope) -> wire_pb2.HandleResponse:
        request.id = self.number
        return self.link.unary(HostCall(CONTROL + method, request, scope), wire_pb2.HandleResponse)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            # A with block often ends after its call was cancelled, and must still release the
            # handle.
            request = wire_pb2.HandleRequest(id=self.number)
            call = HostCall(CONTROL + "Close", request, self.scope().detached(), CLEANUP_SECONDS)
            self.link.unary(call, wire_pb2.HandleResponse)


class SharedService(Peer):
    """The service behind a handle.

    Pass it to a generated client, and close it with `with` or `async with`.
    """

    implementation: object | None = None
    """The object behind a handle that the plugin shared itself, and None if the host shared it."""

    def __init__(
        self,
        connection: Connection,
        context: object,
        origin: Scope,
        services: Sequence[str],
        opened: Opened | None = None,
    ) -> None:
        metadata = () if opened is None else ((HANDLE_KEY, str(opened.number)),)
        super().__init__(lambda: connection, context, origin, metadata)
        self._opened = opened
        self._services = list(services)

    def close(self) -> None:
        """Releases a handle of the host's.

        One of the plugin's own stays open, since the host still holds it.
        """
        if self._opened is not None:
            self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await _loop.offload(self.close, self._scope())

    def _check_serves(self, spec: Spec) -> None:
        if spec.service not in self._services:
            raise InvalidHandleError(f"it is for {self._services}, not {spec.service}")

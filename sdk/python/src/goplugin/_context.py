"""The second argument of every handler."""

from __future__ import annotations

import asyncio
import contextlib
import io
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from goplugin._callbacks import check_callback
from goplugin._endpoint import Endpoint
from goplugin._errors import Code, InvalidHandleError
from goplugin._files import AsyncReader, AsyncWriter, Reader, Writer
from goplugin._local import LocalConnection
from goplugin._metadata import OWN_KEYS, Metadata, checked_pair
from goplugin._peer import Host, Opened, SharedService
from goplugin._scope import Scope, current
from goplugin._spec import Binding
from goplugin._values import Readable, Shared, Writable

if TYPE_CHECKING:
    from goplugin.v1.handles_pb2 import ReaderHandle, ServiceHandle, WriterHandle


class Context:
    """A handler's view of its call, or a hook's of the plugin. The runtime makes it."""

    __slots__ = ("_endpoint", "_header", "_heeds_notice", "_metadata", "_scope", "_trailer")

    def __init__(self, endpoint: Endpoint, scope: Scope, metadata: Metadata = ()) -> None:
        self._endpoint = endpoint
        self._scope = scope
        self._metadata = metadata
        self._heeds_notice = False
        # This becomes None when the header has been sent.
        self._header: list[tuple[str, str | bytes]] | None = []
        self._trailer: list[tuple[str, str | bytes]] = []

    @property
    def host(self) -> Host:
        """The host. Pass it to a generated client to call a host service."""
        endpoint = self._endpoint
        return Host(lambda: endpoint.link, self, self._scope)

    @property
    def metadata(self) -> Sequence[tuple[str, str | bytes]]:
        """The request's metadata, in order. A value is bytes if its key ends in -bin."""
        # A handler that forwards its metadata must not forward the runtime's keys.
        return tuple((key, value) for key, value in self._metadata if key not in OWN_KEYS)

    def add_header(self, key: str, value: str | bytes) -> None:
        """Adds metadata that is sent before the first response."""
        if self._header is None:
            raise RuntimeError("the header went with the first response: use add_trailer")
        self._header.append(checked_pair(key, value))

    def add_trailer(self, key: str, value: str | bytes) -> None:
        """Adds metadata that is sent when the call ends."""
        self._trailer.append(checked_pair(key, value))

    def time_remaining(self) -> float | None:
        """Returns the seconds until the deadline, or None if there is none."""
        return self._scope.remaining()

    @property
    def cancelled(self) -> bool:
        """Whether the call was cancelled, is past its deadline or has ended.

        An async handler's task is cancelled.
        """
        return self._scope.cancelled()

    def raise_if_cancelled(self) -> None:
        """Raises a StatusError if nobody waits for the handler any more."""
        self._scope.raise_if_cancelled()

    def wait_cancelled(self, timeout: float | None = None) -> bool:
        """Blocks a plain handler for up to timeout seconds, and reports if it was cancelled."""
        event = threading.Event()
        with self._scope.watch(event.set):
            return event.wait(timeout)

    @property
    def draining(self) -> bool:
        """Whether handlers should finish, because the process is being replaced or stopped.

        If a handler that yields its responses has asked, and ends once this is true, its caller
        gets goplugin.ErrDrained and can open the stream again.
        """
        self._heeds_notice = True
        return self._endpoint.notice.cancelled()

    def wait_draining(self, timeout: float | None = None) -> bool:
        """Blocks for up to timeout seconds, and reports whether the plugin is draining.

        It raises a StatusError if the call is cancelled.
        """
        event = threading.Event()
        with self._scope.watch(event.set), self._endpoint.notice.watch(event.set):
            event.wait(timeout)
        self.raise_if_cancelled()
        return self.draining

    async def wait_draining_async(self) -> None:
        """Returns once the plugin is draining, and takes no thread meanwhile."""
        self._heeds_notice = True
        loop, event = asyncio.get_running_loop(), asyncio.Event()
        with self._endpoint.notice.watch(lambda: loop.call_soon_threadsafe(event.set)):
            await event.wait()

    @contextlib.contextmanager
    def detached(self) -> Iterator[None]:
        """Frees calls to the host, within the block, from this call's deadline and cancellation."""
        token = current.set(self._scope.detached())
        try:
            yield
        finally:
            current.reset(token)

    def open_reader(self, handle: ReaderHandle) -> io.BufferedReader:
        """Returns a binary file that reads from the host. Closing it closes the host's reader."""
        return Reader(self._open(handle, "ReaderHandle"))

    def open_writer(self, handle: WriterHandle) -> io.RawIOBase:
        """Returns an unbuffered binary file that writes to the host.

        A write takes all its bytes, or raises.
        """
        return Writer(self._open(handle, "WriterHandle"))

    def open_async_reader(self, handle: ReaderHandle) -> AsyncReader:
        """Returns what open_reader does, for an async handler."""
        return AsyncReader(self._open(handle, "ReaderHandle"))

    def open_async_writer(self, handle: WriterHandle) -> AsyncWriter:
        """Returns what open_writer does, for an async handler."""
        return AsyncWriter(self._open(handle, "WriterHandle"))

    def open_service(self, handle: ServiceHandle) -> SharedService:
        """Returns the service behind a handle, to pass to its generated client.

        If the plugin shared the handle itself, the client calls the implementation directly.
        """
        _require_kind(handle, "ServiceHandle")
        if handle.owner != self._endpoint.shared.owner:
            opened = self._open(handle, "ServiceHandle")
            return SharedService(opened.link, self, self._scope, handle.services, opened)
        binding = self._endpoint.shared.binding(handle.id)
        service = SharedService(LocalConnection(binding, self._nested), self, self._scope, [binding.spec.service])
        service.implementation = binding.impl
        return service

    def share_reader(self, file: Readable, *, keep: bool = False) -> ReaderHandle:
        """Lets the host read a binary file, plain or async. Closing the handle closes the file.

        A handle in a response lasts until the host closes it, and is closed if the response is
        lost or the handler fails first. Any other ends with the handler, unless it is shared with
        keep, and its file stays open. The standard streams are never closed.
        """
        from goplugin.v1.handles_pb2 import ReaderHandle

        _require_method(file, "read")
        return ReaderHandle(owner=self._endpoint.shared.owner, id=self._share(Shared(reader=file), keep))

    def share_writer(self, file: Writable, *, keep: bool = False) -> WriterHandle:
        """Lets the host write to a binary file. The handle lasts as share_reader's does."""
        from goplugin.v1.handles_pb2 import WriterHandle

        _require_method(file, "write")
        return WriterHandle(owner=self._endpoint.shared.owner, id=self._share(Shared(writer=file), keep))

    def share_service(
        self, binding: Binding, *, keep: bool = False, on_close: Callable[[], object] | None = None
    ) -> ServiceHandle:
        """Lets the host call an implementation. The handle lasts as share_reader's does.

        Closing the handle calls the implementation's close method, unless that is an RPC, and then
        on_close. Either may be async.
        """
        from goplugin.v1.handles_pb2 import ServiceHandle

        if not isinstance(binding, Binding):
            raise TypeError(f"share_service needs a generated bind function's result, not {type(binding).__name__}")
        if on_close is not None:
            check_callback("on_close", on_close)
        number = self._share(Shared(binding=binding, on_close=on_close), keep)
        return ServiceHandle(owner=self._endpoint.shared.owner, id=number, services=[binding.spec.service])

    def release(self, handle: ReaderHandle | WriterHandle | ServiceHandle) -> None:
        """Ends a handle that the plugin has shared, without closing what is behind it."""
        if handle.owner != self._endpoint.shared.owner:
            raise InvalidHandleError("this plugin did not share it", Code.INVALID_ARGUMENT)
        self._endpoint.shared.remove(handle.id)

    def _open(self, handle: ReaderHandle | WriterHandle | ServiceHandle, kind: str) -> Opened:
        _require_kind(handle, kind)
        link = self._endpoint.link
        if handle.owner == 0:
            raise InvalidHandleError("the field is not set", Code.INVALID_ARGUMENT)
        if handle.owner == self._endpoint.shared.owner:
            raise InvalidHandleError("this side shared it, so use the original", Code.INVALID_ARGUMENT)
        if handle.owner != link.require_hello().handle_owner:
            raise InvalidHandleError("it is not from this plugin's host, and a handle cannot be passed on")
        return Opened(link, handle.id, self._scope)

    def _nested(self, scope: Scope, metadata: Metadata) -> Context:
        """Returns the context of a call that the plugin makes to itself."""
        return Context(self._endpoint, scope, metadata)

    def _share(self, shared: Shared, keep: bool) -> int:
        self._endpoint.link.require_hello()
        # A handler whose call is cancelled may still share: the lost response closes the value.
        return self._endpoint.shared.add(shared, None if keep else self._scope.handling)


def _require_kind(handle: object, kind: str) -> None:
    if type(handle).__name__ != kind:
        raise TypeError(f"the handle must be a {kind}, not {type(handle).__name__}")


def _require_method(file: object, name: str) -> None:
    if isinstance(file, io.TextIOBase) or not hasattr(file, name):
        raise TypeError(f"only a binary file with a {name} method can be shared, not {type(file).__name__}")

"""The service goplugin.wire.v1.Control, with which a host greets the plugin and uses handles."""

import hashlib
import threading
from collections.abc import Callable

from google.protobuf.empty_pb2 import Empty

from goplugin import _lane, _schema, _stacks
from goplugin._context import Context
from goplugin._dispatch import Route
from goplugin._endpoint import Endpoint
from goplugin._errors import Code, StatusError
from goplugin._launch import Config, Plan
from goplugin._link import Link
from goplugin._scope import Scope
from goplugin._spec import Method
from goplugin._threads import pool
from goplugin._transport import CONTROL
from goplugin.wire.v1.wire_pb2 import (
    AbandonedCall,
    HandleCount,
    HandleRequest,
    HandleResponse,
    Hello,
    SchemaDigest,
    SchemaPart,
    SchemaRequest,
    Service,
    Stacks,
    StacksRequest,
)

_METHODS = (
    Method("Hello", "hello", Hello, Hello),
    Method("Start", "start", Empty, Empty),
    Method("ReadSchema", "read_schema", SchemaRequest, SchemaPart),
    Method("Read", "read", HandleRequest, HandleResponse),
    Method("Write", "write", HandleRequest, HandleResponse),
    Method("Close", "close", HandleRequest, HandleResponse),
    Method("Abandon", "abandon", AbandonedCall, Empty),
    Method("CountHandles", "count_handles", Empty, HandleCount),
    Method("Drain", "drain", Empty, Empty),
    Method("Stacks", "stacks", StacksRequest, Stacks),
)


class Control:
    def __init__(self, endpoint: Endpoint, config: Config, plan: Plan, start: Callable[[], None]) -> None:
        self._endpoint = endpoint
        self._config = config
        self._plan = plan
        self._start = start
        self._schemas: dict[str, bytes] = {}

    def routes(self) -> dict[str, Route]:
        return {CONTROL + m.name: Route(CONTROL + m.name, m, self, gated=False) for m in _METHODS}

    def hello(self, hello: Hello, _: Context) -> Hello:
        """Makes the caller this plugin's host."""
        endpoint, config = self._endpoint, self._config
        for required in config.requires:
            if all(service.name != required for service in hello.services):
                message = f"it requires the host service {required}; pass a binding to goplugin.WithHostServices"
                raise StatusError(Code.FAILED_PRECONDITION, message)
        earlier = endpoint.link
        endpoint.link = Link(hello, endpoint.transport, endpoint.errors, endpoint.shared)
        endpoint.shared.end_all()
        earlier.close()
        if endpoint.notice.cancelled():
            endpoint.notice = Scope()  # The process has outlived the host that gave the notice.
        if not config.on_start:
            self._start()
        specs = sorted((binding.spec for binding in self._plan.bindings), key=lambda spec: spec.service)
        self._schemas = _schema.serialize(specs, (service.name for service in hello.services))
        return Hello(
            name=config.name,
            version=config.version,
            features=config.features,
            services=[Service(name=spec.service, methods=[method.name for method in spec.methods]) for spec in specs],
            handle_owner=endpoint.shared.owner,
            lane_versions=_lane.VERSIONS,
            needs_start=bool(config.on_start),
            max_message_size=endpoint.transport.max_message,
            schemas=[
                SchemaDigest(package=p, sha256=hashlib.sha256(data).digest()) for p, data in self._schemas.items()
            ],
        )

    def read_schema(self, request: SchemaRequest, _: Context) -> SchemaPart:
        return SchemaPart(data=self._schemas.get(request.package, b"")[request.offset : request.offset + request.size])

    def start(self, request: Empty, _: Context) -> Empty:
        self._start()
        return request

    def read(self, request: HandleRequest, context: Context) -> HandleResponse:
        shared = self._endpoint.shared.use(request.id)
        size = min(request.size, self._endpoint.link.chunk_size())
        try:
            data = shared.read(size, context._scope) if size else None
        except Exception as error:
            return HandleResponse(status=self._status(error))
        return HandleResponse(data=data, eof=data == b"")

    def write(self, request: HandleRequest, context: Context) -> HandleResponse:
        shared = self._endpoint.shared.use(request.id)
        data, response = request.data, HandleResponse()
        try:
            while response.written < len(data):
                written = shared.write(data[response.written :], context._scope)
                if not written:
                    break
                response.written += written
        except Exception as error:
            response.status = self._status(error)
        return response

    def close(self, request: HandleRequest, context: Context) -> HandleResponse:
        """Succeeds for a handle that has ended, since either side may be the first to end it."""
        shared = self._endpoint.shared.remove(request.id)
        if shared is not None:
            shared.close(context._scope)
        return HandleResponse()

    def abandon(self, request: AbandonedCall, context: Context) -> Empty:
        """Closes the handles that the caller never saw, and replies once the handler returns."""
        if request.call == 0:
            # The notice names no call, only handles in fields that the host's .proto lacks.
            pool.submit(self._endpoint.shared.take_back, list(request.unseen))
            return Empty()
        handler = self._endpoint.ledger.abandon(str(request.call))
        # A value that is slow to close must not keep the call's place.
        pool.submit(self._endpoint.shared.abandon, str(request.call), request.received)
        over = threading.Event()
        with handler.watch(over.set), context._scope.watch(over.set):
            over.wait()
        return Empty()

    def count_handles(self, request: Empty, _: Context) -> HandleCount:
        return HandleCount(live=len(self._endpoint.shared))

    def drain(self, request: Empty, _: Context) -> Empty:
        self._endpoint.notice.cancel()
        return request

    def stacks(self, request: StacksRequest, _: Context) -> Stacks:
        size = min(request.size, self._endpoint.transport.max_message // 2)
        return Stacks(text=_stacks.describe().encode(errors="backslashreplace")[:size])

    def _status(self, error: Exception) -> bytes:
        """Returns the status of a failed read or write.

        One that would not fit in the response fails the call.
        """
        status = self._endpoint.errors.encode(error)
        if status.panic is not None and isinstance(error, OSError):
            # A full disk is how a file fails, and no bug in the plugin.
            status = self._endpoint.errors.encode(StatusError(Code.UNKNOWN, str(error)))
        data = status.serialize()
        if len(data) > self._endpoint.link.chunk_size():
            raise error
        return data

import gc
import threading
import weakref
from types import SimpleNamespace

from google.protobuf.wrappers_pb2 import DESCRIPTOR, BytesValue

from goplugin import _loop
from goplugin._dispatch import Incoming, Router
from goplugin._endpoint import Endpoint
from goplugin._errors import Code
from goplugin._grpc_server import _Call
from goplugin._scope import Scope
from goplugin._spec import Binding, Method, Protocol, Spec
from goplugin._status import Errors
from goplugin._transport import Transport

METHODS = [
    Method("Echo", "echo", BytesValue, BytesValue),
    Method("Flood", "flood", BytesValue, BytesValue, server_streams=True),
]


class Impl:
    def __init__(self):
        self.ran, self.closed = False, threading.Event()

    async def echo(self, request, context):
        self.ran = True
        return request

    async def flood(self, request, context):
        try:
            while True:
                yield request
        finally:
            self.closed.set()


def router_of(impl):
    spec = Spec("a.A", DESCRIPTOR, Protocol("a", 1, "KEY", "value"), METHODS)
    return Router(Endpoint("a", Transport(None, 1000), Errors({})), {}, [Binding(spec, impl)], ())


def test_a_stream_that_is_cancelled_between_responses_raises_nothing_in_grpc():
    impl, on_end = Impl(), []
    rpc = SimpleNamespace(
        time_remaining=lambda: 60,
        invocation_metadata=tuple,
        is_active=lambda: True,
        add_callback=lambda callback: on_end.append(callback) or True,
    )
    router = router_of(impl)
    responses = _Call(router, router.find("/a.A/Flood", {}), {}).stream(b"", rpc)
    assert next(responses) == b""
    rpc.is_active = lambda: False
    on_end.pop()()
    assert impl.closed.wait(60)
    assert list(responses) == []


def test_a_call_that_is_cancelled_before_the_loop_gets_to_it_does_not_run():
    impl, scope = Impl(), Scope()
    router = router_of(impl)
    call = Incoming(router.endpoint, router.find("/a.A/Echo", {}), scope, (), {})
    scope.cancel()
    assert _loop.run(call.respond_async(b"")) is None
    assert (call.status.code, impl.ran) == (Code.CANCELLED, False)


def test_what_has_watched_a_scope_is_freed_without_the_collector():
    class Watcher:
        def __init__(self):
            self.watch = Scope().watch(self.close)

        def close(self):
            pass

    watcher = Watcher()
    with watcher.watch:
        alive = weakref.ref(watcher)
    gc.disable()
    try:
        del watcher
        assert alive() is None
    finally:
        gc.enable()

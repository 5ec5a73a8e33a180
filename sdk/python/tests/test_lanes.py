"""What a Go host never does on a lane, or cannot do at will."""

import asyncio
import os
import queue
import select
import socket
import struct
import threading
import time
from types import SimpleNamespace

import pytest
from google.protobuf import wrappers_pb2
from google.protobuf.wrappers_pb2 import BytesValue

from goplugin import Binding, Code, Method, Protocol, Spec, _lane, _tls
from goplugin._alarms import Alarms
from goplugin._dispatch import Router
from goplugin._endpoint import Endpoint
from goplugin._lane import END, MESSAGE, Lane
from goplugin._lane_server import LaneServer
from goplugin._launch import Plan
from goplugin._listen import Listener
from goplugin._status import Errors
from goplugin._transport import Keys, Transport
from goplugin.wire.v1.wire_pb2 import LaneCall, LaneOffer, LaneRef, LaneResult

pytestmark = pytest.mark.skipif(not _lane.VERSIONS, reason="only Linux has lanes")

PATIENCE = 60
LIMIT = 1 << 20
PROTOCOL = Protocol("a", 1, "COOKIE", "a")
SPEC = Spec(
    "a.A",
    wrappers_pb2.DESCRIPTOR,
    PROTOCOL,
    [
        Method("Echo", "echo", BytesValue, BytesValue),
        Method("Hang", "hang", BytesValue, BytesValue),
        Method("First", "first", BytesValue, BytesValue, client_streams=True),
        Method("Flood", "flood", BytesValue, BytesValue, server_streams=True),
        Method("Burst", "burst", BytesValue, BytesValue, server_streams=True),
    ],
)
HELLO = BytesValue(value=b"hello").SerializeToString()


class Plain:
    def __init__(self):
        self.events = queue.SimpleQueue()

    def echo(self, request, context):
        self.events.put("echo")
        return request

    def hang(self, request, context):
        self.events.put("hanging")
        context.wait_cancelled()
        self.events.put("cancelled")
        return request

    def first(self, requests, context):
        return next(requests)

    def flood(self, request, context):
        try:
            while True:
                self.events.put("made")
                yield request
        finally:
            self.events.put("closed")

    def burst(self, request, context):
        yield from [request] * 100
        context.wait_cancelled()


class Async(Plain):
    async def echo(self, request, context):
        return super().echo(request, context)

    async def hang(self, request, context):
        self.events.put("hanging")
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            self.events.put("cancelled")
        return request

    async def first(self, requests, context):
        return await anext(requests)

    async def flood(self, request, context):
        for response in super().flood(request, context):
            yield response

    async def burst(self, request, context):
        for _ in range(100):
            yield request
        await asyncio.Event().wait()


@pytest.fixture(params=[Plain, Async])
def plugin(request):
    host_key, host_certificate = _tls.new_identity()
    listener = Listener(Plan(PROTOCOL, [PROTOCOL], []), {"PLUGIN_CLIENT_CERT": host_certificate.decode()})
    listener._make_directory(None)
    impl, refs = request.param(), queue.SimpleQueue()
    endpoint = Endpoint("a", Transport(listener.keys, LIMIT), Errors({}))
    server = LaneServer(Router(endpoint, {}, [Binding(SPEC, impl)], ()), listener)
    stream = server.open(iter(refs.get, None), lambda close: True)
    address = LaneOffer.FromString(next(stream)).address.address

    def dial(identity=(host_key, host_certificate)):
        lane = Lane(socket.socket(socket.AF_UNIX), LIMIT)
        lane.dial(_tls.lane_context(Keys(*identity, listener.keys.certificate), server=False), address)
        lane._socket.settimeout(PATIENCE)
        return lane

    yield SimpleNamespace(
        dial=dial, refs=refs, stream=stream, event=lambda: impl.events.get(timeout=PATIENCE), impl=impl
    )
    refs.put(None)
    list(stream)
    assert os.listdir(os.path.dirname(address)) == []
    listener.remove()


def head(method, **fields):
    return LaneCall(method=f"/a.A/{method}", **fields).SerializeToString()


def code_of(frame):
    flags, result, _ = frame
    assert flags == END
    return Errors({}).decode(LaneResult.FromString(result).status).code


def assert_serving(lane):
    lane.send(MESSAGE | END, head("Echo"), HELLO)
    assert lane.read() == (MESSAGE | END, b"", HELLO)


def test_only_the_host_can_open_a_lane(plugin):
    with pytest.raises(OSError, match=r"closed|alert"):
        plugin.dial(_tls.new_identity())
    assert_serving(plugin.dial())


def test_a_unary_call_may_come_in_any_division(plugin):
    lane = plugin.dial()
    for frame in [(0, head("Echo")), (0,), (MESSAGE, b"", HELLO), (END,)]:
        lane.send(*frame)
    assert lane.read() == (MESSAGE | END, b"", HELLO)


@pytest.mark.parametrize(
    ("frames", "code"),
    [
        ([(END, head("Echo"))], Code.INTERNAL),
        ([(MESSAGE, head("Echo"), HELLO), (MESSAGE, b"", HELLO), (END,)], Code.INTERNAL),
        ([(MESSAGE | END, head("Echo"), b"\xff")], Code.INTERNAL),
        ([(MESSAGE, head("Other"), HELLO), (END,)], Code.UNIMPLEMENTED),
    ],
)
def test_a_bad_call_fails_and_the_lane_goes_on(plugin, frames, code):
    lane = plugin.dial()
    for frame in frames:
        lane.send(*frame)
    assert code_of(lane.read()) == code
    assert_serving(lane)


@pytest.mark.parametrize(
    "data",
    [
        struct.pack(">BII", MESSAGE | END, 0, LIMIT + 1),
        struct.pack(">BII", END, 1 << 30, 0),
        struct.pack(">BII", 8, 0, 0),
        struct.pack(">BII", END, 0, 1),
        struct.pack(">BII", END, 1, 0) + b"\xff",
    ],
)
def test_a_broken_rule_closes_the_lane(plugin, data):
    lane = plugin.dial()
    lane._put(data)
    with pytest.raises(ConnectionError):
        lane.read()


def test_a_call_that_ends_early_is_announced_and_its_requests_are_dropped(plugin):
    lane = plugin.dial()
    assert_serving(lane)
    lane.send(MESSAGE, head("First"), HELLO)
    assert lane.read() == (MESSAGE | END, b"", HELLO)
    assert LaneRef.FromString(next(plugin.stream)) == LaneRef(id=lane.id, call=2)
    lane.send(MESSAGE, b"", HELLO)
    lane.send(END)
    assert_serving(lane)


def test_the_host_cancels_a_handler_that_is_not_reading(plugin):
    lane = plugin.dial()
    lane.send(MESSAGE | END, head("Hang"), HELLO)
    assert plugin.event() == "hanging"
    plugin.refs.put(LaneRef(id=lane.id).SerializeToString())
    assert plugin.event() == "cancelled"


def test_a_deadline_needs_no_word_from_the_host(plugin):
    lane = plugin.dial()
    lane.send(MESSAGE | END, head("Hang", timeout=1_000_000), HELLO)
    assert code_of(lane.read()) == Code.DEADLINE_EXCEEDED
    assert_serving(lane)


def test_a_call_that_was_given_up_while_it_lay_unread_does_not_run(plugin):
    lane = plugin.dial()
    lane._socket.shutdown(socket.SHUT_RD)
    lane.send(MESSAGE | END, head("Echo", timeout=10**12, deadline=1), HELLO)
    hangup = select.poll()
    hangup.register(lane, 0)
    assert hangup.poll(PATIENCE * 1000)
    assert plugin.impl.events.empty()


def test_a_clock_that_is_ahead_loses_no_call(plugin):
    lane = plugin.dial()
    lane.send(MESSAGE | END, head("Echo", timeout=10**12, deadline=1), HELLO)
    assert [lane.read(), lane.read()] == [(0, b"", b""), (MESSAGE | END, b"", HELLO)]


def test_a_stream_runs_a_window_ahead_and_no_further(plugin):
    lane, other = plugin.dial(), plugin.dial()
    lane.send(MESSAGE | END, head("Flood"), BytesValue(value=bytes(1 << 19)).SerializeToString())
    assert [plugin.event() for _ in range(8)] == ["made"] * 8
    for _ in range(20):
        assert_serving(other)
    lane.close()
    assert list(iter(plugin.event, "closed")).count("made") <= 2


def test_the_end_of_a_burst_does_not_wait_for_the_handler(plugin, monkeypatch):
    monkeypatch.setattr(_lane, "_BURST_GAP_SECONDS", PATIENCE)
    lane = plugin.dial()
    lane.send(MESSAGE | END, head("Burst"), HELLO)
    assert [lane.read() for _ in range(100)] == [(MESSAGE, b"", HELLO)] * 100


def test_an_alarm_rings_when_it_is_due_unless_it_is_cleared():
    alarms, rung, last = Alarms(), [], threading.Event()
    now = time.monotonic()
    with alarms._changed:
        alarms.set(rung.clear, now + 1e9)
        alarms.set(lambda: (rung.append("late"), last.set()), now + 0.02)
        alarms.set(rung.pop, now + 0.01)
        alarms.clear(rung.pop)
    assert last.wait(PATIENCE)
    assert rung == ["late"]

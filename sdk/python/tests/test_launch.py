import contextlib
import os
import socket
import stat

import grpc
import pytest
from google.protobuf import empty_pb2

from goplugin import Binding, Method, Protocol, Spec
from goplugin._launch import LaunchError, make_plan
from goplugin._listen import Listener
from goplugin._serve import configure
from goplugin._threads import pool


class Impl:
    def do(self, request, context):
        return request


def spec(service, version=1, family="a", preset=""):
    protocol = Protocol(family, version, "COOKIE", family, preset)
    return Spec(service, empty_pb2.DESCRIPTOR, protocol, [Method("Do", "do", empty_pb2.Empty, empty_pb2.Empty)])


@contextlib.asynccontextmanager
async def async_interceptor(call):
    yield


def bind(*args, **kwargs):
    return Binding(spec(*args, **kwargs), Impl())


def plan_for(env, *bindings):
    return make_plan(configure(bindings or [bind("a.A")], {}), {"COOKIE": "a", **env})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"on_stop": print}, "no option 'on_stop'; it has name, "),
        ({"features": "gzip"}, r"pass \['gzip'\]"),
        ({"requires": spec("a.A")}, "list of generated specs"),
        ({"on_start": None}, "on_start must be a function"),
        ({"sentinels": {"x": KeyError()}}, "must be an exception class"),
        ({"max_message_size": 10}, "at least 1024"),
        ({"max_message_size": 1e6}, "must be an int"),
        ({"version": 1.0}, "must be a str, not 1.0"),
        ({"grace_period": -1}, "0 or more"),
        ({"grace_period": "5"}, "number of seconds"),
        ({"grace_period": 1e300}, "number of seconds"),
        ({"name": 0}, "must be a str, not 0"),
        ({"features": None}, "features must be a list"),
        ({"sentinels": [KeyError]}, "sentinels must be a dict"),
        ({"sentinels": {KeyError: KeyError}}, "must be a name"),
        ({"on_shutdown": lambda: None}, "on_shutdown must be a function that takes a Context"),
        ({"on_start": lambda context: (yield)}, "on_start must not yield"),
        ({"server_interceptors": contextlib.nullcontext}, "server_interceptors must be a list"),
        ({"server_interceptors": [lambda call: (yield)]}, "decorate it with @contextlib.contextmanager"),
        ({"client_interceptors": [async_interceptor]}, "even for async handlers"),
        ({"client_interceptors": [lambda: None]}, "must be a function that takes a Call"),
    ],
)
def test_a_bad_option_says_what_to_do(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        configure([bind("a.A")], options)


@pytest.mark.parametrize(
    ("bindings", "message"),
    [
        (list, "generated bind function"),
        (lambda: [Impl()], "generated bind function"),
        (lambda: [Binding(spec("a.A"), Impl)], r"pass Impl\(\)"),
        (lambda: [Binding(spec("a.A"), object())], "subclass its generated class"),
        (lambda: [bind("a.A"), bind("a.A")], "a.A is bound twice"),
        (lambda: [bind("a.A", preset="pulumi")], "cannot use preset=pulumi"),
    ],
)
def test_a_bad_binding_says_what_to_do(bindings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        configure(bindings(), {})


def test_requirements_can_come_from_a_generator():
    assert configure([bind("a.A")], {"requires": (spec(name) for name in ["b.B"])}).requires == ["b.B"]


def test_a_handler_that_is_named_as_in_grpcio_is_refused():
    generated = {"__name__": "a_goplugin"}
    exec("class A:\n def do(self, request, context): raise NotImplementedError", generated)
    for bases in ((), (generated["A"],)):
        with pytest.raises(TypeError, match=r"Mine\.Do would never be called: name it do"):
            Binding(spec("a.A"), type("Mine", bases, {"Do": Impl.do})())
    both = type("Both", (Impl,), {"Do": Impl.do})()
    assert Binding(spec("a.A"), both).impl is both


@pytest.mark.parametrize(("offered", "want"), [("1,3,2", 2), ("0, x", 0), ("7", 0), ("", 0)])
def test_negotiation(offered, want):
    plan = plan_for({"PLUGIN_PROTOCOL_VERSIONS": offered}, bind("a.v2.A", 2), bind("a.v0.A", 0), bind("b.B", 3, "b"))
    assert plan.protocol.version == want
    assert [binding.spec.service for binding in plan.bindings] == [f"a.v{want}.A", "b.B"]


def test_an_inherited_token_does_not_make_the_host_ours():
    assert plan_for({"GOPLUGIN_HOST": "e3b0c44298fc1c14"}).our_host
    assert not plan_for({"GOPLUGIN_HOST": "e3b0c44298fc1c14", "PLUGIN_CLIENT_CERT": "another"}).our_host


def test_a_bad_certificate_is_named():
    with pytest.raises(LaunchError, match="PLUGIN_CLIENT_CERT is not a PEM certificate"):
        Listener(plan_for({}), {"PLUGIN_CLIENT_CERT": "nonsense"})


def test_a_group_gets_the_socket():
    listener, server = Listener(plan_for({}), {"PLUGIN_UNIX_SOCKET_GROUP": str(os.getgid())}), grpc.server(pool)
    listener.bind(server)
    path = listener.handshake().split("|")[3]
    assert [stat.S_IMODE(os.stat(p).st_mode) for p in (path, os.path.dirname(path))] == [0o660, 0o710]
    listener.remove()
    assert not os.path.exists(os.path.dirname(path))


def test_a_port_that_is_taken_is_skipped():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        listener = Listener(plan_for({}), {"PLUGIN_MIN_PORT": str(port), "PLUGIN_MAX_PORT": str(min(port + 50, 65535))})
        listener._bind_port(grpc.server(pool))
    network, address = listener.handshake().split("|")[2:4]
    assert network == "tcp"
    assert port < int(address.removeprefix("127.0.0.1:")) <= port + 50

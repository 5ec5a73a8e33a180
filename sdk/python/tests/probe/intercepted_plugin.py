"""A plugin with interceptors on both sides. Its handlers relay each call to the host.

It prints what the interceptors have seen when the outermost ends. PROBE_ASYNC picks its handlers.
"""

import contextlib
import contextvars
import functools
import os
from collections.abc import Iterator

from probe.v1 import probe_goplugin
from probe.v1.probe_goplugin import AsyncProbeClient, ProbeClient
from probe.v1.probe_pb2 import Message

from goplugin import Call, Code, StatusError

span = contextvars.ContextVar("span", default="")
events = contextvars.ContextVar("events")


@contextlib.contextmanager
def trace(side, call):
    """Nests a span in the current one, or in the caller's."""
    if side == "server":
        events.set([])
    seen = events.get()
    token = span.set(f"{span.get() or dict(call.metadata).get('span')}>{side}")
    call.metadata.append(("span", span.get()))
    call.on_request(lambda message: seen.append(f"{side}:request"))
    call.on_response(lambda message: seen.append(f"{side}:response"))
    try:
        yield
    except Exception as error:
        seen.append(f"{side}:{error.code.name if isinstance(error, StatusError) else type(error).__name__}")
        raise
    finally:
        span.reset(token)
        if side == "server":
            call.context.add_trailer("method", call.method)
            print("saw", *seen)


@contextlib.contextmanager
def meddle(side, call):
    """Does as the metadata of the host's call says."""
    wish = dict(call.context.metadata).get(side)

    def object_to(message):
        raise StatusError(Code.INVALID_ARGUMENT, "objection")

    if wish == "refuse":
        raise StatusError(Code.PERMISSION_DENIED, "refused")
    if wish == "object_to_request":
        call.on_request(object_to)
    if wish == "object_to_response":
        call.on_response(object_to)
    try:
        yield
    except Exception:
        if wish != "swallow":
            raise
    if wish == "fail_afterwards":
        raise StatusError(Code.ABORTED, "afterwards")


@contextlib.contextmanager
def map_errors(call: Call) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise StatusError(Code.NOT_FOUND, f"there is no {error}") from error


class AnnouncedFile:
    def read(self, size):
        return b""

    def close(self):
        print("the file was closed")


def finish(reply, context):
    if reply.op == "raise":
        raise KeyError(reply.op)
    if reply.op == "explode":
        raise ValueError(reply.op)
    if reply.op == "share":
        reply.readers.append(context.share_reader(AnnouncedFile()))
    if reply.op == "share_service":
        reply.services["probe"].CopyFrom(context.share_service(probe_goplugin.bind_probe(handlers)))
    return Message(text=f"{reply.text} {span.get()}", readers=reply.readers, services=reply.services)


class Plain(probe_goplugin.Probe):
    def do(self, request, context):
        return finish(ProbeClient(context.host).do(request), context)

    def down(self, request, context):
        for reply in ProbeClient(context.host).down(request):
            yield finish(reply, context)

    def up(self, requests, context):
        return finish(ProbeClient(context.host).up(requests), context)

    def both(self, requests, context):
        for reply in ProbeClient(context.host).both(requests):
            yield finish(reply, context)

    def repeatable(self, request, context):
        with contextlib.closing(ProbeClient(context.host).down(request)) as replies:
            return next(replies)


class Async(probe_goplugin.AsyncProbe):
    async def do(self, request, context):
        return finish(await AsyncProbeClient(context.host).do(request), context)

    async def down(self, request, context):
        async for reply in AsyncProbeClient(context.host).down(request):
            yield finish(reply, context)

    async def up(self, requests, context):
        return finish(await AsyncProbeClient(context.host).up(requests), context)

    async def both(self, requests, context):
        async for reply in AsyncProbeClient(context.host).both(requests):
            yield finish(reply, context)

    async def repeatable(self, request, context):
        async with contextlib.aclosing(AsyncProbeClient(context.host).down(request)) as replies:
            return await anext(replies)


handlers = Async() if os.environ.get("PROBE_ASYNC") else Plain()
probe_goplugin.serve_probe(
    handlers,
    server_interceptors=[functools.partial(trace, "server"), functools.partial(meddle, "server"), map_errors],
    client_interceptors=[functools.partial(trace, "client"), functools.partial(meddle, "client")],
)

#!/usr/bin/env python3
"""Passes each call on to the host. Its interceptors carry the W3C trace context, and log each span."""

import contextlib
import contextvars
import logging
import secrets

from echo.v1 import echo_goplugin
from echo.v1.echo_goplugin import EchoClient

# The traceparent of the span in which the code runs.
current = contextvars.ContextVar("traceparent")


@contextlib.contextmanager
def child_span(kind, call, parent):
    version, trace, parent_id, flags = parent.split("-")
    span_id = secrets.token_hex(8)
    try:
        yield f"{version}-{trace}-{span_id}-{flags}"
    finally:
        logging.info("python span %s %s trace %s parent %s id %s", kind, call.method[1:], trace, parent_id, span_id)


@contextlib.contextmanager
def trace_handlers(call):
    with child_span("server", call, dict(call.metadata)["traceparent"]) as span:
        token = current.set(span)
        try:
            yield
        finally:
            current.reset(token)


@contextlib.contextmanager
def trace_calls_to_host(call):
    with child_span("client", call, current.get()) as span:
        call.metadata.append(("traceparent", span))
        yield


class Echo(echo_goplugin.Echo):
    def say(self, request, context):
        return EchoClient(context.host).say(request)

    def split(self, request, context):
        yield from EchoClient(context.host).split(request)

    def join(self, requests, context):
        return EchoClient(context.host).join(requests)

    def chat(self, requests, context):
        yield from EchoClient(context.host).chat(requests)


echo_goplugin.serve_echo(Echo(), server_interceptors=[trace_handlers], client_interceptors=[trace_calls_to_host])

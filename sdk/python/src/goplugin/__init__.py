"""Write a plugin for a goplugin or hashicorp/go-plugin host.

protoc-gen-goplugin, with lang=python, writes a base class and a serve function for each
service. A plugin subclasses the first and calls the second.

In a process that a host has launched, importing this package sends stdout to stderr until
the handshake has been printed, so that nothing else can be taken for it.
"""

from typing import Final

from goplugin import _startup

with _startup.importing():
    from goplugin import _logs
    from goplugin._client import AsyncClient, CallOptions, Client
    from goplugin._context import Context
    from goplugin._errors import Code, InvalidHandleError, StatusError
    from goplugin._files import AsyncReader, AsyncWriter
    from goplugin._intercept import Call, Interceptor
    from goplugin._peer import Host, Peer, SharedService
    from goplugin._serve import ServeOptions, serve
    from goplugin._spec import Binding, Method, Protocol, Spec

_logs.mark_default_level()

__all__ = [
    "SUPPORTS_GENERATED_CODE_V1",
    "AsyncClient",
    "AsyncReader",
    "AsyncWriter",
    "Binding",
    "Call",
    "CallOptions",
    "Client",
    "Code",
    "Context",
    "Host",
    "Interceptor",
    "InvalidHandleError",
    "Method",
    "Peer",
    "Protocol",
    "ServeOptions",
    "SharedService",
    "Spec",
    "StatusError",
    "serve",
]

SUPPORTS_GENERATED_CODE_V1: Final = True
"""Generated code refers to this, so that a runtime that is too old for it fails on import."""

"""What generated code tells the runtime about a service."""

from collections.abc import Sequence
from inspect import ismethod
from typing import NamedTuple

from google.protobuf.descriptor import FileDescriptor
from google.protobuf.message import Message


class Protocol(NamedTuple):
    """The handshake of one version of one family of plugins."""

    family: str
    version: int
    cookie_key: str
    cookie_value: str
    preset: str = ""


class Method(NamedTuple):
    """One RPC. The timeout, in seconds, applies to a call that has no other deadline."""

    name: str
    attribute: str
    request: type[Message]
    response: type[Message]
    client_streams: bool = False
    server_streams: bool = False
    timeout: float | None = None


class Spec(NamedTuple):
    """A service: its full name, the file that declares it, its handshake and its methods."""

    service: str
    file: FileDescriptor
    protocol: Protocol
    methods: Sequence[Method]


class Binding:
    """An implementation of a service, ready to be served or shared."""

    def __init__(self, spec: Spec, impl: object) -> None:
        if isinstance(impl, type):
            raise TypeError(f"{spec.service} needs an instance, not a class: pass {impl.__name__}()")
        _check_spelling(spec, impl)
        if spec.methods and not any(hasattr(impl, method.attribute) for method in spec.methods):
            raise TypeError(f"{type(impl).__name__} has no method of {spec.service}: subclass its generated class")
        self.spec = spec
        self.impl = impl


def _check_spelling(spec: Spec, impl: object) -> None:
    """Refuses a handler that is named as in the .proto file, since nothing would ever call it."""
    for method in spec.methods:
        if not ismethod(getattr(impl, method.name, None)) or any(m.attribute == method.name for m in spec.methods):
            continue
        handler = getattr(impl, method.attribute, None)
        # A handler from a generated module is the base class's, which answers UNIMPLEMENTED.
        if handler is None or str(getattr(handler, "__module__", "")).endswith("_goplugin"):
            raise TypeError(f"{type(impl).__name__}.{method.name} would never be called: name it {method.attribute}")

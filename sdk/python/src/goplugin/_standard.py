"""The services that gRPC's tools and hashicorp/go-plugin's hosts expect of any plugin."""

from collections.abc import Callable, Iterator, Sequence

import grpc

from goplugin import _fields
from goplugin._errors import Code
from goplugin._output import Backlog
from goplugin._schema import with_imports
from goplugin._spec import Spec
from goplugin.wire.v1 import wire_pb2

_SERVING = 1
_STDOUT = 1

# These are the fields of gRPC's ServerReflectionRequest.
_BY_FILENAME, _BY_SYMBOL, _LIST_SERVICES = 3, 4, 7
# These are the fields of its ServerReflectionResponse.
_ORIGINAL_REQUEST, _FILES, _SERVICES, _ERROR = 2, 4, 6, 7


def handlers(
    specs: Sequence[Spec], shut_down: Callable[[], None], stdout: Backlog | None
) -> dict[str, grpc.RpcMethodHandler]:
    """Returns the handlers by path. Their messages are bytes."""

    def shutdown(_request: bytes, _rpc: grpc.ServicerContext) -> bytes:
        shut_down()
        return b""

    def stream_stdio(_request: bytes, rpc: grpc.ServicerContext) -> Iterator[bytes]:
        if stdout is not None:
            for chunk in stdout.read(rpc.add_callback):
                yield wire_pb2.StdioData(channel=_STDOUT, data=chunk).SerializeToString()

    def reflect(requests: Iterator[bytes], _rpc: grpc.ServicerContext) -> Iterator[bytes]:
        for request in requests:
            yield _fields.encode(_ORIGINAL_REQUEST, request) + _reflect(specs, request)

    reflection = grpc.stream_stream_rpc_method_handler(reflect)
    return {
        "/plugin.GRPCController/Shutdown": grpc.unary_unary_rpc_method_handler(shutdown),
        "/plugin.GRPCStdio/StreamStdio": grpc.unary_stream_rpc_method_handler(stream_stdio),
        "/grpc.health.v1.Health/Check": grpc.unary_unary_rpc_method_handler(_check_health),
        "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo": reflection,
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": reflection,
    }


def _check_health(request: bytes, rpc: grpc.ServicerContext) -> bytes:
    if _fields.text(request, 1) not in ("", "plugin"):
        rpc.abort(grpc.StatusCode.NOT_FOUND, "unknown service")
    return _fields.encode(1, _SERVING)


def _reflect(specs: Sequence[Spec], request: bytes) -> bytes:
    asked, pool = dict(_fields.decode(request)), specs[0].file.pool
    if _LIST_SERVICES in asked:
        names = sorted(spec.service for spec in specs)
        return _fields.encode(_SERVICES, b"".join(_fields.encode(1, _fields.encode(1, name)) for name in names))
    try:
        if _BY_FILENAME in asked:
            file = pool.FindFileByName(_fields.text(request, _BY_FILENAME))
        elif _BY_SYMBOL in asked:
            symbol = _fields.text(request, _BY_SYMBOL)
            # Not every implementation of protobuf finds a method by its name.
            methods = {f"{spec.service}.{method.name}": spec.service for spec in specs for method in spec.methods}
            file = pool.FindFileContainingSymbol(methods.get(symbol, symbol))
        else:
            return _error(Code.UNIMPLEMENTED, "this plugin lists services, and finds files by name and by symbol")
    except KeyError as error:
        return _error(Code.NOT_FOUND, str(error))
    return _fields.encode(_FILES, b"".join(_fields.encode(1, f.serialized_pb) for f in with_imports([file])))


def _error(code: Code, message: str) -> bytes:
    return _fields.encode(_ERROR, _fields.encode(1, code) + _fields.encode(2, message))

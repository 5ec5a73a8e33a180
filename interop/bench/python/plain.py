#!/usr/bin/env python3
"""The benchmark's plugin in plain grpcio, with mutual TLS: the least that docs/protocol.md asks for."""

import base64
import datetime
import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import grpc
from bench.v1.bench_pb2 import Data, Size
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

stopping = threading.Event()


def echo(request: Data, context: grpc.ServicerContext) -> Data:
    return request


def stream(request: Size, context: grpc.ServicerContext) -> Iterator[Data]:
    chunk = Data(data=bytes(32 << 10))
    for _ in range(request.size):
        yield chunk


def shutdown(request: bytes, context: grpc.ServicerContext) -> bytes:
    stopping.set()
    return b""


def listen(server: grpc.Server, path: str) -> str:
    """Listens with a new certificate, and returns that as the handshake has it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "localhost")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(hours=1))
        .not_valid_after(now + datetime.timedelta(days=365))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pair = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()), certificate.public_bytes(Encoding.PEM)
    host = os.environ["PLUGIN_CLIENT_CERT"].encode()
    server.add_secure_port("unix:" + path, grpc.ssl_server_credentials([pair], host, require_client_auth=True))
    return base64.b64encode(certificate.public_bytes(Encoding.DER)).decode().rstrip("=")


def main() -> None:
    if os.environ.get("GOPLUGIN_COOKIE") != "bench":
        sys.exit("This binary is a plugin for the benchmark.")
    bench = {
        "Echo": grpc.unary_unary_rpc_method_handler(echo, Data.FromString, Data.SerializeToString),
        "Stream": grpc.unary_stream_rpc_method_handler(stream, Size.FromString, Data.SerializeToString),
    }
    controller = {"Shutdown": grpc.unary_unary_rpc_method_handler(shutdown)}
    handlers = [
        grpc.method_handlers_generic_handler("bench.v1.Bench", bench),
        grpc.method_handlers_generic_handler("plugin.GRPCController", controller),
    ]
    server = grpc.server(ThreadPoolExecutor(), handlers, options=[("grpc.max_receive_message_length", 256 << 20)])
    path = os.path.join(os.environ["PLUGIN_UNIX_SOCKET_DIR"], "s")
    certificate = listen(server, path)
    server.start()
    print(f"1|1|unix|{path}|grpc|{certificate}", flush=True)
    stopping.wait()
    server.stop(grace=1).wait()


main()

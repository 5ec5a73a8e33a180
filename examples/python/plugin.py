#!/usr/bin/env python3
"""The greeter plugin in plain grpcio. docs/protocol.md explains each step."""

import base64
import datetime
import json
import os
import signal
import sys
import tempfile
import threading
from concurrent import futures

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from greet.v1 import greet_pb2

COOKIE_KEY, COOKIE_VALUE, VERSION = "GOPLUGIN_COOKIE", "greet", 1


def greet(request, context):
    if not request.name:
        # A crash on purpose, as in the Go plugin, for the host to survive.
        print("nobody to greet", file=sys.stderr, flush=True)
        os._exit(2)
    if request.name.isspace():
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the name is blank")
    log("info", "greeting", name=request.name)
    return greet_pb2.GreetResponse(greeting=f"Hello from Python, {request.name}!")


def log(level, message, **attributes):
    """Writes a record that reaches the host's logger with its level and attributes."""
    record = {**attributes, "@level": level, "@message": message}
    sys.stderr.write(json.dumps(record) + "\n")
    sys.stderr.flush()


def new_identity():
    """Returns a fresh P-256 key and its self-signed certificate."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "localhost")])
    now = datetime.datetime.now(datetime.timezone.utc)
    roles = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(hours=1))
        .not_valid_after(now + datetime.timedelta(days=3650))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        .add_extension(x509.ExtendedKeyUsage(roles), critical=False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    return key, certificate


def listen(server, path):
    """Listens on a Unix socket, and returns the handshake's certificate field."""
    host_certificate = os.environ.get("PLUGIN_CLIENT_CERT")
    if not host_certificate:
        server.add_insecure_port("unix:" + path)
        return ""
    key, certificate = new_identity()
    pem = serialization.Encoding.PEM
    key_pem = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    credentials = grpc.ssl_server_credentials(
        [(key_pem, certificate.public_bytes(pem))],
        root_certificates=host_certificate.encode(),
        require_client_auth=True,
    )
    server.add_secure_port("unix:" + path, credentials)
    return base64.b64encode(certificate.public_bytes(serialization.Encoding.DER)).decode().rstrip("=")


def main():
    if os.environ.get(COOKIE_KEY) != COOKIE_VALUE:
        sys.exit("This binary is a plugin for the greeter host, which runs it.")

    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the host.
    stopping = threading.Event()

    def shutdown(request, context):
        stopping.set()
        return b""  # An empty message.

    unary = grpc.unary_unary_rpc_method_handler
    services = {
        "greet.v1.Greeter": {
            "Greet": unary(greet, greet_pb2.GreetRequest.FromString, greet_pb2.GreetResponse.SerializeToString),
        },
        "plugin.GRPCController": {"Shutdown": unary(shutdown)},
        # The bytes of HealthCheckResponse(status=SERVING), which spare a dependency.
        "grpc.health.v1.Health": {"Check": unary(lambda request, context: b"\x08\x01")},
    }
    handlers = [grpc.method_handlers_generic_handler(name, methods) for name, methods in services.items()]
    server = grpc.server(futures.ThreadPoolExecutor(), handlers)

    with tempfile.TemporaryDirectory(dir=os.environ.get("PLUGIN_UNIX_SOCKET_DIR")) as directory:
        path = os.path.join(directory, "s")
        certificate = listen(server, path)
        server.start()
        print(f"1|{VERSION}|unix|{path}|grpc|{certificate}", flush=True)
        stopping.wait()
        server.stop(grace=1).wait()


if __name__ == "__main__":
    main()

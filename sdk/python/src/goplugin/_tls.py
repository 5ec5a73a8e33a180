"""The key and the certificate of one launch."""

import contextlib
import datetime
import os
import ssl
from collections.abc import Iterator

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from goplugin._transport import Keys


def new_identity() -> tuple[bytes, bytes]:
    """Returns a key and its self-signed certificate, as PEM.

    Every known peer accepts a P-256 key.
    """
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "localhost")])
    # The plugin is also a client, when it calls its host.
    roles = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        # The key lasts for one launch, so dates would add nothing but a failure when the clock is
        # wrong.
        .not_valid_before(datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC))
        .not_valid_after(datetime.datetime(9999, 12, 31, tzinfo=datetime.UTC))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        .add_extension(x509.ExtendedKeyUsage(roles), critical=False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()), certificate.public_bytes(Encoding.PEM)


def check_certificate(pem: bytes) -> None:
    """Raises ValueError unless pem is a certificate."""
    x509.load_pem_x509_certificate(pem)


def lane_context(keys: Keys | None, *, server: bool) -> ssl.SSLContext | None:
    """Returns the TLS of lanes, which like gRPC's trusts only the host's certificate."""
    if keys is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(cadata=keys.host_certificate.decode())
    if server:
        context.num_tickets = 0
    with _piped(keys.certificate) as certificate, _piped(keys.key) as key:
        context.load_cert_chain(certificate, key)
    return context


@contextlib.contextmanager
def _piped(data: bytes) -> Iterator[str]:
    """Gives a path from which a little data can be read once.

    Package ssl takes a key only from a path, and a key must not touch a disk.
    """
    source, sink = os.pipe()
    with open(source, "rb"):
        with open(sink, "wb") as file:
            file.write(data)
        yield f"/proc/self/fd/{source}"


def der_base64(pem: bytes) -> str:
    """Returns the DER of a key or a certificate, in padded base64 with no line breaks."""
    return "".join(line for line in pem.decode().splitlines() if not line.startswith("-----"))

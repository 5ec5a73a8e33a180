"""The plugin's socket, and the text that leads a host to it."""

import contextlib
import itertools
import os
import socket
import sys
from collections.abc import Iterator, Mapping

import grpc

from goplugin import _tls
from goplugin._grpc_client import unix_target
from goplugin._launch import LaunchError, Plan, describe_protocol, numbers
from goplugin._text import shell_word
from goplugin._transport import Keys

# macOS has the shortest limit on the path of a socket.
_MAX_SOCKET_PATH = 103
_ATTACH_FILE = "attach.json"


class Listener:
    """Where the plugin listens, and with which keys."""

    def __init__(self, plan: Plan, env: Mapping[str, str]) -> None:
        self._plan = plan
        self._env = env
        self._network = self._address = self._directory = ""
        self._others: set[str] = set()
        self._numbers = itertools.count(1)
        self.keys: Keys | None = None
        if plan.waiting_as:
            # There is no host yet to make its own identity.
            self._host_key, host_certificate = _tls.new_identity()
        else:
            host_certificate = env.get("PLUGIN_CLIENT_CERT", "").encode()
        if not host_certificate:
            return
        try:
            _tls.check_certificate(host_certificate)
        except ValueError as error:
            raise LaunchError(f"PLUGIN_CLIENT_CERT is not a PEM certificate: {error}") from None
        self.keys = Keys(*_tls.new_identity(), host_certificate)

    def bind(self, server: grpc.Server) -> None:
        try:
            if sys.platform == "win32":
                self._bind_port(server)
            else:
                self._bind_socket(server)
        except (OSError, RuntimeError, LookupError) as error:
            raise LaunchError(f"the plugin cannot listen: {error}") from None

    @contextlib.contextmanager
    def another(self) -> Iterator[socket.socket]:
        """Listens on a further Unix socket, beside the first."""
        path = os.path.join(self._directory, f"p{next(self._numbers)}")
        with socket.socket(socket.AF_UNIX) as listening:
            listening.bind(path)
            self._others.add(path)
            try:
                self._give_to_group(path, 0o660)
                listening.listen()
                yield listening
            finally:
                with contextlib.suppress(OSError):
                    os.unlink(path)
                self._others.discard(path)

    def remove(self) -> None:
        if self._directory:
            for path in (self._address, os.path.join(self._directory, _ATTACH_FILE), *self._others):
                with contextlib.suppress(OSError):
                    os.unlink(path)
            with contextlib.suppress(OSError):  # A host that is still alive removes what it has put there.
                os.rmdir(self._directory)

    def handshake(self) -> str:
        certificate = _tls.der_base64(self.keys.certificate).rstrip("=") if self.keys else ""
        line = f"1|{self._plan.protocol.version}|{self._network}|{self._address}|grpc|{certificate}"
        if not self._plan.our_host:
            return line + "\n"
        versions = ",".join(str(protocol.version) for protocol in self._plan.family)
        return f"\n{line}|false|{versions}\n"  # The first newline ends what was printed before the package's import.

    def invitation(self) -> str:
        """Writes the attach details, and returns the text that tells a person how to use them."""
        import json

        assert self.keys is not None
        name, path = self._plan.waiting_as, os.path.join(self._directory or self._make_directory(None), _ATTACH_FILE)
        details = {
            "goplugin_attach": 1,
            "name": name,
            "pid": os.getpid(),
            "network": self._network,
            "address": self._address,
            "protocols": [describe_protocol(protocol) for protocol in self._plan.family],
            "tls": {
                "plugin_certificate": _tls.der_base64(self.keys.certificate),
                "host_certificate": _tls.der_base64(self.keys.host_certificate),
                "host_key": _tls.der_base64(self._host_key),
            },
        }
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w", encoding="utf-8") as file:
            print(json.dumps(details), file=file)
        return (
            f"{name} (pid {os.getpid()}) is waiting for a host. Run the host with:\n\n"
            f"\tGOPLUGIN_ATTACH={shell_word(path)}\n\nPress Ctrl-C to stop.\n"
        )

    def _add_port(self, server: grpc.Server, target: str) -> int:
        if self.keys is None:
            return server.add_insecure_port(target)
        pair = (self.keys.key, self.keys.certificate)
        credentials = grpc.ssl_server_credentials([pair], self.keys.host_certificate, require_client_auth=True)
        return server.add_secure_port(target, credentials)

    def _bind_port(self, server: grpc.Server) -> None:
        low, high = (max(numbers(self._env.get(f"PLUGIN_{end}_PORT", "")), default=0) for end in ("MIN", "MAX"))
        for port in range(low, high + 1):
            with contextlib.suppress(RuntimeError):  # The port is taken.
                self._network, self._address = "tcp", f"127.0.0.1:{self._add_port(server, f'127.0.0.1:{port}')}"
                return
        raise OSError(f"no port from {low} to {high} is free")

    def _bind_socket(self, server: grpc.Server) -> None:
        parent = self._env.get("PLUGIN_UNIX_SOCKET_DIR")
        given = self._plan.our_host and parent
        if given:
            self._directory = given  # The host has made it for this launch.
        else:
            self._make_directory(parent or None)
        self._network, self._address = "unix", os.path.join(self._directory, "py")
        self._add_port(server, unix_target(self._address))
        self._give_to_group(self._address, 0o660)
        if not given:
            self._give_to_group(self._directory, 0o710)

    def _give_to_group(self, path: str, mode: int) -> None:
        group = self._env.get("PLUGIN_UNIX_SOCKET_GROUP")
        if group:
            import shutil

            shutil.chown(path, group=int(group) if group.isdecimal() else group)
            os.chmod(path, mode)

    def _make_directory(self, parent: str | None) -> str:
        import tempfile

        self._directory = os.path.abspath(tempfile.mkdtemp(prefix="goplugin", dir=parent))
        too_long = len(os.fsencode(self._directory + "/py")) > _MAX_SOCKET_PATH
        # A bar or a newline in the path would break the handshake line.
        if parent is None and sys.platform != "win32" and (too_long or set(self._directory) & set("|\n")):
            os.rmdir(self._directory)
            return self._make_directory("/tmp")
        return self._directory

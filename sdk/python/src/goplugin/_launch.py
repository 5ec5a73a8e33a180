"""What a plugin decides from its options and its environment, before it listens."""

import hashlib
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from goplugin._context import Context
from goplugin._intercept import Interceptor
from goplugin._spec import Binding, Protocol
from goplugin._text import shell_word

Hook = Callable[[Context], object]


class LaunchError(Exception):
    """The plugin cannot run. The message is all that a person needs to see."""


class Config(NamedTuple):
    """A plugin's options, checked and with their defaults."""

    bindings: Sequence[Binding]
    name: str
    version: str
    features: Sequence[str]
    requires: Sequence[str]
    sentinels: Mapping[str, type[Exception]]
    on_start: Sequence[Hook]
    on_shutdown: Sequence[Hook]
    server_interceptors: Sequence[Interceptor]
    client_interceptors: Sequence[Interceptor]
    max_message_size: int | None
    grace_period: float

    def protocols(self) -> list[Protocol]:
        """Lists each bound version of each family once."""
        found: dict[object, Protocol] = {}
        for binding in self.bindings:
            found.setdefault(_identity(binding.spec.protocol), binding.spec.protocol)
        return list(found.values())

    def family(self, of: Protocol) -> list[Protocol]:
        return [protocol for protocol in self.protocols() if _family(protocol) == _family(of)]

    def bound_at(self, protocol: Protocol) -> list[Binding]:
        return [binding for binding in self.bindings if _identity(binding.spec.protocol) == _identity(protocol)]

    def served_at(self, *versions: Protocol) -> list[Binding]:
        """Returns the services of some versions of one family, and the rest of other families'."""
        served: dict[str, Binding] = {}
        for binding in (binding for version in versions for binding in self.bound_at(version)):
            if binding.spec.service in served:
                raise ValueError(f"{binding.spec.service} is bound twice at version {binding.spec.protocol.version}")
            served[binding.spec.service] = binding
        for binding in self.bindings:
            if _family(binding.spec.protocol) != _family(versions[0]):
                served.setdefault(binding.spec.service, binding)
        return list(served.values())

    def describe(self) -> dict[str, object]:
        protocols = [
            describe_protocol(protocol, [binding.spec.service for binding in self.bound_at(protocol)])
            for protocol in self.protocols()
        ]
        optional = {"version": self.version, "features": self.features, "requires": self.requires}
        return {"goplugin": 1, "name": self.name, "protocols": protocols, **{k: v for k, v in optional.items() if v}}


class Plan(NamedTuple):
    """What the plugin serves, and to whom."""

    protocol: Protocol
    # This is every version of the family or, while waiting for a host, those that are served.
    family: Sequence[Protocol]
    bindings: Sequence[Binding]
    # Such a host is built with goplugin, and will call Hello.
    our_host: bool = False
    # This is the plugin's name if no host started it, so that it waits for one to attach.
    waiting_as: str = ""


def make_plan(config: Config, env: Mapping[str, str]) -> Plan:
    offered = numbers(env.get("PLUGIN_PROTOCOL_VERSIONS", ""))
    for protocol in config.protocols():
        if env.get(protocol.cookie_key) == protocol.cookie_value:
            family = config.family(protocol)
            shared = [candidate for candidate in family if candidate.version in offered]
            # With no version in common, the host reports the mismatch.
            chosen = max(shared, key=_version) if shared else min(family, key=_version)
            # The token shows that the variable is for this launch, and was not inherited through a
            # foreign host.
            token = hashlib.sha256(env.get("PLUGIN_CLIENT_CERT", "").encode()).hexdigest()[:16]
            return Plan(chosen, family, config.served_at(chosen), our_host=env.get("GOPLUGIN_HOST") == token)
    if offered:
        raise LaunchError(
            f"This plugin was built for another host: the cookie is not one of its own.\n{_summary(config)}"
        )
    debug = env.get("GOPLUGIN_DEBUG")
    if debug:
        return _plan_waiting(config, config.name if debug in ("1", "true") else debug)
    raise LaunchError(
        f"This binary is a plugin, {f'{config.name} {config.version}'.strip()}: "
        f"the program that it extends runs it, so install it where that program looks.\n{_summary(config)}\n"
        "To debug it, run it with GOPLUGIN_DEBUG=1 and attach its host. "
        f"To try it, run: goplugin inspect {shell_word(sys.argv[0])}"
    )


def describe_protocol(protocol: Protocol, services: Iterable[str] = ()) -> dict[str, object]:
    fields = {**protocol._asdict(), "services": list(services)}
    return {key: value for key, value in fields.items() if value or key == "version"}


def numbers(text: str) -> list[int]:
    """Reads a list with commas, and skips what is not a number."""
    return [int(part) for part in text.split(",") if part.strip().isdecimal()]


def _plan_waiting(config: Config, name: str) -> Plan:
    """Serves as many versions as can share a server, highest first, as no host has chosen yet."""
    first = config.protocols()[0]
    if first.preset:
        raise LaunchError(f"GOPLUGIN_DEBUG does not work in Python with preset={first.preset}: let the host start it.")
    family: list[Protocol] = []
    for protocol in sorted(config.family(first), key=_version, reverse=True):
        try:
            config.served_at(*family, protocol)
        except ValueError:
            continue
        family.append(protocol)
    return Plan(family[0], family, config.served_at(*family), waiting_as=name)


def _summary(config: Config) -> str:
    lines = ["It serves:"]
    for protocol in config.protocols():
        services = ", ".join(binding.spec.service for binding in config.bound_at(protocol))
        lines.append(f"  {protocol.family}, version {protocol.version}: {services}")
    return "\n".join(lines)


def _version(protocol: Protocol) -> int:
    return protocol.version


def _family(protocol: Protocol) -> tuple[str, str, str]:
    """Goes by the cookie and the preset, since each side may have its own name for a family."""
    return protocol.cookie_key, protocol.cookie_value, protocol.preset


def _identity(protocol: Protocol) -> tuple[object, int]:
    return _family(protocol), protocol.version

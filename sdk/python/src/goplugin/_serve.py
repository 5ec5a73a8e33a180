"""The entry point of a plugin."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TypedDict, TypeVar, Unpack

from goplugin import _environment, _output
from goplugin._callbacks import check_callback
from goplugin._intercept import Interceptor, check_interceptor
from goplugin._launch import Config, Hook, LaunchError, make_plan
from goplugin._process import exit_despite_threads
from goplugin._scope import FOREVER
from goplugin._server import Server
from goplugin._spec import Binding, Spec
from goplugin._transport import MIN_MAX_MESSAGE

T = TypeVar("T")

_DEFAULT_GRACE = 5.0
# Terraform's launch is go-plugin's, with a fixed cookie.
_PRESETS = ("", "terraform")


class ServeOptions(TypedDict, total=False):
    """The keyword arguments of serve, and of the generated serve functions."""

    name: str
    """The plugin's name. The default is its file's."""
    version: str
    """The plugin's release."""
    features: Sequence[str]
    """Names that the host finds among the plugin's capabilities."""
    requires: Sequence[Spec]
    """The host services without which the launch fails."""
    sentinels: Mapping[str, type[Exception]]
    """Exception classes, by the names that the host gives its errors with goplugin.Sentinels."""
    on_start: Hook | Sequence[Hook]
    """Plain or async functions of a Context that run before the first call.

    An exception fails the launch.
    """
    on_shutdown: Hook | Sequence[Hook]
    """The same, run last first after the last call. An exception makes the exit status 1."""
    server_interceptors: Sequence[Interceptor]
    """These go around each handler, that of a shared service too. The first is the outermost."""
    client_interceptors: Sequence[Interceptor]
    """These go around each call to a service of the host's. The first is the outermost."""
    max_message_size: int
    """The limit on one message, in bytes. The default is the host's, or else 256 MiB."""
    grace_period: float
    """The seconds that calls get to finish after SIGTERM. The default is 5."""


def serve(*bindings: Binding, **options: Unpack[ServeOptions]) -> None:
    """Runs this process as a plugin that serves the bindings, which may be of several versions.

    It returns when the plugin has stopped, and raises SystemExit if the plugin has failed. In a
    worker of multiprocessing, which runs the script again, it returns at once.
    """
    if _environment.is_worker():
        return
    config = configure(bindings, options)
    env = _environment.take(protocol.cookie_key for protocol in config.protocols())
    if env.get("GOPLUGIN_DESCRIBE"):
        import json

        _output.reserve_stdout().announce(json.dumps(config.describe(), separators=(",", ":")) + "\n")
        exit_despite_threads(0, 0.2)
        return
    try:
        Server(config, make_plan(config, env), env).run()
    except LaunchError as error:
        print(error, file=sys.stderr)
        raise SystemExit(1) from None


def configure(bindings: Sequence[Binding], options: ServeOptions) -> Config:
    """Returns the configuration. It raises TypeError or ValueError for a mistake in the program."""
    unknown = options.keys() - ServeOptions.__optional_keys__
    if unknown:
        raise TypeError(f"serve has no option {min(unknown)!r}; it has {', '.join(ServeOptions.__annotations__)}")
    if not bindings or not all(isinstance(binding, Binding) for binding in bindings):
        raise TypeError("serve needs the result of a generated bind function for each service")
    requires = _listed("requires", options.get("requires", ()))
    if not all(isinstance(spec, Spec) for spec in requires):
        raise TypeError("requires must be a list of generated specs, such as [SECRETS_SPEC]")
    config = Config(
        bindings=bindings,
        name=os.path.basename(sys.argv[0]) if options.get("name") in (None, "") else options["name"],
        version=options.get("version", ""),
        features=_listed("features", options.get("features", ())),
        requires=[spec.service for spec in requires],
        sentinels=options.get("sentinels", {}),
        on_start=_hooks("on_start", options.get("on_start", ())),
        on_shutdown=_hooks("on_shutdown", options.get("on_shutdown", ())),
        server_interceptors=_interceptors("server_interceptors", options.get("server_interceptors", ())),
        client_interceptors=_interceptors("client_interceptors", options.get("client_interceptors", ())),
        max_message_size=options.get("max_message_size"),
        grace_period=options.get("grace_period", _DEFAULT_GRACE),
    )
    _validate(config)
    return config


def _listed(option: str, given: Iterable[T]) -> list[T]:
    if isinstance(given, str):
        raise TypeError(f"{option} must be a list: pass [{given!r}]")
    if not isinstance(given, Iterable):
        raise TypeError(f"{option} must be a list, not {type(given).__name__}")
    return list(given)


def _hooks(option: str, given: Hook | Sequence[Hook]) -> list[Hook]:
    hooks = list(given) if isinstance(given, Sequence) else [given]
    for hook in hooks:
        check_callback(option, hook, "a Context")
    return hooks


def _interceptors(option: str, given: Sequence[Interceptor]) -> list[Interceptor]:
    interceptors = _listed(option, given)
    for interceptor in interceptors:
        check_interceptor(option, interceptor)
    return interceptors


def _validate_sentinels(sentinels: Mapping[str, type[Exception]]) -> None:
    if not isinstance(sentinels, Mapping):
        raise TypeError(f"sentinels must be a dict of names and exception classes, not {type(sentinels).__name__}")
    for name, kind in sentinels.items():
        if not (isinstance(name, str) and name):
            raise TypeError(f"each key of sentinels must be a name, not {name!r}")
        if not (isinstance(kind, type) and issubclass(kind, Exception)):
            raise TypeError(f"the sentinel {name!r} must be an exception class, not {kind!r}")


def _validate(config: Config) -> None:
    for text in (config.name, config.version, *config.features):
        if not isinstance(text, str):
            raise TypeError(f"name, version and each of the features must be a str, not {text!r}")
    _validate_sentinels(config.sentinels)
    if not isinstance(config.max_message_size, int | None):
        raise TypeError(f"max_message_size must be an int, not {config.max_message_size!r}")
    if config.max_message_size is not None and config.max_message_size < MIN_MAX_MESSAGE:
        raise ValueError(f"max_message_size must be at least {MIN_MAX_MESSAGE} bytes")
    if not (isinstance(config.grace_period, int | float) and 0 <= config.grace_period < FOREVER):
        raise ValueError(f"grace_period must be a number of seconds, 0 or more, not {config.grace_period!r}")
    for protocol in config.protocols():
        if protocol.preset not in _PRESETS:
            raise ValueError(f"a plugin in Python cannot use preset={protocol.preset}")
        if not protocol.cookie_key or not protocol.cookie_value:
            raise ValueError(f"the protocol {protocol.family!r} has no cookie")
        config.served_at(protocol)

"""The variables of a launch, which the plugin's own children must not take for theirs."""

import os
import sys
from collections.abc import Iterable

_VARIABLES = (
    "PLUGIN_PROTOCOL_VERSIONS",
    "PLUGIN_CLIENT_CERT",
    "PLUGIN_UNIX_SOCKET_DIR",
    "PLUGIN_UNIX_SOCKET_GROUP",
    "PLUGIN_MIN_PORT",
    "PLUGIN_MAX_PORT",
    "PLUGIN_MULTIPLEX_GRPC",
    "GOPLUGIN_HOST",
    "GOPLUGIN_LIFELINE",
    "GOPLUGIN_MAX_MESSAGE_SIZE",
    "GOPLUGIN_LOG_LEVEL",
    "GOPLUGIN_DESCRIBE",
    "GOPLUGIN_DEBUG",
)
# Only serve knows the cookie's name. Until then, this tells a child that its cookie is inherited.
_INHERITED = "GOPLUGIN_INHERITED"

_claimed: dict[str, str] = {}


def claim() -> bool:
    """Reports whether a host has launched this process, and if so hides the launch from children."""
    if not os.environ.get("PLUGIN_PROTOCOL_VERSIONS") and not os.environ.get("GOPLUGIN_DESCRIBE"):
        return False
    _claimed.update((name, os.environ.pop(name)) for name in _VARIABLES if name in os.environ)
    os.environ[_INHERITED] = "1"
    return True


def take(cookie_keys: Iterable[str]) -> dict[str, str]:
    """Returns the variables of this process's own launch, and removes all that are left."""
    inherited = os.environ.pop(_INHERITED, "") and not _claimed
    cookies = {name: os.environ.pop(name) for name in cookie_keys if name in os.environ}
    others = {name: os.environ.pop(name) for name in _VARIABLES if name in os.environ}
    return others if inherited else cookies | others | _claimed


def is_worker() -> bool:
    """Reports whether multiprocessing is running the main script again, for its definitions."""
    return getattr(sys.modules.get("__mp_main__"), "__name__", "") == "__mp_main__"

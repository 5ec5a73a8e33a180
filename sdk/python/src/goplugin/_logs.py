"""Sends the records of the logging package to the host, as hclog's JSON."""

import datetime
import io
import logging
import math
import re
import sys
from collections.abc import Iterable, Mapping
from typing import TextIO

# Each level has its least number in logging, its number in Go's slog, and its name.
_LEVELS = (
    (logging.ERROR, 8, "error"),
    (logging.WARNING, 4, "warn"),
    (logging.INFO, 0, "info"),
    (logging.DEBUG, -4, "debug"),
    (1, -8, "trace"),
)
# Any other attribute of a record came from the extra argument.
_STANDARD = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime"}
_RESERVED = frozenset({"@level", "@message", "@timestamp"})
_MAX_DEPTH = 16


class Formatter(logging.Formatter):
    """Makes one line of a record. It shortens a line that is too long for the host to parse."""

    def __init__(self, max_line: int) -> None:
        super().__init__()
        self._max_line = max_line

    def format(self, record: logging.LogRecord) -> str:
        import json

        # hashicorp/go-plugin wants exactly six fractional digits.
        when = datetime.datetime.fromtimestamp(record.created, datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        level = next((name for least, _, name in _LEVELS if record.levelno >= least), "trace")
        head = {"@level": level, "@timestamp": when, "@message": record.getMessage()}
        attributes = self._attributes(record)
        line = json.dumps(head | attributes, ensure_ascii=False)
        if len(line.encode(errors="backslashreplace")) < self._max_line:
            return line
        size = self._max_line // 16  # Escaping makes at most six bytes of a character.
        rest = json.dumps(attributes, ensure_ascii=False)[1:-1]
        return json.dumps(head | {"@message": head["@message"][:size], "truncated": rest[:size]}, ensure_ascii=False)

    def _attributes(self, record: logging.LogRecord) -> dict[str, object]:
        attributes: dict[str, object] = {} if record.name == "root" else {"logger": record.name}
        if record.exc_info:
            attributes["exception"] = self.formatException(record.exc_info)
        if record.stack_info:
            attributes["stack"] = record.stack_info
        for key, value in vars(record).items():
            if key not in _STANDARD:
                attributes[_free_name(str(key), attributes)] = _plain(value, _MAX_DEPTH)
        return attributes


def _free_name(name: str, taken: Mapping[str, object]) -> str:
    # hashicorp/go-plugin panics if an attribute displaces one of its keys with a non-string.
    while name in _RESERVED or name in taken:
        name = f"_{name}"
    return name


class _DefaultLevel(int):
    """The root logger's initial level, told apart from an equal one that the program has chosen."""


def mark_default_level() -> None:
    """Lets install see whether the program chooses a level. It changes nothing that is logged.

    The root logger's handlers do not show that, since a first call of logging.info adds one.
    """
    root = logging.getLogger()
    if not root.handlers and root.level == logging.WARNING:
        root.setLevel(_DefaultLevel(logging.WARNING))


def install(stderr: TextIO, max_line: int, host_level: str, own_modules: Iterable[str]) -> None:
    """Takes the place of the root logger's handlers that print, such as basicConfig's. Others stay.

    The host's level is the value of GOPLUGIN_LOG_LEVEL. A foreign host names none, and applies its
    own to the records that it reads.
    """
    root = logging.getLogger()
    floor = _least_level(int(host_level)) if re.fullmatch(r"-?[0-9]{1,9}", host_level) else logging.NOTSET
    handler = logging.StreamHandler(stderr)
    handler.setFormatter(Formatter(max_line))
    handler.setLevel(floor)
    for other in list(root.handlers):
        if type(other) is logging.StreamHandler and _prints(other.stream):
            root.removeHandler(other)
            handler.setLevel(max(floor, other.level))
            handler.filters += other.filters
    if not root.handlers and isinstance(root.level, _DefaultLevel):
        _follow_host(root, floor or logging.DEBUG, own_modules)
    root.addHandler(handler)


def _prints(stream: TextIO) -> bool:
    """Reports whether a stream is a standard one, or may have been until it was wrapped again."""
    if stream in (sys.stderr, sys.stdout):
        return True
    try:
        return stream.fileno() in (1, 2)
    except (AttributeError, io.UnsupportedOperation):
        return False
    except ValueError:  # It has been detached or closed, so each record would give a traceback.
        return True


def _least_level(host_level: int) -> int:
    """Returns the least level of logging that a host at one of slog's levels takes."""
    return min((least for least, number, _ in _LEVELS if number >= host_level), default=sys.maxsize)


def _follow_host(root: logging.Logger, level: int, own_modules: Iterable[str]) -> None:
    """Sets the levels of a program that has not set logging up.

    Every library's logger inherits the root's level, and their debug records hold requests and
    credentials. So that level stays at info or above, and only the plugin's own loggers go lower.
    """
    root.setLevel(_DefaultLevel(max(level, logging.INFO)))
    logging.captureWarnings(True)
    if level >= logging.INFO:
        return
    for package in {"__main__", *(module.partition(".")[0] for module in own_modules)}:
        logger = logging.getLogger(package)
        logger.setLevel(logger.level or level)

    # logging.debug asks the root logger itself. Other loggers read only its level.
    def is_enabled_for(asked: int) -> bool:
        least = level if isinstance(root.level, _DefaultLevel) else root.level
        return asked >= least and asked > root.manager.disable

    vars(root)["isEnabledFor"] = is_enabled_for


def install_for_person() -> None:
    """Prints records in the usual way, unless the program has set logging up."""
    logging.basicConfig(level=logging.INFO)


def _plain(value: object, depth: int) -> object:
    """Returns a value that JSON can hold and Go can parse."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, int) and value.bit_length() <= 64:
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if depth and isinstance(value, Mapping):
        items = {str(key): _plain(item, depth - 1) for key, item in value.items()}
        # Keys such as 1 and "1" would take each other's place.
        return items if len(items) == len(value) else str(value)
    if depth and isinstance(value, list | tuple):
        return [_plain(item, depth - 1) for item in value]
    return str(value)

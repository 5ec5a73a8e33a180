"""Sends the records of the logging package to the host, as hclog's JSON."""

import datetime
import logging
import math
import sys
from collections.abc import Mapping
from typing import TextIO

_LEVELS = ((logging.ERROR, "error"), (logging.WARNING, "warn"), (logging.INFO, "info"), (logging.DEBUG, "debug"))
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
        level = next((name for least, name in _LEVELS if record.levelno >= least), "trace")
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
        for key, value in vars(record).items():
            if key not in _STANDARD:
                # hashicorp/go-plugin panics if an attribute displaces one of its keys with anything but a string.
                attributes[f"_{key}" if key in _RESERVED else str(key)] = _plain(value, _MAX_DEPTH)
        if record.exc_info:
            attributes["exception"] = self.formatException(record.exc_info)
        if record.stack_info:
            attributes["stack"] = record.stack_info
        return attributes


class _DefaultLevel(int):
    """The root logger's initial level, told apart from an equal one that the program has chosen."""


def mark_default_level() -> None:
    """Lets install see whether the program chooses a level. It changes nothing that is logged.

    The root logger's handlers do not show that, since a first call of logging.info adds one.
    """
    root = logging.getLogger()
    if not root.handlers and root.level == logging.WARNING:
        root.setLevel(_DefaultLevel(logging.WARNING))


def install(stderr: TextIO, max_line: int) -> None:
    """Takes the place of the root logger's handlers that print, such as basicConfig's. Others stay."""
    root = logging.getLogger()
    handler = logging.StreamHandler(stderr)
    handler.setFormatter(Formatter(max_line))
    for other in list(root.handlers):
        if type(other) is logging.StreamHandler and other.stream in (
            sys.stderr,
            sys.stdout,
            sys.__stderr__,
            sys.__stdout__,
        ):
            root.removeHandler(other)
            handler.setLevel(other.level)
            handler.filters += other.filters
    if not root.handlers and isinstance(root.level, _DefaultLevel):
        # The program has not set logging up, so the host decides which levels it wants.
        root.setLevel(logging.DEBUG)
        for chatty in map(logging.getLogger, ("asyncio", "grpc")):
            chatty.setLevel(chatty.level or logging.INFO)
        logging.captureWarnings(True)
    root.addHandler(handler)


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
        return {str(key): _plain(item, depth - 1) for key, item in value.items()}
    if depth and isinstance(value, list | tuple):
        return [_plain(item, depth - 1) for item in value]
    return str(value)

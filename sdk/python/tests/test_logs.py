import io
import json
import logging
import re
import sys

import pytest

from goplugin import _logs


def line_of(max_line=1 << 16, **fields):
    line = _logs.Formatter(max_line).format(logging.makeLogRecord({"name": "root", "levelno": 20, **fields}))
    assert "\n" not in line
    assert len(line.encode()) < max_line
    return json.loads(line, parse_constant=pytest.fail)


@pytest.fixture
def root(monkeypatch):
    logger = logging.RootLogger(logging.WARNING)
    monkeypatch.setattr(logging, "root", logger)
    return logger


@pytest.mark.parametrize(("number", "name"), [(5, "trace"), (10, "debug"), (25, "info"), (30, "warn"), (50, "error")])
def test_levels(number, name):
    assert line_of(levelno=number)["@level"] == name


def test_a_whole_second_still_has_six_digits():
    assert line_of(created=86400.0)["@timestamp"] == "1970-01-02T00:00:00.000000Z"


def test_values_that_json_or_go_cannot_hold_become_text():
    loop = []
    loop.append(loop)
    record = line_of(nan=float("nan"), huge=10**400, keys={(1, 2): b"x"}, loop=loop, fine=[1, 2.5, True, None])
    assert (record["nan"], record["huge"], record["keys"]) == ("nan", str(10**400), {"(1, 2)": "b'x'"})
    assert record["fine"] == [1, 2.5, True, None]


def test_a_long_record_keeps_its_level():
    record = line_of(max_line=4096, levelno=40, msg="\0" * 9000, extra='"' * 9000)
    assert (record["@level"], record["@message"][:1]) == ("error", "\0")
    assert record["truncated"].startswith('"extra"')


def test_an_exception_and_a_logger_are_attributes():
    try:
        raise ValueError("bug")
    except ValueError:
        record = line_of(name="db", exc_info=sys.exc_info())
    assert record["logger"] == "db"
    assert re.match(r"(?s)Traceback.*ValueError: bug$", record["exception"])


def test_no_attribute_takes_the_place_of_another():
    record = line_of(name="db", logger="mine", keys={1: "a", "1": "b"}, **{"@level": 1, "_@level": 2})
    assert (record["logger"], record["_logger"], record["keys"]) == ("db", "mine", "{1: 'a', '1': 'b'}")
    assert (record["@level"], record["_@level"], record["__@level"]) == ("info", 1, 2)


def test_basic_config_keeps_its_level_and_loses_its_handler(root):
    other, stderr = logging.StreamHandler(io.StringIO()), io.StringIO()
    root.handlers = [logging.StreamHandler(sys.stderr), other]
    root.setLevel(logging.INFO)
    _logs.install(stderr, 1 << 16, "", [])
    root.debug("hidden")
    root.info("shown")
    assert json.loads(stderr.getvalue())["@message"] == "shown"
    assert (len(root.handlers), other.stream.getvalue()) == (2, "shown\n")

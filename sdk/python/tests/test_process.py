"""What needs an interpreter of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src"
OWN_FROM_DEBUG = "root:10 root:20 __main__:10 __main__:20 own.db:10 own.db:20"


def run(directory, code, **env):
    env = {**os.environ, "PYTHONPATH": str(SOURCE), "PYTHONUNBUFFERED": "", **env}
    return subprocess.run([sys.executable, "-c", code], cwd=directory, env=env, capture_output=True, check=True)


def test_a_generated_copy_of_the_handles_does_not_hide_the_package(tmp_path):
    copy = tmp_path / "goplugin" / "v1" / "handles_pb2.py"
    copy.parent.mkdir(parents=True)
    copy.write_text("raise SystemExit('the copy was imported')")
    code = "import goplugin; from goplugin.v1 import handles_pb2, options_pb2; print(goplugin.serve.__name__)"
    assert run(tmp_path, code).stdout == b"serve\n"


def test_the_import_takes_stdout_only_in_a_launch(tmp_path):
    code = "import os; print('before'); import goplugin; print('after', flush=True); os.write(1, b'raw\\n')"
    assert run(tmp_path, code).stdout == b"before\nafter\nraw\n"
    launched = run(tmp_path, code, PLUGIN_PROTOCOL_VERSIONS="1")
    assert (launched.stdout, launched.stderr) == (b"", b"before\nafter\nraw\n")


def test_printing_to_a_dead_host_does_not_raise(tmp_path):
    code = "import os, goplugin; r, w = os.pipe(); os.dup2(w, 1); os.close(r); print('lost'); os.write(2, b'went on')"
    assert run(tmp_path, code, PLUGIN_PROTOCOL_VERSIONS="1").stderr == b"went on"


def test_the_import_leaves_the_collector_running(tmp_path):
    code = "import gc; gc.unfreeze(); import goplugin; print(gc.isenabled(), gc.get_freeze_count() > 0)"
    assert run(tmp_path, code).stdout == b"True False\n"
    assert run(tmp_path, code, PLUGIN_PROTOCOL_VERSIONS="1").stderr == b"True False\n"


def test_a_file_that_is_left_open_is_still_flushed_at_exit(tmp_path):
    code = "file = open('out', 'w'); write = lambda: file.write('kept'); import goplugin; write()"
    run(tmp_path, code, PLUGIN_PROTOCOL_VERSIONS="1")
    assert (tmp_path / "out").read_text() == "kept"


@pytest.mark.parametrize(
    ("setup", "levels"),
    [
        ("", ["debug", "warn"]),
        ("logging.info('this calls basicConfig')", ["debug", "warn"]),
        ("logging.basicConfig(level=logging.WARNING)", []),
        ("logging.getLogger().setLevel(logging.WARNING)", []),
        ("logging.basicConfig(filename='log')", []),
    ],
)
def test_the_host_gets_debug_records_and_warnings_unless_logging_was_set_up(tmp_path, setup, levels):
    code = f"""
import logging, sys, warnings, goplugin
{setup}
goplugin._logs.install(sys.stdout, 1 << 16, "", [])
logging.debug("a record")
warnings.warn("a warning")
"""
    assert [json.loads(line)["@level"] for line in run(tmp_path, code).stdout.splitlines()] == levels


@pytest.mark.parametrize(
    ("setup", "host_level", "want"),
    [
        ("", "-8", "root:5 root:10 root:20 __main__:5 __main__:10 __main__:20 own.db:5 own.db:10 own.db:20 lib:20"),
        ("", "-4", f"{OWN_FROM_DEBUG} lib:20"),
        ("", "", f"{OWN_FROM_DEBUG} lib:20"),
        ("", "0", "root:20 __main__:20 own.db:20 lib:20"),
        ("", "4", ""),
        ("logging.getLogger('lib').setLevel(10)", "-4", f"{OWN_FROM_DEBUG} lib:10 lib:20"),
        ("logging.basicConfig(level=10)", "0", "root:20 __main__:20 own.db:20 lib:20"),
    ],
)
def test_only_the_plugins_own_loggers_follow_the_host_below_info(tmp_path, setup, host_level, want):
    code = f"""
import logging, sys, goplugin
{setup}
goplugin._logs.install(sys.stdout, 1 << 16, {host_level!r}, ["own.service"])
for logger in map(logging.getLogger, ("root", __name__, "own.db", "lib")):
    for level in (5, 10, 20):
        logger.log(level, f"{{logger.name}}:{{level}}")
assert {bool(setup)} or not logging.getLogger("lib").isEnabledFor(logging.DEBUG)
"""
    assert [json.loads(line)["@message"] for line in run(tmp_path, code).stdout.splitlines()] == want.split()


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
@pytest.mark.parametrize("before", [True, False])
def test_a_standard_stream_may_be_wrapped_again(tmp_path, stream, before):
    wrap = f"logging.basicConfig(stream=sys.{stream}); sys.{stream} = io.TextIOWrapper(sys.{stream}.detach())"
    code = f"""
import io, logging, sys
{wrap if before else ""}
import goplugin
{"" if before else wrap}
goplugin._logs.install(goplugin._output.reserve_stdout().records, 1 << 16, "", [])
logging.warning("a record")
"""
    assert json.loads(run(tmp_path, code, PLUGIN_PROTOCOL_VERSIONS="1").stderr)["@message"] == "a record"


def test_a_host_that_logs_nothing_gets_nothing(tmp_path):
    code = "import logging, sys, goplugin; goplugin._logs.install(sys.stdout, 1 << 16, '12', []); logging.critical('x')"
    assert run(tmp_path, code).stdout == b""


@pytest.mark.parametrize(
    ("setup", "advice"),
    [
        ("sys.modules['grpc'] = None", f"Install them for {sys.executable}"),
        ("sys.modules['google'] = None", f"Install them for {sys.executable}"),
        ("sys.modules['cryptography'] = None", f"Install them for {sys.executable}"),
        ("sys.version_info = (3, 10)", f"needs Python 3.11 or later, and {sys.executable} is"),
    ],
)
def test_an_unfit_interpreter_is_named(tmp_path, setup, advice):
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run(tmp_path, f"import sys; {setup}; import goplugin")
    assert advice in failure.value.stderr.decode()

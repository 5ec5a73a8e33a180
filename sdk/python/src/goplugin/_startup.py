"""What importing the package does.

This module must load in a Python that is too old for the rest.
"""

import contextlib
import gc
import os
import sys
from collections.abc import Iterator

from goplugin import _environment, _output

_LIBRARIES = ("grpc", "google", "cryptography")


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Surrounds the import of the runtime, and so of gRPC and cryptography.

    A copy of the package runs under whichever python3 is first on PATH, so an error names the
    interpreter.
    """
    if sys.version_info < (3, 11):  # noqa: UP036
        raise ImportError(f"goplugin needs Python 3.11 or later, and {sys.executable} is {sys.version.split()[0]}")
    try:
        with _launching():
            yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] in _LIBRARIES:
            error.add_note(
                f"goplugin needs grpcio, protobuf and cryptography. Install them for {sys.executable}, "
                "or put a python3 that has them first on PATH."
            )
        raise


@contextlib.contextmanager
def _launching() -> Iterator[None]:
    """Prepares a process that a host has launched. In any other, it does nothing."""
    if not _environment.claim():
        yield
        return
    _output.reserve_stdout()
    # gRPC's support for fork cannot work beside a server. In recent versions it is on by default, and
    # then logs at each fork and crashes some of the children.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    # Imports make objects that last. Searching those for garbage, again and again, would slow the
    # launch.
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        # This moves them to the oldest generation unsearched. Left frozen, an open file would not
        # be flushed at exit.
        if gc.get_freeze_count() == 0:
            gc.freeze()
            gc.unfreeze()
        if collecting:
            gc.enable()

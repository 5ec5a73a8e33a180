"""What importing the package does in a process that a host has launched. In any other, it does nothing."""

import contextlib
import gc
import os
from collections.abc import Iterator

from goplugin import _output


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Surrounds the import of the runtime, and so of gRPC and cryptography."""
    if not os.environ.get("PLUGIN_PROTOCOL_VERSIONS") and not os.environ.get("GOPLUGIN_DESCRIBE"):
        yield
        return
    _output.reserve_stdout()
    # Imports make objects that last. Searching those for garbage, again and again, would slow the launch.
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        # This moves them to the oldest generation unsearched. Left frozen, an open file would not be flushed at exit.
        if gc.get_freeze_count() == 0:
            gc.freeze()
            gc.unfreeze()
        if collecting:
            gc.enable()

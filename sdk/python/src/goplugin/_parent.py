"""Notices the death of the host."""

import contextlib
import os
import selectors
import signal
import sys
import time
from typing import NoReturn

_POLL_SECONDS = 0.5


class Parent:
    """A plugin's view of the process that started it. The lifeline is the value of GOPLUGIN_LIFELINE."""

    def __init__(self, lifeline: str) -> None:
        self._pid = os.getppid()
        self._lifeline: int | None = None
        number, _, inode = lifeline.partition(":")
        # A wrapper may have closed the descriptor, and something else may have its number now.
        with contextlib.suppress(OSError, ValueError, OverflowError):
            if os.fstat(int(number)).st_ino == int(inode):
                self._lifeline = int(number)
                os.set_inheritable(self._lifeline, False)

    def wait(self) -> None:
        """Returns when the host has died."""
        if self._lifeline is None:
            while os.getppid() == self._pid:
                time.sleep(_POLL_SECONDS)
            return
        with selectors.DefaultSelector() as selector:
            selector.register(self._lifeline, selectors.EVENT_READ)
            selector.select()  # The host never writes to the pipe, so this returns when the pipe closes.

    def exit(self) -> NoReturn:
        """Ends the process. Its group ends too, unless a host that passes no lifeline may have others in it."""
        if self._lifeline is not None and sys.platform != "win32":
            os.kill(0, signal.SIGKILL)
        os._exit(1)

"""The plugin as a process: its signals, its exit, and the death of its host."""

import contextlib
import os
import selectors
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from goplugin import _output

_POLL_SECONDS = 0.5
# These are Windows' SYNCHRONIZE, INFINITE and ERROR_INVALID_PARAMETER.
_SYNCHRONIZE, _INFINITE, _NO_SUCH_PROCESS = 0x100000, 0xFFFFFFFF, 87


class Parent:
    """A plugin's view of the process that started it.

    The lifeline is the value of GOPLUGIN_LIFELINE.
    """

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
        if sys.platform == "win32":
            _wait_on_windows(self._pid)
            return
        if self._lifeline is None:
            while os.getppid() == self._pid:
                time.sleep(_POLL_SECONDS)
            return
        with selectors.DefaultSelector() as selector:
            selector.register(self._lifeline, selectors.EVENT_READ)
            # The host never writes to the pipe, so this returns when the pipe closes.
            selector.select()

    def exit(self) -> NoReturn:
        """Ends the process.

        Its group ends too, unless a host that passes no lifeline may have others in it.
        """
        if self._lifeline is not None and sys.platform != "win32":
            os.kill(0, signal.SIGKILL)
        os._exit(1)


def _wait_on_windows(parent: int) -> None:
    """Returns when the host has ended.

    There, getppid goes on giving a dead parent's id. And the parent is often a launcher that waits
    for the plugin, as in any virtual environment. So the host is whoever made the pipe for stderr.
    """
    if sys.platform == "win32":
        import ctypes
        import msvcrt
        from ctypes import wintypes

        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        stderr, maker = wintypes.HANDLE(msvcrt.get_osfhandle(2)), wintypes.ULONG()
        is_pipe = kernel.GetNamedPipeServerProcessId(stderr, ctypes.byref(maker))
        host = maker.value if is_pipe and maker.value != os.getpid() else parent
        kernel.OpenProcess.restype = wintypes.HANDLE
        process = kernel.OpenProcess(_SYNCHRONIZE, False, host)
        if process:
            kernel.WaitForSingleObject(wintypes.HANDLE(process), wintypes.DWORD(_INFINITE))
        elif ctypes.get_last_error() != _NO_SUCH_PROCESS:
            # A host that cannot be watched must not be taken for dead.
            threading.Event().wait()


def catch_signals(stop: Callable[[], None], *, also_on_interrupt: bool) -> None:
    """Makes SIGTERM call stop. Python lets only the main thread do that."""
    if threading.current_thread() is not threading.main_thread():
        return
    signal.signal(signal.SIGTERM, lambda *_: stop())
    # SIGINT is caught and not ignored, since children would inherit that.
    signal.signal(signal.SIGINT, lambda *_: stop() if also_on_interrupt else None)
    if sys.platform != "win32":
        # multiprocessing ends its forked workers with SIGTERM, and waits for them.
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))


def exit_despite_threads(status: int, delay: float) -> None:
    """Ends the process after a delay if its threads hold it up, which Python allows for good."""

    def leave() -> None:
        time.sleep(delay)
        if any(not thread.daemon and thread is not threading.main_thread() for thread in threading.enumerate()):
            _output.flush()
            os._exit(status)

    threading.Thread(target=leave, name="goplugin-exit", daemon=True).start()

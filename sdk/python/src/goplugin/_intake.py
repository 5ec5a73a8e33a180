"""Takes gRPC's calls in, one at a time, and gives each a thread."""

import collections
import functools
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

from goplugin._threads import pool

# A call whose request is slow to come holds up the next for between one and two of these.
_PATIENCE_SECONDS = 0.005


class Intake:
    """The gRPC server's executor. A call starts when the one before it has reached its handler.

    Until then a call only passes messages to and from gRPC's serving thread, and many such calls at
    once would slow that thread down by fighting over the GIL. Handlers themselves run side by side,
    in any number.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: collections.deque[Callable[[], object]] = collections.deque()
        # This is the call that is on its way to its handler, if there is one.
        self._entering: object = None
        self._watched = False
        self._thread = threading.local()
        # gRPC wants futures only to count calls against maximum_concurrent_rpcs, which the server
        # does not set.
        self._done: Future[None] = Future()
        self._done.set_result(None)

    def submit(self, fn: Callable[..., object], /, *args: object, **kwargs: object) -> Future[None]:
        with self._lock:
            self._waiting.append(functools.partial(fn, *args, **kwargs))
            if self._entering is None:
                self._start_next()
            elif not self._watched:
                self._watched = True
                pool.start(self._watch)
        return self._done

    def entered(self) -> None:
        """Says that this thread's call has reached its handler."""
        self._pass_on(getattr(self._thread, "call", None))

    def _pass_on(self, call: object) -> None:
        with self._lock:
            if self._entering is call:
                self._start_next()

    def _start_next(self) -> None:
        """The caller holds the lock."""
        if self._waiting:
            self._entering = object()
            pool.start(functools.partial(self._run, self._waiting.popleft(), self._entering))
        else:
            self._entering = None

    def _run(self, job: Callable[[], object], call: object) -> None:
        self._thread.call = call
        try:
            job()
        finally:
            self._pass_on(call)

    def _watch(self) -> None:
        """Passes over each call that is slow to enter, for as long as others wait."""
        while True:
            with self._lock:
                if not self._waiting:
                    self._watched = False
                    return
                call = self._entering
            time.sleep(_PATIENCE_SECONDS)
            self._pass_on(call)


intake = Intake()

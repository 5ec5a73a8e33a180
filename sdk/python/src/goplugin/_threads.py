"""The threads that run handlers."""

import contextvars
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_IDLE_SECONDS = 30


class Pool:
    """Runs every job at once, on an idle thread or a new one.

    A bounded pool would deadlock when all its threads wait for the host, and the host for a nested
    call. ThreadPoolExecutor also keeps its threads for good, and a stuck one keeps the process
    alive.
    """

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        # It is reentrant because the garbage collector can close a stream, and so start a job.
        self._lock = threading.RLock()
        # The threads that wait for a job, less the jobs that wait for a thread.
        self._spare = 0

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()

        def job() -> None:
            try:
                future.set_result(fn(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

        future.set_running_or_notify_cancel()
        self.start(job)
        return future

    def start(self, job: Callable[[], object]) -> None:
        """Runs a job whose result nobody wants. If it raises an exception, that ends its thread."""
        with self._lock:
            if self._spare <= 0:
                self._grow()
            self._spare -= 1
        self._jobs.put(job)

    def _grow(self) -> None:
        try:
            threading.Thread(target=self._work, name="goplugin-worker", daemon=True).start()
        except RuntimeError:
            # The system has no thread to give, so the job waits for one. Raising would end gRPC's
            # server.
            return
        self._spare += 1

    def _work(self) -> None:
        while True:
            try:
                job = self._jobs.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                with self._lock:
                    if self._spare > 1:
                        self._spare -= 1
                        return
                continue
            # An empty context keeps one call's variables from the next call on this thread.
            contextvars.Context().run(job)
            del job  # It holds the call's messages.
            with self._lock:
                self._spare += 1


pool = Pool()

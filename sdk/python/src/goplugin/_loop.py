"""The bridge between threads and asyncio.

A plain handler runs on the thread that has taken its call. Async handlers and hooks
all run on one event loop, which starts when the first of them does.
"""

import asyncio
import collections
import contextlib
import contextvars
import inspect
import queue
import sys
import threading
from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine, Generator
from concurrent import futures
from typing import Generic, TypeVar, cast

from goplugin._scope import Scope, current
from goplugin._threads import pool

T = TypeVar("T")

_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None
# A loop refers to its tasks only weakly.
_tasks: set[asyncio.Task[None]] = set()


def resolve(value: T | Awaitable[T], scope: Scope) -> T:
    """Returns what a plain or an async function has returned.

    The end of the scope cancels the latter.
    """
    if inspect.isawaitable(value):
        return _start(cast("Awaitable[T]", value), scope, _shared_loop()).result()
    return value


def run(awaitable: Awaitable[T]) -> T:
    """Awaits something on the event loop, and blocks until it is done."""
    return _start(awaitable, Scope(), _shared_loop()).result()


def spawn(coroutine: Coroutine[object, None, None]) -> None:
    """Starts a task on the event loop."""
    loop = _loop or _shared_loop()
    loop.call_soon_threadsafe(_create_task, loop, coroutine)


def _create_task(loop: asyncio.AbstractEventLoop, coroutine: Coroutine[object, None, None]) -> None:
    if sys.version_info >= (3, 12):
        # This spares two turns of the loop for a handler that never has to wait.
        task = asyncio.Task(coroutine, loop=loop, eager_start=True)
    else:
        task = loop.create_task(coroutine)
    if not task.done():
        _tasks.add(task)
        task.add_done_callback(_tasks.discard)


def iterate(
    items: AsyncIterable[T], scope: Scope, callers_loop: asyncio.AbstractEventLoop | None = None
) -> Generator[T, None, None]:
    """Yields the items to a thread. No item is made before the thread asks for it."""
    loop = callers_loop or _shared_loop()
    handoff: queue.SimpleQueue[tuple[T] | None] = queue.SimpleQueue()
    # After each item, this says whether the thread wants another.
    wanted: asyncio.Queue[bool] = asyncio.Queue()

    # One task runs the whole generator, which may hold a timeout or a task group across a yield.
    async def pump() -> None:
        try:
            async for item in items:
                handoff.put((item,))
                if not await wanted.get():
                    return
        finally:
            if inspect.isasyncgen(items):
                await items.aclose()

    with scope.child() as pumping:
        done = _start(pump(), pumping, loop)
        done.add_done_callback(lambda _: handoff.put(None))
        try:
            for (item,) in iter(handoff.get, None):
                yield item
                loop.call_soon_threadsafe(wanted.put_nowait, True)
            done.result()
        finally:
            pumping.cancel()
            # A generator that has swallowed the cancellation gets no other.
            if not loop.is_closed():
                loop.call_soon_threadsafe(wanted.put_nowait, False)
            # A caller may drop this generator on its loop, which must not wait for itself.
            if callers_loop is None:
                futures.wait([done])


async def offload(function: Callable[[], T], scope: Scope) -> T:
    """Runs a blocking function on a thread. Cancelling the task cancels the function's calls."""
    with scope.child() as inner:
        return await asyncio.wrap_future(_submit(function, inner))


class Source(Generic[T]):
    """Takes the parts of a stream on threads, and loses none if the waiting task is cancelled.

    A timeout around a read cancels the task while the thread goes on, and takes the next part.
    """

    def __init__(self) -> None:
        self._unclaimed: collections.deque[futures.Future[T]] = collections.deque()

    async def take(self, function: Callable[[], T], scope: Scope) -> T:
        """Returns the part that a cancelled task has left, or else runs function for another."""
        part = self._unclaimed.popleft() if self._unclaimed else _submit(function, scope)
        try:
            return await asyncio.wrap_future(part)
        except asyncio.CancelledError:
            self._unclaimed.appendleft(part)
            raise


class BlockingReplies(Generic[T]):
    """The Replies of a carrier that can only block. Async code reads them through a thread."""

    def __init__(self, source: Generator[T, None, None], scope: Scope) -> None:
        self._source = source
        self._scope = scope
        self._part: futures.Future[T | None] | None = None

    def receive(self) -> T | None:
        return next(self._source, None)

    async def receive_async(self) -> T | None:
        self._part = _submit(self.receive, self._scope)
        return await asyncio.wrap_future(self._part)

    def close(self) -> None:
        if self._part is None:
            self._source.close()
        else:
            # The generator may be running until its scope ends, and may need the loop to close.
            self._part.add_done_callback(lambda _: pool.submit(self._source.close))


class Cancelling:
    """Cancels the running task if a scope ends during a with block."""

    __slots__ = ("_task", "_watch")

    def __init__(self, scope: Scope) -> None:
        self._task = asyncio.current_task()
        self._watch = scope.watch(self._cancel_soon)

    def __enter__(self) -> None:
        self._watch.__enter__()

    def __exit__(self, *_: object) -> None:
        self._task = None
        self._watch.__exit__()

    def _cancel_soon(self) -> None:
        task = self._task
        if task is not None:
            with contextlib.suppress(RuntimeError):  # The loop has been closed.
                task.get_loop().call_soon_threadsafe(self._cancel)

    def _cancel(self) -> None:
        if self._task is not None:
            self._task.cancel()


def _submit(function: Callable[[], T], scope: Scope) -> futures.Future[T]:
    context = contextvars.copy_context()
    context.run(current.set, scope)
    return pool.submit(context.run, function)


def tasks() -> set[asyncio.Task[object]]:
    """Returns the tasks that have not finished. Any thread may call it."""
    return set() if _loop is None else asyncio.all_tasks(_loop)


def stop(timeout: float) -> None:
    """Cancels the tasks that are left, and gives their cleanup some time."""

    async def cancel_all() -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    if _loop is not None:
        futures.wait([asyncio.run_coroutine_threadsafe(cancel_all(), _loop)], timeout)


def _start(awaitable: Awaitable[T], scope: Scope, loop: asyncio.AbstractEventLoop) -> futures.Future[T]:
    """Returns a future that waits for the task's finally clauses, even after a cancellation."""
    done: futures.Future[T] = futures.Future()

    async def run() -> None:
        try:
            with Cancelling(scope):
                result = await awaitable
        except BaseException as error:  # SystemExit would otherwise stop the loop.
            done.set_exception(error)
        else:
            done.set_result(result)

    loop.call_soon_threadsafe(_create_task, loop, run())
    return done


def _shared_loop() -> asyncio.AbstractEventLoop:
    global _loop  # noqa: PLW0603
    with _lock:
        if _loop is None:
            loop = asyncio.new_event_loop()
            threading.Thread(target=_run_forever, args=(loop,), name="goplugin-asyncio", daemon=True).start()
            _loop = loop
        return _loop


def _run_forever(loop: asyncio.AbstractEventLoop) -> None:
    asyncio.set_event_loop(loop)
    while True:
        # These two stop a loop when any task raises them. Whoever awaits that task still gets them.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()

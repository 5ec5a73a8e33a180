"""The bridge between threads and asyncio.

gRPC gives every call a thread, on which a plain handler simply runs. Async handlers and hooks
all run on one event loop, which starts when the first of them does.
"""

import asyncio
import contextlib
import contextvars
import inspect
import queue
import threading
from collections.abc import AsyncIterable, Awaitable, Callable, Generator
from concurrent import futures
from typing import TypeVar, cast

from goplugin._scope import Scope, current
from goplugin._threads import pool

T = TypeVar("T")

_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None


def resolve(value: T | Awaitable[T], scope: Scope) -> T:
    """Returns what a plain or an async function has returned. The end of the scope cancels the latter."""
    if inspect.isawaitable(value):
        return _start(cast("Awaitable[T]", value), scope, _shared_loop()).result()
    return value


def iterate(
    items: AsyncIterable[T], scope: Scope, callers_loop: asyncio.AbstractEventLoop | None = None
) -> Generator[T, None, None]:
    """Yields the items to a thread. No item is made before the thread asks for it."""
    loop = callers_loop or _shared_loop()
    handoff: queue.SimpleQueue[tuple[T, asyncio.Event] | None] = queue.SimpleQueue()

    # One task runs the whole generator, which may hold a timeout or a task group across a yield.
    async def pump() -> None:
        try:
            async for item in items:
                wanted = asyncio.Event()
                handoff.put((item, wanted))
                await wanted.wait()
        finally:
            if inspect.isasyncgen(items):
                await items.aclose()

    with scope.child() as pumping:
        done = _start(pump(), pumping, loop)
        done.add_done_callback(lambda _: handoff.put(None))
        try:
            while entry := handoff.get():
                yield entry[0]
                loop.call_soon_threadsafe(entry[1].set)
            done.result()
        finally:
            pumping.cancel()
            if callers_loop is None:  # A caller may drop this generator on its loop, which must not wait for itself.
                futures.wait([done])


async def offload(function: Callable[[], T], scope: Scope) -> T:
    """Runs a blocking function on a thread. Cancelling the task cancels the calls that the function makes."""
    with scope.child() as inner:
        context = contextvars.copy_context()
        context.run(current.set, inner)
        return await asyncio.wrap_future(pool.submit(context.run, function))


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
    """Returns a future that is done only when the task is, with its finally clauses, even if it is cancelled."""
    done: futures.Future[T] = futures.Future()

    async def run() -> None:
        task = asyncio.current_task()
        assert task is not None
        try:
            with scope.watch(lambda: loop.is_closed() or loop.call_soon_threadsafe(task.cancel)):
                result = await awaitable
        except BaseException as error:  # SystemExit would otherwise stop the loop.
            done.set_exception(error)
        else:
            done.set_result(result)

    loop.call_soon_threadsafe(loop.create_task, run())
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

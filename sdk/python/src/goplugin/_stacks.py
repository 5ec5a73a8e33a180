"""Says where each thread and task of the plugin is, for a host that finds it stuck."""

import asyncio
import gc
import inspect
import sys
import threading
import traceback
from collections.abc import Iterator
from types import FrameType

from goplugin import _loop


def describe() -> str:
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    parts = [f"task {task.get_name()}:\n{_format(_awaiting(task))}" for task in _loop.tasks()]
    for ident, frame in frames.items():
        parts.append(f"thread {names.get(ident, ident)}:\n{''.join(traceback.format_stack(frame))}")
    return "\n".join(parts)


def _awaiting(task: asyncio.Task[object]) -> Iterator[FrameType]:
    """Follows a task's chain of awaits, of which Task.get_stack gives only the first."""
    step: object = task.get_coro()
    while step is not None:
        frame = getattr(step, "cr_frame", None) or getattr(step, "ag_frame", None)
        if frame is not None:
            yield frame
        step = _awaited_by(step)


def _awaited_by(step: object) -> object:
    if type(step).__name__ in ("async_generator_asend", "async_generator_athrow"):
        # Such an object has no attribute that leads to its generator.
        return next(filter(inspect.isasyncgen, gc.get_referents(step)), None)
    return getattr(step, "cr_await", None) or getattr(step, "ag_await", None)


def _format(frames: Iterator[FrameType]) -> str:
    return "".join(traceback.StackSummary.extract((frame, frame.f_lineno) for frame in frames).format())

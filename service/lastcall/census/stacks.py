"""Where a task or a thread is right now, outermost call first."""

import asyncio
import gc
import sys
import threading
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType
from typing import Any, cast

from lastcall.census.asyncio_internals import TASKS

_DEEPEST = 40
_WRAPPERS = ("async_generator_", "coroutine_wrapper", "anext_awaitable")
_SERVERS = {"uvicorn", "uvicorn_worker", "gunicorn", "click", "lastcall"}


class FrameCopy:
    """A frame as it was at one moment. A thread's frames move on while they are being read."""

    def __init__(self, frame: FrameType, offset: int | None = None) -> None:
        self.frame, self.f_code, self.f_globals = frame, frame.f_code, frame.f_globals
        self.f_lasti, self.f_lineno = frame.f_lasti if offset is None else offset, frame.f_lineno
        self.f_locals = dict(frame.f_locals)


def real(frame: Any) -> Any:
    return frame.frame if type(frame) is FrameCopy else frame


def frames_of(error: BaseException) -> list[FrameType]:
    """As they were when it was raised: the real ones have moved on through their `finally`."""
    frames, link = [], error.__traceback__
    while link:
        frames.append(FrameCopy(link.tb_frame, link.tb_lasti))
        link = link.tb_next
    return cast(list[FrameType], frames)


def task_frames(task: asyncio.Task[Any]) -> list[FrameType]:
    """Follows the chain of awaits, of which `Task.get_stack` gives only the first link."""
    frames = []
    link: Any = task.get_coro()
    while link is not None:
        frame, kind = None, type(link)
        if kind is CoroutineType:
            frame, link = link.cr_frame, link.cr_await
        elif kind is AsyncGeneratorType:
            frame, link = link.ag_frame, link.ag_await
        elif kind is GeneratorType:
            frame, link = link.gi_frame, link.gi_yieldfrom
            if frame and frame.f_code.co_qualname == "Future.__await__":  # one that is not compiled
                break
        elif kind.__name__.startswith(_WRAPPERS):
            link = next(iter(gc.get_referents(link)), None)  # no attribute leads to what it wraps
        else:  # a compiled coroutine has no frame
            link = link.cr_await if kind.__name__ == "coroutine" else None
        if frame:
            frames.append(frame)
    return frames


@contextmanager
def collector_paused() -> Iterator[None]:
    """Before 3.12, making a frame's object can start a collection, whose finalizers let the frame's
    thread run on and free what is being read."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def thread_frames(thread: threading.Thread) -> list[FrameType]:
    with collector_paused():
        return frames_above(sys._current_frames().get(thread.ident or 0))


def thread_stacks() -> dict[int, list[FrameType]]:
    with collector_paused():
        return {ident: frames_above(frame) for ident, frame in sys._current_frames().items()}


def frames_above(frame: FrameType | None) -> list[FrameType]:
    frames = []
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def location(frames: Iterable[FrameType]) -> tuple[tuple[int, int], ...]:
    """The same for any two stacks that are suspended at the same instructions."""
    return tuple([(id(each.f_code), each.f_lasti) for each in frames])


def describe(frames: Iterable[FrameType]) -> tuple[str, ...]:
    """Places only: source lines and variables may hold secrets."""
    return tuple(
        f"{frame.f_code.co_filename}:{frame.f_lineno} in {frame.f_code.co_qualname}"
        for frame in list(frames)[-_DEEPEST:]
    )


def stack_at(member: object) -> tuple[str, ...]:
    """Of a task or a thread."""
    if isinstance(member, threading.Thread):
        return describe(thread_frames(member))
    return describe(task_frames(member)) if isinstance(member, TASKS) else ()


def variable_in(tasks: Iterable[asyncio.Task[Any]], functions: Container[str], name: str) -> Any:
    """The value of a variable in one of a library's functions, if a task is suspended there."""
    frames = (each for task in tasks for each in task_frames(task))
    return next((e.f_locals.get(name) for e in frames if e.f_code.co_qualname in functions), None)


def starter() -> str | None:
    """The top-level package of the nearest caller that is neither Python's nor a server's."""
    for frame in reversed(frames_above(sys._getframe())):
        module = frame.f_globals.get("__package__") or frame.f_globals.get("__name__")
        package = str(module).partition(".")[0]
        if package not in _SERVERS and package not in sys.stdlib_module_names:
            return package
    return None


def names_above(chosen: Callable[[FrameType], bool]) -> set[str]:
    """The global names and attributes in the code of the callers that are `chosen`."""
    callers = filter(chosen, frames_above(sys._getframe()))
    return {name for frame in callers for name in frame.f_code.co_names}


def is_waiting_for_a_child(thread: threading.Thread) -> bool:
    modules = (frame.f_globals.get("__name__") for frame in thread_frames(thread))
    return any(each in ("subprocess", "multiprocessing.popen_fork") for each in modules)

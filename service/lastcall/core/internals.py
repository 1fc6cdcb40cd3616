"""The private names of asyncio that lastcall uses. A contract test states what each must do."""

import asyncio
import contextvars
import gc
import sys
from collections.abc import Collection, Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

_WAKE = asyncio.futures._set_result_unless_cancelled  # type: ignore[attr-defined]


def running_loop() -> asyncio.AbstractEventLoop | None:
    return asyncio._get_running_loop()


def hide(task: asyncio.Task[Any]) -> None:
    """Take `task` out of `asyncio.all_tasks()`."""
    asyncio.tasks._unregister_task(task)


def has_unread_error(future: object) -> bool:
    """The flag behind asyncio's "exception was never retrieved"; `exception()` would clear it."""
    return getattr(future, "_log_traceback", False)


def unread_error(future: object) -> BaseException | None:
    """The error itself, which stays unread."""
    return getattr(future, "_exception", None) if has_unread_error(future) else None


def awaited_by(task: asyncio.Task[Any]) -> asyncio.Future[Any] | None:
    """The future at which `task` is suspended, or None if it is about to run."""
    return getattr(task, "_fut_waiter", None)


class SharedFuture:
    """Mixed into a future that `gather` and `wait_for` must not cancel when their caller gives up.

    They cancel a future that they are given, but put any other awaitable in a task and cancel only
    that. So to those two, and to nobody else, this is not a future.
    """

    @property
    def _asyncio_future_blocking(self) -> Any:
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_globals.get("__package__") == "asyncio":
            if frame.f_code.co_name in ("gather", "wait_for"):
                return None
            frame = frame.f_back
        return False


def members_of(future: object, frames: Sequence[FrameType]) -> Collection[Any] | None:
    """The futures that a task at `frames` is waiting for through `future`, if it stands for any."""
    if isinstance(future, asyncio.Task):
        return [future]
    if (gathered := getattr(future, "_children", None)) is not None:
        return list(gathered)
    if frames and frames[-1].f_globals.get("__package__") == "asyncio":
        name, local = frames[-1].f_code.co_qualname, frames[-1].f_locals
        if name == "_wait":
            return list(local["fs"])
        if name == "wait_for" and future is local.get("waiter"):  # up to Python 3.11
            return [local["fut"]]
        if name.startswith("TaskGroup."):
            return list(local["self"]._tasks)
    return None if (inner := source_of(future)) is None else [inner]


def source_of(future: object) -> Any:
    """What `shield` or `run_in_executor` made `future` to stand for."""
    for callback, _ in getattr(future, "_callbacks", None) or ():
        if getattr(callback, "__module__", None) in ("asyncio.tasks", "asyncio.futures"):
            cells = zip(callback.__code__.co_freevars, callback.__closure__ or (), strict=True)
            for name, cell in cells:
                if name in ("inner", "source"):
                    return cell.cell_contents
    return None


def sleep_ends(frame: FrameType) -> float | None:
    """By the loop's clock, if `frame` is that of `asyncio.sleep`."""
    timer = frame.f_locals.get("h") if frame.f_code is asyncio.sleep.__code__ else None
    return float(timer.when()) if hasattr(timer, "when") and timer else None


def wake_later(frame: FrameType, when: float) -> asyncio.TimerHandle | None:
    """Move the end of the `asyncio.sleep` at `frame`, unless it is over or is another loop's.

    Cancel the result to move it again.
    """
    local, loop = frame.f_locals, asyncio.get_running_loop()
    future: asyncio.Future[Any] = local["future"]
    if future.done() or future.get_loop() is not loop:
        return None
    local["h"].cancel()
    return loop.call_at(when, _WAKE, future, local["result"])


class Timer(NamedTuple):
    handle: asyncio.TimerHandle
    callback: object
    args: tuple[object, ...]
    context: contextvars.Context | None


def timers_of(loop: asyncio.AbstractEventLoop) -> Iterator[Timer]:
    """Not those of sleeps, whose tasks speak for them.

    uvloop shows its timers, and what each will call, only to the garbage collector.
    """
    if isinstance(loop, asyncio.BaseEventLoop):
        for each in list(loop._scheduled):  # type: ignore[attr-defined]
            if each._callback is not _WAKE and not each.cancelled():
                yield Timer(each, each._callback, tuple(each._args), each._context)
        return
    for handles in gc.get_referents(loop):
        if isinstance(handles, set) and type(next(iter(handles), 0)).__name__ == "TimerHandle":
            for each in list(handles):
                held = gc.get_referents(each)
                callback, args = held[1:3] if held[0] is type(each) else held[:2]
                if callback is not _WAKE:
                    contexts = (part for part in held if isinstance(part, contextvars.Context))
                    yield Timer(each, callback, args or (), next(contexts, None))

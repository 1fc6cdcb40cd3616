"""What a thread is doing, where its stack alone would mislead: in an executor, a timer or a loop.

This module alone reads the private names of the standard library's executors and pools.
"""

import asyncio
import gc
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from types import FrameType, FunctionType
from typing import Any
from weakref import WeakValueDictionary

from lastcall.census import anyio_internals
from lastcall.census.objects import is_a
from lastcall.census.ownership import is_app, is_lastcall, is_primitive
from lastcall.census.scope import Scope
from lastcall.census.stacks import FrameCopy, thread_stacks
from lastcall.census.timers import judge_callback
from lastcall.census.verdicts import IDLE, OWED, UNSURE, Job, Verdict, worst_of
from lastcall.core.calls import name_of
from lastcall.core.own_threads import OwnThread

_EXECUTOR = "concurrent.futures.thread"
_PROCESS_EXECUTOR = "concurrent.futures.process"
_LOOP: Any = asyncio.AbstractEventLoop
_POOL = "multiprocessing.pool"


@dataclass
class ThreadWork:
    frames: Sequence[FrameType] = ()  # those of the work, without the machinery that runs it
    verdict: Verdict | None = None  # None leaves it to the rule
    name: str | None = None
    pooled: bool = False  # the thread is a pool's, and of no interest while it is idle
    is_timer: bool = False
    result: object = None  # the future of the call that it is running
    queued: int = 0  # calls that wait for it
    recount: Callable[[], int] = int  # how many of those have still not been made
    loop: asyncio.AbstractEventLoop | None = None  # an event loop of its own, which is waiting
    processes: list[int] = field(default_factory=list)  # those whose work it answers for


class RawThread(threading.Thread):
    """Stands for one that `_thread` started, of which `threading` knows nothing."""

    def __init__(self, ident: int) -> None:
        super().__init__(name=f"Thread-{ident}", daemon=True)
        self._ident = ident


_raw: WeakValueDictionary[int, RawThread] = WeakValueDictionary()


def activities() -> dict[threading.Thread, ThreadWork]:
    known, found = {thread.ident: thread for thread in threading.enumerate()}, {}
    others = (each for each in thread_stacks().items() if each[0] != threading.get_ident())
    stacks: dict[int, Any] = {ident: [*map(FrameCopy, stack)] for ident, stack in others}
    for ident, frames in stacks.items():
        thread = known.get(ident) or _raw.get(ident) or _raw.setdefault(ident, RawThread(ident))
        try:
            if not _is_own(thread, frames):
                found[thread] = _activity_of(thread, frames)
        except Exception:
            found[thread] = ThreadWork(frames, UNSURE)
    return found


def _is_own(thread: threading.Thread, frames: Sequence[FrameType]) -> bool:
    """Whether it is lastcall's or asyncio's."""
    if isinstance(thread, OwnThread):
        return True
    outer = [*takewhile(lambda frame: not is_app(frame), frames)]  # tracers wrap every thread
    if thread.name.startswith(("lastcall", "waitpid-", "asyncio-waitpid-")) and outer == frames:
        return True
    is_main = thread is threading.main_thread()  # which may have begun in lastcall's command
    return not is_main and any(is_lastcall(frame) and not is_primitive(frame) for frame in outer)


def _activity_of(thread: threading.Thread, frames: Sequence[FrameType]) -> ThreadWork:
    if isinstance(thread, threading.Timer) and _is_counting_down(frames):
        verdict = judge_callback(thread.function, tuple(thread.args))
        name = f"timer {name_of(thread.function)}"
        return ThreadWork(frames, verdict._replace(period=thread.interval), name, is_timer=True)
    for index, frame in enumerate(frames):
        if activity := _in_a_pool(frame, frames[index + 1 :]):
            activity.loop = _own_loop(activity.frames)
            return activity
    loop = _own_loop(frames)
    if not loop and _is_compiled_service(thread, frames):
        return ThreadWork(frames, IDLE, pooled=True)
    return ThreadWork(frames, loop=loop)


def _is_compiled_service(thread: threading.Thread, frames: Sequence[FrameType]) -> bool:
    """A daemon that runs no Python and was handed nothing to work on, as a poller of sockets."""
    if not (thread.daemon and frames and frames[-1].f_code.co_qualname == "Thread.run"):
        return False
    target, *given = map(vars(thread).get, ("_target", "_args", "_kwargs"))
    is_python = isinstance(getattr(target, "__func__", target), FunctionType | partial)
    return not (is_python or any(given))


def _in_a_pool(frame: FrameType, below: Sequence[FrameType]) -> ThreadWork | None:
    where = frame.f_globals.get("__name__"), frame.f_code.co_qualname
    if anyio_internals.is_worker_loop(frame):
        result = anyio_internals.call_of_worker(frame)
        return ThreadWork(below, None if result else IDLE, pooled=True, result=result)
    if where == ("sched", "scheduler.run") and not below and frame.f_locals.get("delay"):
        events = frame.f_locals["q"].copy()
        return ThreadWork([frame], worst_of(judge_callback(e.action, e.argument) for e in events))
    if where == (_EXECUTOR, "_worker"):
        return _in_an_executor(frame, below)
    if where == (_PROCESS_EXECUTOR, "_ExecutorManagerThread.run"):
        manager = frame.f_locals["self"]
        calls = [name_of(each.fn) for each in manager.pending_work_items.copy().values()]
        return _for_processes(calls, list(manager.processes or ()))
    if where == (_POOL, "Pool._handle_results"):
        return _for_processes(["a call"] * len(frame.f_locals["cache"]), [])
    if where == (_POOL, "Pool._handle_workers"):
        return _for_processes([], [getattr(each, "pid", 0) for each in frame.f_locals["pool"]])
    if where in ((_POOL, "Pool._handle_tasks"), (_POOL, "worker")):
        return ThreadWork(verdict=IDLE, pooled=True)  # the results' thread speaks for these
    return None


def _in_an_executor(worker: FrameType, below: Sequence[FrameType]) -> ThreadWork:
    calls = worker.f_locals["work_queue"]
    queued = calls.qsize()
    if not below or below[0].f_code.co_qualname != "_WorkItem.run":
        return ThreadWork(verdict=OWED if queued else IDLE, pooled=True)
    own = [frame for frame in below if frame.f_globals.get("__name__") != _EXECUTOR]
    item = below[0].f_locals.get("self")
    held = gc.get_referents(calls) if queued else []  # a SimpleQueue cannot be looked into
    waiting = [*held, *(each for part in held if isinstance(part, list) for each in part)]
    result = getattr(item, "future", None)
    return ThreadWork(
        own, pooled=True, result=result, queued=queued, recount=partial(_undone, waiting)
    )


def _undone(items: Sequence[object]) -> int:
    futures = (getattr(each, "future", None) for each in items)
    return sum(each.cancelled() or not each.done() for each in futures if each)


def _for_processes(calls: list[str], processes: list[int]) -> ThreadWork:
    work = ThreadWork(verdict=IDLE, pooled=True, processes=processes)
    if calls:
        work.verdict = OWED._replace(job=Job(None, items=(len(calls),)), queued=len(calls))
        work.name = f"{calls[0]} in a process pool"
    return work


def _is_counting_down(frames: Sequence[FrameType]) -> bool:
    names = [frame.f_code.co_qualname for frame in frames[-3:]]
    return names == ["Timer.run", "Event.wait", "Condition.wait"]


def _own_loop(frames: Sequence[FrameType]) -> asyncio.AbstractEventLoop | None:
    loops = (each for each in _near_the_end(frames) if is_a(each, _LOOP))
    return next((loop for loop in loops if loop.is_running()), None)


def _near_the_end(frames: Sequence[FrameType]) -> Iterator[Any]:
    """uvloop's `run_forever` has no frame, so the loop is looked for in its caller's."""
    for frame in reversed(frames):
        name = frame.f_code.co_qualname
        if name in ("BaseEventLoop._run_once", "Runner.run"):
            own = frame.f_locals["self"]
            yield own.get_loop() if name == "Runner.run" else own
        elif not name.endswith("Selector.select"):
            scope = Scope.of(frame)
            call = scope.flow.at(frame.f_lasti).expr
            if call.kind == "call" and call.parts[0].value in ("run_forever", "run_until_complete"):
                yield from map(scope.value, call.parts[0].parts)
            elif name == "Thread.run":
                yield getattr(getattr(frame.f_locals["self"], "_target", None), "__self__", None)
            return

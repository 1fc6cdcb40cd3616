"""Sees how tasks and threads end during the drain: by an error, or cancelled in mid-work.

A task factory would tax every request, so one is installed only from the stop.
"""

import asyncio
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import Context
from functools import partial
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from lastcall.census.apis import TAKES
from lastcall.census.background import Background, background_task
from lastcall.census.kept_errors import KeptErrors
from lastcall.census.ownership import is_app, is_lastcall
from lastcall.census.reading import read
from lastcall.census.snapshot import Member, Snapshot, Task
from lastcall.census.stacks import describe, frames_above, frames_of, task_frames
from lastcall.census.survey import Survey
from lastcall.census.verdicts import Answer, Born, Ending
from lastcall.core.context import ORIGIN, origin_of
from lastcall.core.events import logger
from lastcall.core.internals import has_unread_error, running_loop, unread_error
from lastcall.core.phases import Phase
from lastcall.core.runtime import Runtime

_MOST_WATCHED = 1000  # until the hooks begin, when all that are at work are added


class Monitor:
    def __init__(self, runtime: Runtime, survey: Survey) -> None:
        self.thread_errors: dict[threading.Thread, BaseException] = {}
        self.interrupted: dict[Task, Background] = {}
        self._runtime = runtime
        self._survey = survey
        self._of_callbacks: list[tuple[Background, BaseException]] = []
        self._owed: set[object] = set()  # the timers that were still to fire when the hooks began
        self._raised: dict[Member, Background | None] = {}  # with its work, if that is sure
        self._kept = KeptErrors(self._in_hooks)
        # A hook may close what older work uses, so from then on only the hooks' own work counts.
        self._threads_before_hooks: WeakSet[threading.Thread] = WeakSet()
        self._cleaning_up: WeakSet[Task] = WeakSet()  # started by a hook or the lifespan's exit
        self._makers: WeakKeyDictionary[Task, Task] = WeakKeyDictionary()
        self._watched: WeakSet[Task] = WeakSet()
        self._undo: list[Callable[[], None]] = []

    def watch(self) -> None:
        loop, survey = self._runtime.loop, self._survey
        previous, excepthook = loop.get_task_factory(), threading.excepthook
        handler = loop.get_exception_handler()

        def factory(loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> Any:
            make: Any = partial(previous, loop) if previous else partial(asyncio.Task, loop=loop)
            self._made(task := make(coro, **options))
            return task

        def on_thread_error(args: threading.ExceptHookArgs) -> None:
            thread = args.thread
            if thread and args.exc_value is not None and args.exc_type is not SystemExit:
                self.thread_errors[thread] = args.exc_value
                if survey.provenance.is_apps(thread) and thread not in self._threads_before_hooks:
                    self._raised[thread] = None
            excepthook(args)

        def on_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
            error = context.get("exception")
            is_apps = error is not None and any(map(is_app, frames_of(error)))
            handle = context.get("handle")
            is_a_callbacks = is_apps and handle and (not self._in_hooks() or handle in self._owed)
            if is_a_callbacks and (work := _raised_in(None, context["exception"])):
                self._of_callbacks.append((work, context["exception"]))
            (handler or type(loop).default_exception_handler)(loop, context)

        def undo() -> None:
            if loop.get_exception_handler() is on_loop_error:
                loop.set_exception_handler(handler)
            if loop.get_task_factory() is factory:
                loop.set_task_factory(previous)
            if threading.excepthook is on_thread_error:
                threading.excepthook = excepthook

        note_error, context = self._note_error, Context()
        for task in asyncio.all_tasks(loop):
            task.add_done_callback(note_error, context=context)
            if self._has_room and survey.provenance.is_apps(task):
                self._watch_cancel(task)
        loop.set_task_factory(factory)
        loop.set_exception_handler(on_loop_error)
        threading.excepthook = on_thread_error
        self._undo += [undo, self._kept.watch()]

    def note_hooks(self, seen: list[Background]) -> None:
        self._threads_before_hooks = WeakSet(threading.enumerate())
        self._owed = {work.timer for work in seen if work.timer and work.is_at_work}
        for work in seen:
            is_worth_it = not work.verdict.lasting or self._has_room
            if work.task and is_worth_it and not work.cut and not work.task.done():
                self._watch_cancel(work.task)

    def unwatch(self) -> None:
        while self._undo:
            self._undo.pop()()
        for task in self._watched:
            with suppress(AttributeError):  # a server beside this one has done it
                del task.cancel
        self._watched.clear()

    def failures(self) -> Iterator[tuple[Background, BaseException]]:
        """An error counts only if nothing has read it: a parent that did has dealt with it."""
        for member, work in self._raised.copy().items():
            if isinstance(member, threading.Thread):
                error = self.thread_errors.get(member)
            else:  # a child's error, though raised at rest, may have cut the work of its group
                error, work = unread_error(member), work or self.interrupted.get(member)
            if error is not None and (work := work or _raised_in(member, error)) and not work.cut:
                yield work, error
        for kept in self._kept.unread():
            is_apps = self._survey.provenance.is_apps(kept.member)
            if is_apps and (work := _raised_in(kept.member, kept.error, kept.call)):
                yield work, kept.error
        yield from self._of_callbacks

    def has_unread_error(self, work: Background) -> bool:
        in_a_future = any(kept.member is work.member for kept in self._kept.unread())
        return in_a_future or has_unread_error(work.task)

    def _watch_cancel(self, task: Task) -> None:
        """Only at the moment of a cancellation does the stack show what it cuts."""

        def cancel(*args: Any, **keywords: Any) -> bool:
            try:
                if task in self.interrupted and not (task.done() or task.cancelling()):
                    self.interrupted.pop(task).interrupted = None  # a timeout, and dealt with
                if self._is_shutdown(sys._getframe(1), task):
                    self._interrupt(task)
            except Exception:
                logger.debug("A cancelled task could not be read", exc_info=True)
            return type(task).cancel(task, *args, **keywords)

        with suppress(AttributeError):  # a compiled task may take no attributes
            task.cancel = cancel  # type: ignore[method-assign]
            self._watched.add(task)

    def _in_hooks(self) -> bool:
        return self._runtime.phase is Phase.HOOKS

    def _made(self, task: Task) -> None:
        task.add_done_callback(self._note_error)
        maker = self._current()
        if maker and self._is_cleanup(maker):
            self._cleaning_up.add(task)
        elif self._has_room:
            self._watch_cancel(task)
            if maker:
                self._makers[task] = maker

    @property
    def _has_room(self) -> bool:
        return len(self._watched) < _MOST_WATCHED

    def _current(self) -> Task | None:
        return asyncio.current_task() if running_loop() else None

    def _is_cleanup(self, task: Task) -> bool:
        hooks = self._runtime.hooks.ledger.active.copy()
        return task in self._cleaning_up or any(task in hook.tasks() for hook in hooks)

    def _is_spawned(self, task: Task) -> bool:
        active = self._runtime.tasks.active.copy()
        return any(each.task is task and not isinstance(each, Background) for each in active)

    def _is_shutdown(self, caller: FrameType, victim: Task) -> bool:
        """Ordinary code that cancels a task knows what it does. A shutdown does not."""
        if is_lastcall(caller):
            return False  # the drain accounts for what it cancels
        if not running_loop():
            return True
        if caller.f_code.co_qualname == "TaskGroup._on_task_done" and _ends_its_group(victim):
            return False  # its last child has raised, so the error is all that there is to tell
        task, above = self._current(), frames_above(caller)
        if not task:  # a signal's handler, unless it is a request's timeout
            return ORIGIN.get(None) is not self._runtime.tracked
        if self._is_cleanup(task):
            return True
        # A worker's main task waits for the stop, and then cleans up. In a loop it supervises.
        is_main = self._is_spawned(task) or self._survey.provenance.of_task(task) is Born.STARTUP
        root = getattr(task.get_coro(), "cr_frame", None)
        own = [*filter(is_app, above[above.index(root) if root in above else 0 :])]
        if own and "all_tasks" in own[-1].f_code.co_names:
            return True
        if not (own and is_main and any(map(is_app, task_frames(victim)))):
            return False
        return all(each.ending is Ending.SELF for each in read(own, Born.STARTUP).loops)

    def _interrupt(self, task: Task) -> None:
        survey = self._survey
        if task.done() or task in self.interrupted or not survey.provenance.is_apps(task):
            return
        snapshot = Snapshot(survey.overrule, heed_wakes=False)
        parent = self._makers.get(task) or survey.parents.get(task)
        if parent and (task in snapshot.children(parent)):
            return  # it is judged with its parent
        if (frames := snapshot.frames(task)) and is_lastcall(frames[0]):
            return  # a request or spawned work, whose ledger will tell
        work = survey.known.get(task) or background_task(task, frames)
        verdict = snapshot.judge(task, survey.provenance.of_task(task))
        # An item that the lifespan's exit has just queued is its way to say stop.
        is_marker = verdict.resting and self._in_hooks()
        is_excused = verdict.state is Answer.UNSURE and verdict.excusable
        if verdict.state and not (is_marker or is_excused or survey.is_ignored(work)):
            work.started = work.started or self._runtime.clock()
            stack = snapshot.down_to_the_work(task)
            work.call_it(task.get_name(), stack)
            work.interrupted, work.stack = verdict, describe(stack)
            self.interrupted[task] = work

    def _note_error(self, task: Any) -> None:
        if not has_unread_error(task):
            return
        work = self._survey.known.get(task)
        early = not self._in_hooks()
        if (early and origin_of(task) is self._runtime.tracked) or (work and work.started):
            work = self._raised[task] = work or background_task(task, ())
            work.started = work.started or self._runtime.clock()
        elif (early or task in self._cleaning_up) and self._survey.provenance.is_apps(task):
            self._raised[task] = None


def _ends_its_group(task: Task) -> bool:
    snapshot = Snapshot()
    innermost = (frame.f_code.co_qualname for frame in snapshot.frames(task)[-1:])
    return any(name.startswith("TaskGroup.") for name in innermost) and not snapshot.children(task)


def _raised_in(
    member: Member | None, error: BaseException, call: str | None = None
) -> Background | None:
    """None if it raised at its rest, as a consumer does whose connection has been closed."""
    if not _was_at_work(error):
        return None
    if member is not None and not isinstance(member, threading.Thread):
        return background_task(member, frames_of(error))
    work = Background()
    work.thread = member
    work.call_it(member.name if member else "Task-0", frames_of(error))
    if call:  # the thread has moved on, so its name and its stack say nothing
        work.thread, work.name, work.names = None, call, (*work.names, call)
    return work


def _was_at_work(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return any(map(_was_at_work, error.exceptions))
    try:
        verdict = read(frames_of(error), Born.LATER)
    except Exception:
        logger.debug("A traceback could not be read, and counts as work", exc_info=True)
        return True
    return not (verdict.resting or (verdict.wait in TAKES and not verdict.busy))

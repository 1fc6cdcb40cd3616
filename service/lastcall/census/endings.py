"""Sees how tasks and threads end during the drain: by an error, or cancelled in mid-work.

A task factory would tax every request, so one is installed only from the stop.
"""

import asyncio
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from lastcall.census.code import words
from lastcall.census.code.sources import is_app, is_lastcall
from lastcall.census.errors import found_at_work
from lastcall.census.family import Family, Member, Task
from lastcall.census.found import Found, found_task
from lastcall.census.kept_errors import KeptErrors
from lastcall.census.survey import Survey
from lastcall.core.context import ORIGIN, origin_of
from lastcall.core.events import logger
from lastcall.core.internals import has_unread_error, running_loop, unread_error
from lastcall.core.phases import Phase
from lastcall.core.runtime import Runtime
from lastcall.core.stacks import describe, frames_above, task_frames

_MOST_WATCHED = 1000  # of the requests' tasks, which the drain waits for in any case


class Endings:
    def __init__(self, runtime: Runtime, survey: Survey) -> None:
        self.raised: list[Found] = []
        self.thread_errors: dict[threading.Thread, BaseException] = {}
        self.interrupted: dict[Task, Found] = {}
        self._runtime = runtime
        self._survey = survey
        self._raised_unseen: list[Member] = []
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

        def factory(loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> Any:
            make: Any = partial(previous, loop) if previous else partial(asyncio.Task, loop=loop)
            self._made(task := make(coro, **options))
            return task

        def on_thread_error(args: threading.ExceptHookArgs) -> None:
            if args.thread and args.exc_value is not None and args.exc_type is not SystemExit:
                self.thread_errors[args.thread] = args.exc_value
                if survey.is_apps(args.thread) and args.thread not in self._threads_before_hooks:
                    self._raised_unseen.append(args.thread)
            excepthook(args)

        def undo() -> None:
            if loop.get_task_factory() is factory:
                loop.set_task_factory(previous)
            if threading.excepthook is on_thread_error:
                threading.excepthook = excepthook

        for task in asyncio.all_tasks(loop):
            task.add_done_callback(self._note_error)
            if self._is_worth_watching(task) and survey.is_apps(task):
                self.watch_cancel(task)
        loop.set_task_factory(factory)
        threading.excepthook = on_thread_error
        self._undo += [undo, self._kept.watch()]

    def note_hooks(self) -> None:
        self._threads_before_hooks = WeakSet(threading.enumerate())

    def unwatch(self) -> None:
        while self._undo:
            self._undo.pop()()
        for task in self._watched:
            del task.cancel
        self._watched.clear()

    def failed_unseen(self) -> Iterator[tuple[Found, BaseException]]:
        """What raised while it was busy, before the drain had begun to wait for it."""
        for found, error in self._unseen_errors():
            if found:
                found.started = self._runtime.clock()
                yield found, error

    def has_unread_error(self, found: Found) -> bool:
        member = found.task or found.thread
        return has_unread_error(member) or any(
            kept.member is member for kept in self._kept.unread()
        )

    def watch_cancel(self, task: Task) -> None:
        """Only at the moment of a cancellation does the stack show what it cuts."""

        def cancel(*args: Any, **keywords: Any) -> bool:
            try:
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

    def _unseen_errors(self) -> Iterator[tuple[Found | None, BaseException]]:
        """Each with its work, or with None if it was raised at rest."""
        for member in self._raised_unseen:
            if isinstance(member, threading.Thread):
                error, found = self.thread_errors.get(member), None
            else:  # a child's error, though raised at rest, may have cut the work of its group
                error, found = unread_error(member), self.interrupted.get(member)
            if error is not None:
                yield found or found_at_work(member, error), error
        for kept in self._kept.unread():
            if self._survey.is_apps(kept.member):
                yield found_at_work(kept.member, kept.error, kept.call), kept.error

    def _made(self, task: Task) -> None:
        task.add_done_callback(self._note_error)
        maker = self._current()
        if maker and self._is_cleanup(maker):
            self._cleaning_up.add(task)
        elif self._is_worth_watching(task):
            self.watch_cancel(task)
            if maker:
                self._makers[task] = maker

    def _is_worth_watching(self, task: Task) -> bool:
        return len(self._watched) < _MOST_WATCHED or origin_of(task) is not self._runtime.tracked

    def _current(self) -> Task | None:
        return asyncio.current_task() if running_loop() else None

    def _is_cleanup(self, task: Task) -> bool:
        hooks = self._runtime.hooks.ledger.active.copy()
        return task in self._cleaning_up or any(task in hook.tasks() for hook in hooks)

    def _is_spawned(self, task: Task) -> bool:
        active = self._runtime.tasks.active.copy()
        return any(each.task is task and not isinstance(each, Found) for each in active)

    def _is_shutdown(self, caller: FrameType, victim: Task) -> bool:
        """Ordinary code that cancels a task knows what it does. A shutdown does not."""
        if is_lastcall(caller):
            return False  # the drain accounts for what it cancels
        if not running_loop():
            return True
        if caller.f_code.co_qualname == "TaskGroup._on_task_done" and _ends_its_group(victim):
            return False  # its last child has raised, so the error is all that there is to tell
        codes = [frame.f_code for frame in frames_above(caller) if is_app(frame)]
        names = (code.co_name for code in codes if not code.co_name.startswith("__"))
        if words.STOP(*names) or any("all_tasks" in code.co_names for code in codes):
            return True
        task = self._current()
        # A worker under `run` has no lifespan: it waits for `life.stop`, and then cleans up.
        if task and any("stop" in code.co_names for code in codes) and self._is_spawned(task):
            return any(map(is_app, task_frames(victim)))
        return self._is_cleanup(task) if task else ORIGIN.get(None) is not self._runtime.tracked

    def _interrupt(self, task: Task) -> None:
        if task.done() or not self._survey.is_apps(task):
            return
        if task in self.interrupted:
            if task.cancelling():
                return
            self.interrupted.pop(task).interrupted = None  # that was a timeout, and was dealt with
        family = Family(self._survey.overrule, heed_wakes=False)
        parent = self._makers.get(task) or self._survey.parents.get(task)
        if parent and task in family.children(parent):
            return  # it is judged with its parent
        if (frames := family.frames(task)) and is_lastcall(frames[0]):
            return  # a request or spawned work, whose ledger will tell
        found = self._survey.known.get(task) or found_task(task, frames)
        found.started = found.started or self._runtime.clock()
        verdict = family.judge(task)
        # An item that the lifespan's exit has just queued is its way to say stop.
        if verdict.resting and not found.verdict.queued:
            return
        if verdict.busy and not verdict.housekeeping and not self._survey.is_ignored(found):
            stack = family.down_to_the_work(task)
            found.call_it(task.get_name(), stack)
            found.interrupted, found.stack = verdict, describe(stack)
            self.interrupted[task] = found

    def _note_error(self, task: Any) -> None:
        if not has_unread_error(task):
            return
        found = self._survey.known.get(task)
        early = not self._in_hooks()
        if (early and origin_of(task) is self._runtime.tracked) or (found and found.started):
            found = found or found_task(task, ())
            found.started = found.started or self._runtime.clock()
            self.raised.append(found)
        elif (early or task in self._cleaning_up) and self._survey.is_apps(task):
            self._raised_unseen.append(task)


def _ends_its_group(task: Task) -> bool:
    family = Family()
    innermost = (frame.f_code.co_qualname for frame in family.frames(task)[-1:])
    return any(name.startswith("TaskGroup.") for name in innermost) and not family.children(task)

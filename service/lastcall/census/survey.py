"""Finds the app's tasks, threads, timers and child processes, and gives each its verdict."""

import asyncio
import gc
import inspect
import threading
from collections.abc import Iterable, Iterator
from typing import Any
from weakref import WeakSet

from lastcall.census.children import live_children
from lastcall.census.code.sources import is_app
from lastcall.census.crowds import CROWD, beyond_a_busy_sample
from lastcall.census.family import Family, Member, Task
from lastcall.census.found import Found, found_task, found_thread
from lastcall.census.timers import judge_callback
from lastcall.census.verdicts import BUSY, IDLE, Verdict
from lastcall.core.calls import name_of
from lastcall.core.checks import Checks
from lastcall.core.context import ORIGIN, Origin, origin_of, owns_process
from lastcall.core.globs import compile_globs
from lastcall.core.internals import sleep_ends, timers_of
from lastcall.core.runtime import Runtime
from lastcall.core.settings import DrainSettings
from lastcall.core.stacks import task_frames
from lastcall.core.work import Work


class Survey:
    """In a process of its own, all that runs is the app's. In a test, or under another server,
    only what began under this runtime is."""

    def __init__(self, runtime: Runtime, settings: DrainSettings) -> None:
        self.alone = owns_process(runtime)
        self.older_threads = WeakSet(() if self.alone else threading.enumerate())
        self.older_children = set() if self.alone else set(live_children())
        self._services: set[str] = set()
        self.parents: dict[Member, Member] = {}
        self.crowd: set[Task] = set()  # found at the last look, but not read
        self.known: dict[object, Found] = {}
        self._older_tasks = WeakSet(() if self.alone else asyncio.all_tasks(runtime.loop))
        self._runtime = runtime
        self._checks = runtime.part(Checks)
        self._of_checks: set[object] = set()
        self._always = compile_globs(settings.wait_tasks)
        self._never = compile_globs(settings.ignore_tasks)
        self._has_globs = bool(settings.wait_tasks or settings.ignore_tasks)

    def note_startup(self) -> None:
        """A compiled task cannot be read. One like those that start-up left is a server's."""
        self.older_children = set(live_children())
        tasks = asyncio.all_tasks(self._runtime.loop)
        self._services = set(filter(None, map(_compiled_name, tasks)))

    def look(self) -> list[Found]:
        """What the ledgers do not already answer for. An object stands for one thing throughout."""
        # A look makes no garbage, but enough objects to set off collections of the whole heap.
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return self._look()
        finally:
            if was_enabled:
                gc.enable()

    def _look(self) -> list[Found]:
        family = Family(self.overrule)
        runtime = self._runtime
        self._of_checks = self._checks.parts()
        everything = asyncio.all_tasks(runtime.loop) - runtime.tasks.abandoned
        tasks = [*filter(self.is_apps, everything)]
        self.crowd = self._crowd_among(tasks)
        members: list[Member] = [task for task in tasks if task not in self.crowd]
        members += filter(self.is_apps, family.threads)
        spoken_for = self._spoken_for(family)
        earlier, self.known = self.known, {}
        for member in members:
            if member not in spoken_for:
                self.known[member] = self._named(member, earlier.get(member), family)
        family.judge_parents(members)
        self.parents = family.parents
        for member in members:
            if found := self.known.get(member):
                found.verdict = verdict = family.judge(member)
                # A request's task is waited for until it is cancelled, however long its sleep.
                asks = verdict.resting or not (found.from_request or verdict.timed)
                ends = (
                    sleep_ends(verdict.sleep) if verdict.busy and asks and verdict.sleep else None
                )
                found.due = None if ends is None else self._by_our_clock(ends)
        for key, found in (*self._timers(earlier), *self._children(earlier, family)):
            self.known[key] = found
        return list(self.known.values())

    def is_apps(self, member: Member) -> bool:
        if isinstance(member, threading.Thread):
            return member not in self.older_threads
        if member.get_name().startswith("lastcall") or member in self._of_checks:
            return False
        if self.alone:
            return True
        is_others = member in self._older_tasks or member in self._runtime.onlookers
        return not is_others and self._is_ours(origin_of(member))

    def is_ignored(self, found: Found) -> bool:
        return self._has_globs and any(map(self._never.match, found.names))

    def is_wanted(self, found: Found) -> bool:
        return self._has_globs and any(map(self._always.match, found.names))

    def overrule(self, member: Member) -> Verdict | None:
        if self._has_globs and (found := self.known.get(member)):
            if self.is_wanted(found):
                return BUSY
            if self.is_ignored(found):
                return IDLE
        return IDLE if self._services and _compiled_name(member) in self._services else None

    def _crowd_among(self, tasks: list[Task]) -> set[Task]:
        if len(tasks) < CROWD:
            return set()
        runtime, told = self._runtime, self._runtime.requests.active | self._runtime.tasks.active
        known = {each.task for each in told if not isinstance(each, Found)}
        own = [task for task in tasks if task not in known and origin_of(task) is runtime.tracked]
        own.sort(key=lambda task: task not in self.known)  # the same sample each time
        return beyond_a_busy_sample(own, Family(self.overrule))

    def _is_ours(self, origin: Origin | None) -> bool:
        return origin is not None and origin.runtime is self._runtime

    def _spoken_for(self, family: Family) -> set[Member]:
        """Work in the ledgers, and whatever belongs to a request, a check or abandoned work."""
        runtime = self._runtime
        active = (each for ledger in runtime.ledgers.values() for each in ledger.active.copy())
        own = [each for each in (*active, *runtime.backlogs) if not isinstance(each, Found)]
        whole = [task for each in runtime.requests.active.copy() for task in each.relatives()]
        checking = (each for each, at in family.threads.items() if at.result in self._of_checks)
        for ledger in runtime.ledgers.values():
            whole += ledger.abandoned if len(ledger.abandoned) < CROWD / 10 else ()
        return family.with_descendants(whole).union(checking, *map(_members_of, own))

    def _named(self, member: Member, found: Found | None, family: Family) -> Found:
        if not isinstance(member, threading.Thread):
            if not found:
                found = found_task(member, family.frames(member))
                found.from_request = origin_of(member) is self._runtime.tracked
            return found
        activity = family.threads[member]
        found = found or found_thread(member)
        if not (activity.pooled and found.names and not (activity.result or activity.name)):
            found.call_it(member.name, activity.frames, own_name=not activity.pooled)
            if activity.name:
                found.name, found.names = activity.name, (*found.names, activity.name)
        return found

    def _timers(self, earlier: dict[object, Found]) -> Iterator[tuple[object, Found]]:
        for handle, callback, args, context in () if self.crowd else timers_of(self._runtime.loop):
            origin = context.get(ORIGIN) if context else None
            if (self.alone or self._is_ours(origin)) and judge_callback(callback, args).busy:
                found = earlier.get(handle) or Found()
                found.timer, found.name = handle, f"timer {_name_of_call(callback, args)}"
                found.names = (found.name, found.name.removeprefix("timer "))
                found.from_request = origin is self._runtime.tracked
                found.due = self._by_our_clock(handle.when())
                if not self.is_ignored(found):
                    yield handle, found

    def _children(
        self, earlier: dict[object, Found], family: Family
    ) -> Iterator[tuple[object, Found]]:
        pooled = {pid for activity in family.threads.values() for pid in activity.processes}
        for pid, program in live_children().items():
            older = pid in self.older_children
            if pid not in pooled and pid not in self._of_checks and (self.alone or not older):
                found = earlier.get(pid) or Found()
                found.pid, found.name = pid, f"process {program}"
                found.verdict = IDLE if older else BUSY
                yield pid, found

    def _by_our_clock(self, loop_time: float) -> float:
        return loop_time - self._runtime.loop.time() + self._runtime.clock()


def _compiled_name(member: Member) -> str | None:
    """The name of a task's coroutine, if that is compiled and has called nothing of the app's."""
    if isinstance(member, threading.Thread) or inspect.iscoroutine(coro := member.get_coro()):
        return None
    return None if any(map(is_app, task_frames(member))) else getattr(coro, "__qualname__", None)


def _members_of(work: Work) -> Iterable[Member]:
    return [*work.tasks(), *([work.thread] if work.thread else ())]


def _name_of_call(callback: Any, args: tuple[object, ...]) -> str:
    coroutines = (each.__qualname__ for each in args if inspect.iscoroutine(each))
    return next(coroutines, None) or name_of(callback)

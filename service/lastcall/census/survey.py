"""Finds the app's tasks, threads, timers and child processes, and gives each its verdict."""

import asyncio
import threading
from collections.abc import Iterator
from types import CoroutineType, MethodType
from typing import Any

from lastcall.census.asyncio_internals import TASKS, timers_of
from lastcall.census.background import Background, background_task
from lastcall.census.children import age_of, is_a_worker, live_children, state_of
from lastcall.census.ownership import is_app
from lastcall.census.provenance import Provenance, compiled_name
from lastcall.census.reading import Readings
from lastcall.census.snapshot import Member, Snapshot
from lastcall.census.stacks import collector_paused, task_frames
from lastcall.census.tally import Tally
from lastcall.census.timers import judge_callback
from lastcall.census.verdicts import IDLE, OWED, Answer, Born, Verdict
from lastcall.core.calls import name_of
from lastcall.core.checks import Checks
from lastcall.core.context import BEGAN, ONLOOKERS, ORIGIN, context_of
from lastcall.core.globs import compile_globs
from lastcall.core.internals import awaited_by
from lastcall.core.phases import Phase
from lastcall.core.runtime import Runtime
from lastcall.core.settings import DrainSettings

_DEEPEST = 20  # tasks may wait for each other in a circle


class Survey:
    def __init__(self, runtime: Runtime, settings: DrainSettings) -> None:
        self.provenance = runtime.part(Provenance)
        self.parents: dict[Member, Member] = {}
        self.known: dict[object, Background] = {}
        self.tally = Tally()
        self._runtime = runtime
        self._readings = Readings()
        self._always = compile_globs(settings.wait_tasks)
        self._never = compile_globs(settings.ignore_tasks)
        self._has_globs = bool(settings.wait_tasks or settings.ignore_tasks)

    def look(self) -> list[Background]:
        """What the ledgers do not already answer for. An object stands for one thing throughout."""
        # A look makes no garbage, but enough objects to set off collections of the whole heap.
        with collector_paused():
            for _ in self.steps():
                pass
        return list(self.known.values())

    def steps(self) -> Iterator[None]:
        """A look in small pieces, for a caller that lets the loop turn between them."""
        self._readings.begin_a_look()
        runtime, snapshot = self._runtime, Snapshot(self.overrule, readings=self._readings)
        earlier, self.known, self.parents = self.known, {}, {}
        of_checks = runtime.part(Checks).parts()
        spoken_for = self._spoken_for(snapshot, of_checks)
        tasks = asyncio.all_tasks(runtime.loop)
        if serving := {each.started for each in runtime.requests.active.copy()}:
            for task in list(tasks):
                if context_of(task).get(BEGAN) in serving:
                    tasks.remove(task)
                yield
        if self.provenance.alone and not self._has_globs:
            yield from self.tally.take_out(tasks, earlier)
        members: list[Member] = []
        everything: list[Member] = [*tasks, *snapshot.threads]
        for member in everything:
            work = earlier.get(member)
            if work and work.awaited and not work.awaited.done():
                self.known[member] = work
                continue
            if work or self.provenance.is_apps(member):
                if member not in spoken_for:
                    self.known[member] = self._named(member, work, snapshot)
                for child in snapshot.children(member):
                    self.parents[child] = member
                members.append(member)
            yield
        for onlooker in ONLOOKERS.copy():
            for waiting in self._lineage(onlooker)[1:]:
                self.known.pop(waiting, None)
        # Parents come first, so that each child is read below its own.
        if self.parents:
            members.sort(key=lambda each: len(self._lineage(each)))
        for member in members:
            if work := self.known.get(member):
                self._judge(member, work, snapshot)
                yield
        yield from self._add_timers(earlier)
        self._add_children(earlier, snapshot, of_checks)

    def _lineage(self, member: Member) -> list[Member]:
        """It, and those that wait for it."""
        found = [member]
        while len(found) < _DEEPEST and (parent := self.parents.get(found[-1])):
            found.append(parent)
        return found

    def _judge(self, member: Member, work: Background, snapshot: Snapshot) -> None:
        work.verdict = verdict = snapshot.judge(member, work.born)
        runtime = self._runtime
        if verdict.presumed and work.began and runtime.clock() - work.began > runtime.budget.grace:
            work.verdict = verdict._replace(state=Answer.UNSURE)
        if verdict.lasting and work.task and member not in self.parents:
            work.awaited = awaited_by(work.task)
        work.due = None if verdict.due is None else self._by_our_clock(verdict.due)
        if work.thread and work.began and snapshot.threads[work.thread].is_timer:
            work.due = work.began + (verdict.period or 0)
        if verdict.may_be_work and runtime.phase is Phase.TASKS:
            now = runtime.clock()
            work.pause_ends = work.pause_ends or work.due or now + (verdict.period or 0)
            if now < work.pause_ends < runtime.deadline(Phase.TASKS):
                work.verdict = verdict._replace(state=Answer.OWED)

    def is_ignored(self, work: Background) -> bool:
        return self._has_globs and any(map(self._never.match, work.names))

    def is_wanted(self, work: Background) -> bool:
        return self._has_globs and any(map(self._always.match, work.names))

    def overrule(self, member: Member) -> Verdict | None:
        for each in self._lineage(member) if self._has_globs else ():
            if (work := self.known.get(each)) and (verdict := self._by_globs(work)):
                return verdict
        if self.provenance.services and isinstance(member, TASKS):
            # A compiled task cannot be read. One like those that start-up left is a server's.
            is_service = compiled_name(member) in self.provenance.services
            return IDLE if is_service and not any(map(is_app, task_frames(member))) else None
        return None

    def _by_globs(self, work: Background) -> Verdict | None:
        return OWED if self.is_wanted(work) else IDLE if self.is_ignored(work) else None

    def has_a_parent(self, work: Background) -> bool:
        """One that is in the census too, and speaks for it."""
        return work.member in self.parents and self.parents[work.member] in self.known

    def _spoken_for(self, snapshot: Snapshot, of_checks: set[object]) -> set[object]:
        """Work in the ledgers, and whatever belongs to a request, a check or abandoned work."""
        runtime, threads = self._runtime, snapshot.threads
        active = (each for ledger in runtime.ledgers.values() for each in ledger.active.copy())
        told = [each for each in (*active, *runtime.backlogs) if not isinstance(each, Background)]
        whole = [task for ledger in runtime.ledgers.values() for task in ledger.abandoned]
        if any(each.result for each in threads.values()):
            whole += [task for each in runtime.requests.active.copy() for task in each.relatives()]
        requests = runtime.requests.active
        tasks = (each.tasks() if each not in requests else [each.task] for each in told)
        checking = (each for each, activity in threads.items() if activity.result in of_checks)
        return of_checks.union(
            snapshot.with_descendants(whole), checking, (each.thread for each in told), *tasks
        )

    def _named(self, member: Member, work: Background | None, snapshot: Snapshot) -> Background:
        if not isinstance(member, threading.Thread):
            if not work:
                work = background_task(member, snapshot.frames(member))
                work.born = self.provenance.of_task(member)
                work.began = context_of(member).get(BEGAN)
            work.awaited = None
            return work
        activity, work = snapshot.threads[member], work or Background()
        if not (work.thread or activity.pooled) and (age := age_of(member)) is not None:
            work.began = self._runtime.clock() - age
        work.thread = member
        frames = activity.frames
        work.born = self.provenance.of_call(member, frames[0]) if frames else Born.LATER
        if not (activity.pooled and work.names and not (activity.result or activity.name)):
            work.call_it(member.name, activity.frames, own_name=not activity.pooled)
            if activity.name:
                work.name, work.names = activity.name, (*work.names, activity.name)
        return work

    def _add_timers(self, earlier: dict[object, Background]) -> Iterator[None]:
        verdicts: dict[int, Verdict] = {}  # by the callback, for the many that only have one
        for handle, callback, args, context in timers_of(self._runtime.loop):
            origin = context.get(ORIGIN) if context else None
            if self.provenance.is_ours(origin):
                key = id(callback.__func__ if type(callback) is MethodType else callback)
                verdict = (not args and verdicts.get(key)) or judge_callback(callback, args)
                if not (args or verdict.resting):  # or it depends on what its object holds
                    verdicts[key] = verdict
                if verdict.state or verdict.periodic:
                    work = earlier.get(handle) or Background()
                    work.timer, work.name = handle, f"timer {_name_of_call(callback, args)}"
                    work.names = (work.name, work.name.removeprefix("timer "))
                    work.born = Born.REQUEST if origin and origin.tracked else Born.LATER
                    work.verdict = verdict
                    work.due = self._by_our_clock(verdict.due or handle.when())
                    if not self.is_ignored(work):
                        self.known[handle] = work
            yield

    def _add_children(
        self, earlier: dict[object, Background], snapshot: Snapshot, of_checks: set[object]
    ) -> None:
        pooled = {pid for activity in snapshot.threads.values() for pid in activity.processes}
        for pid, program in live_children().items():
            older = pid in self.provenance.older_children
            if pid not in pooled and pid not in of_checks and (self.provenance.whole or not older):
                work = self.known[pid] = earlier.get(pid) or Background()
                work.pid, work.name = pid, f"process {program}"
                work.names, work.born = (work.name,), Born.STARTUP if older else Born.LATER
                state = state_of(pid)
                if older:  # a sidecar, unless it is a worker of the app's that is in mid-job
                    is_in_mid_job = state is Answer.OWED and is_a_worker(pid)
                    state = Answer.UNSURE if is_in_mid_job else Answer.IDLE
                work.verdict = self._by_globs(work) or Verdict(state)

    def _by_our_clock(self, loop_time: float) -> float:
        return loop_time - self._runtime.loop.time() + self._runtime.clock()


def _name_of_call(callback: Any, args: tuple[object, ...]) -> str:
    coroutines = (each.__qualname__ for each in args if type(each) is CoroutineType)
    return next(coroutines, None) or name_of(callback)

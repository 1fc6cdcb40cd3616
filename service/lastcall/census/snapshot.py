"""Who waits for whom. A parent is as its children are, and a child is read below its parent.

`await wait_for(queue.get(), 5)` and `await to_thread(broker.receive)` move a call to another task
or thread. Joined again, the two stacks read as they would had the call been made in place.
"""

import asyncio
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from types import FrameType
from typing import Any

from lastcall.census import anyio_internals
from lastcall.census.apis import Role
from lastcall.census.asyncio_internals import TASKS, callbacks_of, members_of, timers_of
from lastcall.census.reading import Readings, Standstill
from lastcall.census.stacks import describe, task_frames, thread_frames
from lastcall.census.threads import ThreadWork, activities
from lastcall.census.timers import judge_callback
from lastcall.census.verdicts import IDLE, OWED, UNSURE, Answer, Born, Job, Verdict, worst_of
from lastcall.core.events import logger
from lastcall.core.internals import awaited_by
from lastcall.core.work import Work

Task = asyncio.Task[Any]
Member = Task | threading.Thread

_MEMBERS: tuple[type[Member], ...] = (*TASKS, threading.Thread)
_LEAVES = {"sleep", "Queue.get", "Event.wait"}  # the usual waits, told quickly


class Snapshot:
    """One look at what is running. It is good until the event loop next turns."""

    def __init__(
        self,
        overrule: Callable[[Member], Verdict | None] = lambda member: None,
        *,
        heed_wakes: bool = True,
        readings: Readings | None = None,
    ) -> None:
        self.verdicts: dict[Member, Verdict] = {}
        self._overrule = overrule
        self._heed_wakes = heed_wakes
        self._frames: dict[Member, Sequence[FrameType]] = {}
        self._awaited: dict[Member, Collection[object] | None] = {}
        self._readings = readings or Readings()

    @cached_property
    def threads(self) -> dict[threading.Thread, ThreadWork]:
        """Those that are not lastcall's own, nor the one that is looking."""
        return activities()

    def frames(self, member: Member) -> Sequence[FrameType]:
        if (frames := self._frames.get(member)) is None:
            if isinstance(member, threading.Thread):
                frames = self.threads.get(member, ThreadWork()).frames
            else:
                frames = task_frames(member)
            self._frames[member] = frames
        return frames

    def children(self, member: Member) -> list[Member]:
        awaited = self._waits_for(member)
        return [each for each in awaited if isinstance(each, _MEMBERS)] if awaited else []

    def with_descendants(self, members: Iterable[Member]) -> set[Member]:
        found, pending = set(), list(members)
        while pending:
            if (member := pending.pop()) not in found:
                found.add(member)
                pending += self.children(member)
        return found

    def down_to_the_work(self, member: Member) -> list[FrameType]:
        """Its frames, and on through those of a child that has not been judged idle."""
        worst = (each for each in self.children(member) if self.verdicts.get(each, IDLE).state)
        return [*self.frames(member), *next(map(self.down_to_the_work, worst), ())]

    def judge(self, member: Member, born: Born, above: Sequence[FrameType] = ()) -> Verdict:
        if (verdict := self.verdicts.get(member)) is None:
            self.verdicts[member] = OWED  # stands if tasks wait for each other in a circle
            try:
                verdict = self._overrule(member) or self._judge(member, born, above)
            except Exception:
                logger.debug("A task or a thread could not be read", exc_info=True)
                verdict = UNSURE
            self.verdicts[member] = verdict
        return verdict

    def _judge(self, member: Member, born: Born, above: Sequence[FrameType]) -> Verdict:
        stack = [*above, *self.frames(member)] if above else self.frames(member)
        if isinstance(member, threading.Thread):
            return self._judge_thread(member, born, stack)
        if awaited := self._waits_for(member):
            return self._as_its_children(awaited, born, stack)
        future = awaited_by(member)
        verdict = self._read(stack, born, (future, member, len(stack)) if future else None)
        is_a_timer = len(stack) == 1 and verdict.wait is Role.SLEEP and not verdict.has_app_code
        if is_a_timer and any(judge_callback(each, ()).busy for each in callbacks_of(member)):
            return verdict._replace(state=Answer.OWED, resting=False, lasting=False)
        if self._heed_wakes and (future is None or future.done() or awaited is not None):
            # A loop that sleeps for no time is always about to run, and so is a library's reader.
            is_a_reader = verdict.loops and not (verdict.has_app_code or verdict.wait is Role.QUEUE)
            if not (verdict.wait is Role.SLEEP or is_a_reader):
                return verdict._replace(state=Answer.OWED, resting=False)
        return verdict

    def _judge_thread(
        self, thread: threading.Thread, born: Born, stack: Sequence[FrameType]
    ) -> Verdict:
        if not (activity := self.threads.get(thread)):
            return IDLE  # it is lastcall's, or has just ended
        if activity.verdict:
            return activity.verdict
        if activity.loop:
            tasks = [self.judge(each, born) for each in asyncio.all_tasks(activity.loop)]
            timers = [judge_callback(each.callback, each.args) for each in timers_of(activity.loop)]
            return worst_of(tasks + timers)
        if awaited := self._waits_for(thread):
            verdict = self._as_its_children(awaited, born, stack)
        else:
            verdict = self._read(stack, born)
        if activity.result and verdict.busy:
            # An executor's thread is a loop too, whose laps are the calls that it is given.
            verdict = verdict._replace(job=verdict.job or Job(activity.result))
            if activity.queued:
                verdict = verdict._replace(queued=activity.queued, recount=activity.recount)
        return verdict

    def _as_its_children(
        self, awaited: Iterable[object], born: Born, stack: Sequence[FrameType]
    ) -> Verdict:
        worst = worst_of(
            self.judge(each, born, stack) if isinstance(each, _MEMBERS) else self._read(stack, born)
            for each in awaited
        )
        return worst._replace(has_cleanup=True, lasting=False)

    def _read(
        self, frames: Sequence[FrameType], born: Born, at: Standstill | None = None
    ) -> Verdict:
        return self._readings.of(frames, born, at).verdict(frames)

    def _waits_for(self, member: Member) -> Collection[object] | None:
        """The tasks, threads and plain futures that are not done, if it waits for such."""
        frames = self.frames(member)
        if not frames or frames[-1].f_code.co_qualname in _LEAVES:
            return None
        if member not in self._awaited:
            try:
                self._awaited[member] = self._find_awaited(member, frames)
            except Exception:
                self._awaited[member] = None
        return self._awaited[member]

    def _find_awaited(
        self, member: Member, frames: Sequence[FrameType]
    ) -> Collection[object] | None:
        if isinstance(member, threading.Thread):
            joins = (each for each in frames[-3:] if each.f_code is threading.Thread.join.__code__)
            return [frame.f_locals["self"] for frame in joins] or None
        if result := anyio_internals.thread_result(frames):
            return [self._running.get(result, result)]  # unless it has yet to begin, or is done
        members: Collection[Any] | None = anyio_internals.group_members(frames)
        if members is None:
            members = members_of(awaited_by(member), frames)
        return members and [part for each in members for part in self._resolved(each)]

    def _resolved(self, future: Any) -> list[object]:
        if future.done():
            return []
        if isinstance(future, TASKS):
            return [future]
        if not asyncio.isfuture(future):  # an executor's
            return [self._running.get(future, future)]
        members = members_of(future, ())
        return [part for each in members for part in self._resolved(each)] if members else [future]

    @cached_property
    def _running(self) -> dict[object, threading.Thread]:
        return {activity.result: thread for thread, activity in self.threads.items()}


def stack_of(work: Work) -> tuple[str, ...]:
    """From any thread. A plain endpoint's task only waits for the thread in which it runs."""
    frames = [] if work.thread else [frame for task in work.tasks() for frame in task_frames(task)]
    thread = work.thread or anyio_internals.worker_for(frames)
    return describe(thread_frames(thread) if thread else frames)

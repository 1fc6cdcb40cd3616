"""Who waits for whom. A parent is as its children are, and a child is read below its parent.

`await wait_for(queue.get(), 5)` and `await to_thread(broker.receive)` move a call to another task
or thread. Joined again, the two stacks read as they would had the call been made in place.
"""

import asyncio
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from types import FrameType
from typing import Any

from lastcall.census import anyio_internals
from lastcall.census.judge import judge
from lastcall.census.threads import Activity, activity_of
from lastcall.census.verdicts import BUSY, IDLE, Progress, Verdict
from lastcall.core.events import logger
from lastcall.core.internals import awaited_by, members_of
from lastcall.core.stacks import frames_above, task_frames

Task = asyncio.Task[Any]
Member = Task | threading.Thread


class Family:
    """One look at what is running. It is good until the event loop next turns."""

    def __init__(
        self,
        overrule: Callable[[Member], Verdict | None] = lambda member: None,
        *,
        heed_wakes: bool = True,
    ) -> None:
        self.verdicts: dict[Member, Verdict] = {}
        self.parents: dict[Member, Member] = {}
        self._overrule = overrule
        self._heed_wakes = heed_wakes
        self._frames: dict[Member, Sequence[FrameType]] = {}
        self._awaited: dict[Member, Collection[object] | None] = {}

    @cached_property
    def threads(self) -> dict[threading.Thread, Activity]:
        """Those that are not lastcall's own, nor the one that is looking."""
        innermost, found = sys._current_frames(), {}
        for thread in threading.enumerate():
            if thread is not threading.current_thread() and thread.ident in innermost:
                frames = frames_above(innermost[thread.ident])
                try:
                    activity = activity_of(thread, frames)
                except Exception:
                    activity = Activity(frames, _in_doubt(thread))
                if activity:
                    found[thread] = activity
        return found

    def frames(self, member: Member) -> Sequence[FrameType]:
        if member not in self._frames:
            if isinstance(member, threading.Thread):
                self._frames[member] = self.threads.get(member, Activity()).frames
            else:
                self._frames[member] = list(task_frames(member))
        return self._frames[member]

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
        """Its frames, and on through those of a child that has been judged busy."""
        busy = (each for each in self.children(member) if self.verdicts.get(each, IDLE).busy)
        return [*self.frames(member), *next(map(self.down_to_the_work, busy), ())]

    def judge_parents(self, members: Collection[Member]) -> None:
        """Call it first. Source is slow to read, so the rest wait until they are asked about."""
        self.parents = {child: member for member in members for child in self.children(member)}
        eldest = (each for each in members if each not in self.parents and self.children(each))
        for member in (*eldest, *self.parents):
            self.judge(member)

    def judge(self, member: Member, above: Sequence[FrameType] = ()) -> Verdict:
        if member not in self.verdicts:
            self.verdicts[member] = BUSY  # stands if tasks wait for each other in a circle
            try:
                verdict = self._overrule(member) or self._judge(member, above)
            except Exception:
                verdict = _in_doubt(member)
            self.verdicts[member] = verdict
        return self.verdicts[member]

    def _judge(self, member: Member, above: Sequence[FrameType]) -> Verdict:
        own = self.frames(member)
        stack = [*above, *own]
        if isinstance(member, threading.Thread):
            activity = self.threads.get(member)
            if not activity or activity.verdict:
                return activity.verdict if activity and activity.verdict else BUSY
            if activity.loop:
                return _worst(map(self.judge, asyncio.all_tasks(activity.loop)))
        awaited = self._waits_for(member)
        if awaited:
            verdict = _worst(
                self.judge(each, stack) if isinstance(each, _MEMBERS) else judge(stack)
                for each in awaited
            )
        elif isinstance(member, threading.Thread):
            verdict = judge(stack)
        else:
            future = awaited_by(member)
            woken = self._heed_wakes and (future is None or future.done() or awaited is not None)
            verdict = judge(stack, woken=woken)
        if isinstance(member, threading.Thread) and activity and activity.result and verdict.busy:
            # An executor's thread is a loop too, whose laps are the calls that it is given.
            progress = verdict.progress or Progress(activity.result)
            if activity.queued:
                verdict = verdict._replace(queued=activity.queued, recount=activity.recount)
            return verdict._replace(progress=progress)
        return verdict

    def _waits_for(self, member: Member) -> Collection[object] | None:
        """The tasks, threads and plain futures that are not done, if it waits for such."""
        if member not in self._awaited:
            try:
                self._awaited[member] = self._find_awaited(member)
            except Exception:
                self._awaited[member] = None
        return self._awaited[member]

    def _find_awaited(self, member: Member) -> Collection[object] | None:
        frames = self.frames(member)
        if isinstance(member, threading.Thread):
            joins = (each for each in frames[-3:] if each.f_code is threading.Thread.join.__code__)
            return [frame.f_locals["self"] for frame in joins] or None
        if frames and frames[-1].f_code.co_qualname in _LEAVES:
            return None
        if call := anyio_internals.thread_call(frames):
            return [self._running.get(call[1], call[1])]  # unless it has yet to begin, or is done
        members: Collection[Any] | None = anyio_internals.group_members(frames)
        if members is None:
            members = members_of(awaited_by(member), frames)
        return members and [part for each in members for part in self._resolved(each)]

    def _resolved(self, future: Any) -> list[object]:
        if future.done():
            return []
        if isinstance(future, asyncio.Task):
            return [future]
        if not isinstance(future, asyncio.Future):  # an executor's
            return [self._running.get(future, future)]
        members = members_of(future, ())
        return [part for each in members for part in self._resolved(each)] if members else [future]

    @cached_property
    def _running(self) -> dict[object, threading.Thread]:
        return {activity.result: thread for thread, activity in self.threads.items()}


_LEAVES = {"sleep", "Queue.get"}  # the usual waits, told quickly
_MEMBERS = (asyncio.Task, threading.Thread)


def _worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, default=IDLE, key=lambda each: (each.busy, not each.housekeeping))


def _in_doubt(member: Member) -> Verdict:
    logger.debug("%r could not be read, and counts as busy", member, exc_info=True)
    return BUSY

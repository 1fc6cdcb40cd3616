"""What is waited for, and for how long. Arithmetic on what each look found: no clock and no I/O.

What was under way when the wait began is owed its end, and so is what that starts. But a consumer
or a scheduler can always begin more. So each piece of work has a generation: 0 if it was under
way, or a request started it, or it is working off a queue; 1 if it began while such work ran; and
2 after that. The last gets only `OVERTIME` past the end of the first.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from lastcall.census.background import Background
from lastcall.census.verdicts import IDLE, Answer, Born, Ending, Verdict

OVERTIME = 5.0
_LATER = 2
_TO_WAKE = 0.03  # past the end of its pause, by which a loop has begun its lap


@dataclass
class _History:
    since: float  # when it was first seen to be anything but idle, or its queue last shrank
    verdict: Verdict = IDLE
    generation: int | None = None
    queued: int = 0  # how many items were waiting for it when its lap began


@dataclass
class WaitPolicy:
    is_wanted: Callable[[Background], bool]
    unsure_wait: float
    grace: float
    owed_until: float
    changed: float | None = None  # when a request or its work last ended, which calls for a lap
    last_chance: bool = False  # the hooks have begun, and what is unsure has had its time

    def __post_init__(self) -> None:
        self._histories: dict[Background, _History] = {}
        self._next_generation = 0
        self._worked = -math.inf  # when some job was last seen

    def awaited(
        self, seen: Iterable[Background], now: float, deadline: float, *, other_work: bool
    ) -> list[Background]:
        """Those to go on waiting for. `other_work` says that spawned work is running."""
        working: list[Background] = []
        waiting: list[Background] = []
        for work in seen:
            if not work.verdict.lasting and (work.due is None or work.due < deadline):
                (working if self._is_working(work, now) else waiting).append(work)
        first = [each for each in working if self._histories[each].generation == 0]
        starts_more = other_work or any(not each.verdict.job for each in first)
        if first or other_work:
            self.owed_until = now
        if starts_more and self.changed is not None and not self.last_chance:
            self.changed = now
        working = [each for each in working if self._has_time(each, now)]
        if working or other_work:
            self._worked = now
        waiting = [each for each in waiting if now < self._until(each, now, deadline)]
        is_shrinking = any(each.verdict.queued for each in waiting)
        self._next_generation = 1 if starts_more or is_shrinking else _LATER
        return working + waiting

    def _has_time(self, work: Background, now: float) -> bool:
        if work.pid and self.last_chance:
            return False
        return self._histories[work].generation != _LATER or now < self.owed_until + OVERTIME

    def _is_young(self, work: Background, now: float) -> bool:
        """A young request's loop is likely a retry, and an old one's is likely housekeeping."""
        is_endless = any(each.ending is Ending.NEVER for each in work.verdict.loops)
        is_requests = work.born is not Born.STARTUP and not is_endless
        return is_requests and work.began is not None and now - work.began < self.grace

    def _is_working(self, work: Background, now: float) -> bool:
        verdict = work.verdict
        history = self._histories.get(work) or self._histories.setdefault(work, _History(now))
        earlier, history.verdict = history.verdict, verdict
        job, then = verdict.job, earlier.job
        if verdict.queued < earlier.queued or (verdict.queued and not earlier.queued):
            history.since, work.stuck = now, False
        # It was at its fetch both times, but has been given something in between.
        was_fed = job and then and not verdict.periodic and job.was_fed_since(then)
        if not (work.is_at_work or was_fed):
            history.generation = None
            history.queued = max(history.queued, verdict.queued) if verdict.queued else 0
            return False
        if history.generation is None or (job and then and job.is_new_lap(then)):
            # A backlog that grows is fed from outside, and would never be worked off.
            has_grown = verdict.queued > history.queued > 0
            has_a_backlog = bool(verdict.queued or history.queued) and not has_grown
            history.queued = verdict.queued
            # Nothing tells who started a thread or a process, so each is put down to a request.
            is_heir = bool(work.thread and work.listed) and self._next_generation == 1
            is_owed = (work.born is Born.REQUEST or is_heir) and not job
            if has_a_backlog or is_owed or self._is_young(work, now) or self.is_wanted(work):
                history.generation = 0
            else:
                history.generation = self._next_generation
        return True

    def _until(self, work: Background, now: float, deadline: float) -> float:
        """For what is at rest, or may be."""
        verdict, since = work.verdict, self._histories[work].since
        if self.last_chance:  # the lifespan's exit may just have told a loop to end
            is_asked = verdict.state is Answer.UNSURE and not verdict.queued and self.changed
            if is_asked or (verdict.queued and not work.stuck):
                return self._lap_by(work, self.changed or since, self.unsure_wait)
            return now
        if verdict.queued:
            since = max(since, min(self._worked, self.owed_until + OVERTIME))
            longest = deadline - since if verdict.busy else self.unsure_wait
            until = self._lap_by(work, since, longest)
            is_short = verdict.period is not None and verdict.period <= self.unsure_wait
            has_lapped = work.due is not None and work.due - (verdict.period or 0) >= since
            work.stuck = now >= until and (is_short or has_lapped)
            is_untimed = work.due is None and verdict.period in (None, math.inf)
            may_wake = verdict.has_app_code and (is_short or is_untimed)
            return max(until, since + self.unsure_wait) if may_wake else until
        if verdict.state is Answer.UNSURE and not verdict.awaits_exit:
            until = deadline if self._is_young(work, now) else since + self.unsure_wait
            return until if work.due is None or work.due < until else now
        if verdict.periodic and self.changed is not None:
            return self._lap_by(work, self.changed, self.unsure_wait)
        return now

    def _lap_by(self, work: Background, since: float, longest: float) -> float:
        """When it will have begun a lap after `since`: the past if it has, or will not soon."""
        period, due = work.verdict.period or math.inf, work.due
        if due is None:
            return since + period + _TO_WAKE if period <= longest else -math.inf
        is_near = due <= max(since, self.owed_until) + longest
        return due + _TO_WAKE if due - period < since and is_near else -math.inf

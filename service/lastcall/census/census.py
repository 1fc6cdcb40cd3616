"""The census in the drain: it waits for what is owed, and accounts for all that is left.

| When                      | Step         | What it does                                      |
|---------------------------|--------------|---------------------------------------------------|
| The `tasks` phase         | `wait`       | Looks again and again, until nothing is awaited   |
| Its deadline              | `cut`        | Cancels spawned work and the tasks of requests    |
| After the users' hooks    | `wait_again` | Waits for what has woken since                    |
| After the lifespan's exit | `sweep`      | Waits once more, cancels the rest, and reports it |
"""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Iterable
from itertools import islice
from typing import Any

from lastcall.census.background import Background
from lastcall.census.checks import parts_of
from lastcall.census.monitor import Monitor
from lastcall.census.outcomes import Outcomes
from lastcall.census.policy import OVERTIME, WaitPolicy
from lastcall.census.sleeps import Sleeps
from lastcall.census.snapshot import Snapshot, stack_of
from lastcall.census.survey import Survey
from lastcall.census.verdicts import Answer, Born
from lastcall.core.budget import UNWIND
from lastcall.core.checks import Checks
from lastcall.core.events import Event, PhaseBegan, exc_info, logger
from lastcall.core.internals import awaited_by
from lastcall.core.phases import Phase
from lastcall.core.report import Outcome, WorkReport
from lastcall.core.runtime import Runtime
from lastcall.core.settings import DrainSettings
from lastcall.core.waiting import cancel_in_turn, done_by, first_of, hidden_task, next_turns

_AGAIN = 0.025  # nothing tells of a thread's progress, so the census looks again
_CONFIRM = 0.01  # a thread, or a fetch, may have been handed its next item just as it was seen
_REST = 5  # between two looks, the app gets this many times the time that a look takes
_CREDIT = 0.2  # seconds of looks that may come one after another, before the app gets that time
_MOST_FOLLOWED = 50


class Census:
    def __init__(self, runtime: Runtime, settings: DrainSettings) -> None:
        """Make it before the app starts, so that it can tell what was there already."""
        self._runtime, self._settings = runtime, settings
        self._ledger = runtime.tasks
        self._survey = Survey(runtime, settings)
        self._monitor = Monitor(runtime, self._survey)
        self._outcomes = Outcomes(runtime, self._survey, self._monitor)
        self._sleeps = Sleeps(runtime.loop)
        self._policy: WaitPolicy | None = None
        self._seen: list[Background] = []
        self._cost = 0.0
        self._paid_off = -math.inf  # when the app will have had its share for all the looks so far
        self._failed = False
        for ledger in runtime.ledgers.values():
            ledger.read_stack = stack_of
        runtime.part(Checks).parts_of = parts_of
        runtime.part(_Pending).settings = settings
        runtime.listeners.append(self._on_event)

    def include_older_threads(self) -> None:
        """For a process that holds only the app and a server: every thread and task counts."""
        self._survey.provenance.whole = True

    def is_at_rest(self) -> bool:
        """From any thread: whether no other thread, nor any event loop in one, owes anything."""
        snapshot = Snapshot(self._survey.overrule)
        verdicts = (snapshot.judge(each, Born.STARTUP) for each in snapshot.threads)
        grace = self._runtime.budget.grace  # a longer sleep is how a script holds itself open
        return not any(each.busy and not grace < (each.period or 0) < math.inf for each in verdicts)

    def _on_event(self, event: Event) -> None:
        if isinstance(event, PhaseBegan) and event.phase is Phase.NOTICE:
            self._monitor.watch()
        elif isinstance(event, PhaseBegan) and event.phase is Phase.HOOKS:
            self._policy = None
            self._outcomes.carry_over(self._seen)
            self._monitor.note_hooks(self._seen)

    @property
    def time_to_cut(self) -> float:
        """Cancelling very many tasks takes a few times as long as looking at them."""
        return 2 * self._cost if len(self._outcomes.entered) >= 1000 else 0.0

    def any_busy(self) -> bool:
        return any(each.verdict.busy for each in self._look())

    async def wait(self) -> None:
        """Return when the tasks' ledger is empty, and nothing else is to be waited for."""
        runtime = self._runtime
        if not self._policy:
            if self._ledger.active:  # work that ends at the stop is not held up by the first look
                await self._until(runtime.clock() + _AGAIN, self._ledger.emptied())
            self._policy = _policy(runtime, self._survey, self._settings)
            ends = (runtime.last_request, self._survey.provenance.last_ended)
            self._policy.changed = max(filter(None, ends), default=None)
        await self._wait(self._policy, lambda: runtime.deadline(Phase.TASKS))
        # These wake only after the deadline. Their `finally` may need what the hooks will close.
        if late := [each for each in self._seen if _is_requests_work(each) and not each.cut]:
            await self._end(late, min(runtime.clock() + UNWIND, runtime.deadline(Phase.TASKS)))
            await self._wait(self._policy, lambda: runtime.deadline(Phase.TASKS))

    async def _wait(self, policy: WaitPolicy | None, deadline: Callable[[], float]) -> None:
        ledger, clock, confirmed = self._ledger, self._runtime.clock, False
        waited = False  # a task that has just ended may have a callback that starts the next
        while policy and self._policy is policy:
            other_work = len(ledger.active) > len(self._outcomes.entered)
            changing = [each for each in self._look() if not each.verdict.lasting]
            if not policy.last_chance and self._sleeps.wake(changing, policy.unsure_wait):
                await asyncio.sleep(_CONFIRM)
                continue
            awaited = policy.awaited(changing, clock(), deadline(), other_work=other_work)
            self._outcomes.enter(awaited, self._seen)
            if not other_work and all(each.verdict.job for each in awaited):
                self._sleeps.hold(set(changing).difference(awaited), only_seen=bool(awaited))
            if ledger.active:
                confirmed, waited = False, waited or bool(awaited)
                await self._pause(awaited)
            elif confirmed or not (waited or any(map(_may_have_been_fed, self._seen))):
                return
            else:
                confirmed = True
                await asyncio.sleep(_CONFIRM)
                await next_turns()  # on a busy machine, that time may pass in a single turn
        await ledger.emptied()

    async def _pause(self, awaited: list[Background]) -> None:
        """Until the next look. A loop is looked at after each step, or a short rest is missed."""
        clock = self._runtime.clock
        emptied = hidden_task(self._runtime.loop, self._ledger.emptied())
        looping = (each.task for each in awaited if each.task and each.verdict.job)
        steps = filter(None, map(awaited_by, islice(looping, _MOST_FOLLOWED)))
        rest = self._paid_off - clock() - _REST * _CREDIT
        try:
            await first_of(clock, clock() + min(rest, 1.0), emptied)
            if self._seen:
                await first_of(clock, clock() + _AGAIN, emptied, *steps)
                await asyncio.sleep(0)
            else:
                await asyncio.wait([emptied])
        finally:
            emptied.cancel()

    def _look(self) -> list[Background]:
        began = self._runtime.clock()
        try:
            self._seen = self._survey.look()
        except Exception as error:
            # The drain goes on with what it was told of, but nobody can vouch for the rest.
            self._seen = []
            if not self._failed:
                self._failed = True
                logger.error("The census failed", exc_info=exc_info(error))
                name = type(error).__name__
                self._ledger.reports.append(WorkReport("the census", Outcome.FAILED, 0, error=name))
        self._cost = self._runtime.clock() - began
        self._paid_off = max(self._paid_off, self._runtime.clock()) + _REST * self._cost
        return self._seen

    async def cut(self, end: float) -> None:
        """Time is up. Spawned work and requests' tasks are cut. The rest is the lifespan's."""
        self._policy = None
        if not self.time_to_cut:
            self._look()
        for work in self._ledger.active.copy():
            if not isinstance(work, Background):
                self._ledger.cut(work)
        await self._cancel(filter(_is_requests_work, self._seen), end)

    async def _cancel(self, late: Iterable[Background], end: float) -> None:
        tasks = [each for each in late if each.task and not each.task.done()]
        self._outcomes.enter(tasks, self._seen)
        await cancel_in_turn(self._ledger, sorted(tasks, key=lambda each: each.serial), end)

    async def _end(
        self, late: list[Background], end: float, idle: Iterable[Background] = ()
    ) -> None:
        """Cancel them, and give them until `end` to unwind."""
        for each in idle:
            if each.task and not each.task.cancelling():
                each.task.cancel()
        await self._cancel(late, end)
        if ending := [each.task for each in (*late, *idle) if each.task and not each.task.done()]:
            await self._until(end, asyncio.wait(ending))

    async def _until(
        self, end: float, waiting: Coroutine[Any, Any, object], *or_else: asyncio.Future[Any]
    ) -> None:
        task = hidden_task(self._runtime.loop, waiting)
        try:
            await done_by(self._runtime.clock, end, task, *or_else)
        finally:
            task.cancel()

    async def wait_again(self, deadline: float) -> None:
        """For what the hooks have woken or started."""
        await self._wait_again(deadline)
        self._outcomes.carry_over(self._seen)

    async def _wait_again(self, deadline: float, exited: float | None = None) -> None:
        runtime, clock = self._runtime, self._runtime.clock
        deadline = min(deadline, clock() + (UNWIND if self._outcomes.overdue else OVERTIME))
        self._policy = _policy(runtime, self._survey, self._settings)
        self._policy.last_chance, self._policy.changed = True, exited
        try:
            await self._until(deadline, self._wait(self._policy, lambda: deadline), runtime.hurried)
        finally:
            self._outcomes.enter([], self._seen)

    async def sweep(self, deadline: float, end: float) -> None:
        """After the lifespan's exit: wait a last time, end what is left, and account for all."""
        clock = self._runtime.clock
        self._outcomes.note_exit()
        try:
            await self._wait_again(deadline, exited=clock())
        finally:
            self._monitor.unwatch()
        if self._seen:
            # The last look is a few turns old. A thread's next lap may begin at any moment anyway.
            threads = {each: each.verdict for each in self._seen if each.thread}
            for each in self._look():
                each.verdict = threads.get(each, each.verdict) if each.is_at_work else each.verdict
        lost = [each for each in self._seen if each.is_at_work]
        others = [each for each in self._seen if not each.is_at_work]
        # Under another server, the loop goes on after the lifespan, and ends its tasks itself.
        is_last = self._survey.provenance.alone
        idle = [each for each in others if each.verdict.has_cleanup and is_last]
        self._outcomes.set_aside(others)
        await self._end(lost, min(end, clock() + UNWIND), idle)
        self._outcomes.close(lost + await self._let_clean_up(idle, deadline), others)

    async def _let_clean_up(self, idle: list[Background], deadline: float) -> list[Background]:
        """An idle task may flush as it is cancelled. Returns those that were not done in time."""
        runtime, clock = self._runtime, self._runtime.clock
        while cleaning := [each for each in idle if self._is_cleaning_up(each)]:
            if clock() >= deadline or runtime.hurried.done():
                break
            await first_of(clock, min(deadline, clock() + _AGAIN), runtime.hurried)
        return cleaning

    def _is_cleaning_up(self, work: Background) -> bool:
        if not work.task or work.task.done() or not work.task.cancelling():
            return False
        verdict = Snapshot(self._survey.overrule).judge(work.task, Born.LATER)
        return verdict.has_app_code and verdict.busy and not verdict.job


def _policy(runtime: Runtime, survey: Survey, settings: DrainSettings) -> WaitPolicy:
    return WaitPolicy(survey.is_wanted, settings.unsure_wait, runtime.budget.grace, runtime.clock())


def _is_requests_work(work: Background) -> bool:
    return bool(work.task) and work.born is Born.REQUEST and work.is_at_work


def _may_have_been_fed(work: Background) -> bool:
    return bool(work.thread or (work.verdict.job and not work.verdict.sleep))


class _Pending:
    """A survey of its own, so that to ask changes nothing about the `tasks` phase."""

    settings = DrainSettings()

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.parts: tuple[Survey, WaitPolicy] | None = None
        self.state, self.good_until = Answer.IDLE, 0.0

    def look(self) -> Answer:
        runtime, now = self.runtime, self.runtime.clock()
        if not self.parts:
            survey = Survey(runtime, self.settings)
            self.parts = survey, _policy(runtime, survey, self.settings)
        survey, policy = self.parts
        snapshot = Snapshot()
        spawned = (each.thread or each.task for each in runtime.tasks.active.copy())
        is_told = any(not each or snapshot.judge(each, Born.REQUEST).busy for each in spawned)
        is_told = is_told or any(any(backlog.contents()) for backlog in runtime.backlogs)
        deadline = runtime.deadline(Phase.REQUESTS)
        awaited = policy.awaited(survey.look(), now, deadline, other_work=is_told)
        states = (each.verdict.state for each in awaited)
        return Answer.OWED if is_told else max(states, default=Answer.IDLE)


def pending(runtime: Runtime) -> Answer:
    """In the `requests` phase: the most that anything but the requests themselves owes."""
    own, began = runtime.part(_Pending), time.thread_time()
    if runtime.clock() >= own.good_until:
        own.state = own.look()
        own.good_until = runtime.clock() + _AGAIN + min(_REST * (time.thread_time() - began), 0.5)
    return own.state

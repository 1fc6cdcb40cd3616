"""Keeps what the census finds in the ledger of `tasks`, and gives each its outcome."""

from collections.abc import Iterable

from lastcall.census.asyncio_internals import has_raised
from lastcall.census.background import Background
from lastcall.census.children import handle_of, was_signalled
from lastcall.census.monitor import Monitor
from lastcall.census.snapshot import Snapshot, Task
from lastcall.census.survey import Survey
from lastcall.census.verdicts import Answer, Born, Verdict
from lastcall.core.phases import Phase
from lastcall.core.report import Outcome
from lastcall.core.runtime import Runtime

_MOST_ENTERED = 1000  # the ledger waits as well for a thousand as for all


class Outcomes:
    def __init__(self, runtime: Runtime, survey: Survey, monitor: Monitor) -> None:
        self.entered: set[Background] = set()  # what the ledger is waiting for
        self.overdue: set[Background] = set()  # still at work when the hooks began
        self._too_late: set[Background] = set()
        self._runtime, self._ledger = runtime, runtime.tasks
        self._survey = survey
        self._monitor = monitor
        self._open: dict[Background, None] = {}  # seen to owe something, and not yet in the report
        self._idle: dict[Background, None] = {}
        self._queued: dict[Background, Verdict] = {}
        self._told: set[Background] = set()  # those that `close` has accounted for

    def enter(self, awaited: list[Background], seen: Iterable[Background]) -> None:
        """Make the ledger hold just those, and account for the ones that owe nothing now."""
        ledger, wanted = self._ledger, set(awaited[:_MOST_ENTERED])
        present = set(seen) if self._open else set()
        for work in list(self._open):
            if work not in present or not (work in wanted or work.verdict.state):
                self._settle(work, gone=work not in present)
        for work in self.entered - wanted:
            ledger.release(work)
        for work in awaited:
            if work.verdict.state:
                self._note(work)
        for work in wanted - self.entered:
            work.started = work.started or ledger.clock()
            ledger.enter(work)
        self.entered = wanted

    def _note(self, work: Background) -> None:
        if work not in self._open:
            self._open[work] = None
            work.started = work.started or self._ledger.clock()
            if work.task:
                work.task.add_done_callback(lambda _: self._settle(work, gone=True))
            elif work.pid:
                work.handle = work.handle or handle_of(work.pid)

    def _settle(self, work: Background, *, gone: bool) -> None:
        """It has ended, or has come to rest."""
        if self._open.pop(work, True):
            return
        ledger, task, errors = self._ledger, work.task, self._monitor.thread_errors
        if gone and work.cut:
            ledger.record(work, Outcome.CANCELLED)
        elif work.thread in errors:
            ledger.record(work, Outcome.FAILED, errors.pop(work.thread))
        elif work.interrupted or self._monitor.has_unread_error(work):
            pass  # `close` has the last word
        elif gone and work.pid:
            ledger.record(work, self._end_of_child(work, work.pid))
        elif gone and task and task.cancelled():
            ledger.record(work, Outcome.CLOSED)
        elif not (work.timer and work.timer.cancelled() and ledger.clock() < (work.due or 0)):
            ledger.record(work, Outcome.UNSURE if work in self._too_late else Outcome.COMPLETED)
        self.entered.discard(work)
        ledger.release(work)

    def _end_of_child(self, work: Background, pid: int) -> Outcome:
        signalled = was_signalled(pid, work.handle)
        if signalled is None:
            return Outcome.UNSURE if self._runtime.phase is Phase.HOOKS else Outcome.COMPLETED
        if not signalled:
            return Outcome.COMPLETED
        return Outcome.CANCELLED if work.verdict.busy else Outcome.UNSURE

    def carry_over(self, seen: Iterable[Background]) -> None:
        """The hooks may stop what is left, so note what that would leave undone."""
        for work in self.entered:  # the `tasks` phase has abandoned these
            self._open.pop(work, None)
        self.entered.clear()
        for work in seen:
            if work.verdict.queued and not self._survey.has_a_parent(work):
                self._queued[work] = work.verdict
            if not work.verdict.state:
                self._idle[work] = None
            elif work.is_at_work and not work.cut:
                self.overdue.add(work)
            if work.verdict.state and work.pid:
                self._note(work)
            if work.verdict.state and work.thread:
                self._ledger.note_stack(work)

    def note_exit(self) -> None:
        """The lifespan has exited, and may have closed what a thread or a timer still needs."""
        for work in (each for each in self.overdue if each.born is not Born.STARTUP):
            is_to_fire = work.timer and self._ledger.clock() < (work.due or 0)
            if is_to_fire or (work.thread and Snapshot().judge(work.thread, work.born).busy):
                self._too_late.add(work)
                self._note(work)

    def set_aside(self, others: Iterable[Background]) -> None:
        """From here on, their ends are the drain's own doing."""
        for work in others:
            if work.verdict.state:
                self._ledger.note_stack(work)
                self._open.pop(work, None)

    def _give_up(self, work: Background) -> None:
        """Nothing will wait for it any longer, unless its cancellation has just ended it."""
        ledger = self._ledger
        if work.timer:
            work.timer.cancel()
            ledger.record(work, Outcome.SKIPPED)
        elif not (work.task and work.task.done()):
            work.started = work.started or ledger.clock()
            ledger.enter(work)
            ledger.abandon(work)
        else:
            self._settle(work, gone=True)
        self._open.pop(work, None)

    def close(self, lost: Iterable[Background], others: Iterable[Background]) -> None:
        """`lost` were at work to the last. `others` were at rest, or may have been."""
        for work in lost:
            self._give_up(work)
            self._told.add(work)
        for task, work in self._monitor.interrupted.items():
            if (verdict := work.interrupted) and _was_cancelled(task):
                if verdict.queued:
                    self._queued.setdefault(work, verdict)
                if not verdict.resting:
                    self._tell(work, Outcome.CANCELLED if verdict.busy else Outcome.UNSURE)
        for work, verdict in self._queued.items():
            is_saved = _has_saved(work, verdict) and work.thread not in self._monitor.thread_errors
            if work not in self._told and not is_saved and (left := verdict.recount()):
                if verdict.busy and not work.stuck:
                    self._ledger.count(f"queued for {work.name}", Outcome.SKIPPED, left)
                elif verdict.has_app_code:
                    work.stuck = True
                    self._tell(work, Outcome.UNSURE)
        for work, error in self._monitor.failures():
            if not self._survey.is_ignored(work):
                self._tell(work, Outcome.FAILED, error)
        self._close_the_rest(others)

    def _close_the_rest(self, others: Iterable[Background]) -> None:
        for work in others:
            self._idle[work] = None
            if work.verdict.state and self._survey.has_a_parent(work):
                self._told.add(work)
            elif work.verdict.state is Answer.UNSURE and not work.verdict.resting:
                self._tell(work, Outcome.UNSURE)
            elif work.pid:
                self._tell(work, Outcome.LEFT)
        idle = self._survey.tally.counts(busy=False)
        idle.update(e.name for e in self._idle if e.listed and not e.pid and e not in self._told)
        for name, count in self._survey.tally.counts(busy=True).items():
            self._ledger.count(name, Outcome.ABANDONED, count)
        for name, count in idle.items():
            self._ledger.count(name, Outcome.IDLE, count)

    def _tell(self, work: Background, outcome: Outcome, error: BaseException | None = None) -> None:
        """Only the first outcome counts."""
        if work not in self._told:
            self._told.add(work)
            work.started = work.started or self._ledger.clock()
            self._ledger.record(work, outcome, error)


def _was_cancelled(task: Task) -> bool:
    """A timeout that has been dealt with is no longer `cancelling`."""
    return task.cancelled() or bool(task.cancelling())


def _has_saved(work: Background, verdict: Verdict) -> bool:
    """Whether it has ended by a way on which its code hands its buffers on."""
    if task := work.task:
        saves = verdict.saves_on_cancel if _was_cancelled(task) else verdict.saves_on_return
        return saves and task.done() and not has_raised(task)
    return verdict.saves_on_return and bool(work.thread and not work.thread.is_alive())

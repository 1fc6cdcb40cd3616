"""Keeps what the census finds in the ledger of `tasks`, and gives each its outcome."""

from collections.abc import Collection, Iterable
from functools import partial

from lastcall.census.endings import Endings
from lastcall.census.family import Task
from lastcall.census.found import Found
from lastcall.census.survey import Survey
from lastcall.census.verdicts import Verdict
from lastcall.core.internals import has_unread_error
from lastcall.core.report import Outcome
from lastcall.core.work import Ledger


class Accounts:
    def __init__(self, ledger: Ledger, survey: Survey, endings: Endings) -> None:
        self.entered: set[Found] = set()  # what the ledger is waiting for
        self.overdue: dict[Found, Verdict] = {}  # still busy when the hooks began
        self._ledger = ledger
        self._survey = survey
        self._endings = endings
        self._open: dict[Found, None] = {}  # seen busy, and not yet in the report
        self._idle: dict[Found, None] = {}

    def enter(self, awaited: Iterable[Found], seen: Iterable[Found]) -> None:
        """Make the ledger hold just those, and account for the ones that are no longer busy."""
        ledger, wanted, present = self._ledger, set(awaited), set(seen)
        for found in list(self._open):
            if found not in present or not (found in wanted or found.verdict.busy):
                self._settle(found, gone=found not in present)
        for found in self.entered - wanted:
            ledger.release(found)
        for found in wanted - self.entered:
            if found.task and not found.started:
                found.task.add_done_callback(partial(self._ended, found))
            found.started = found.started or ledger.clock()
            self._open[found] = None
            ledger.enter(found)
        self.entered = wanted

    def _ended(self, found: Found, task: Task) -> None:
        self._settle(found, gone=True)

    def _settle(self, found: Found, *, gone: bool) -> None:
        """It has ended, or has come to rest."""
        if self._open.pop(found, True):
            return
        ledger, task, errors = self._ledger, found.task, self._endings.thread_errors
        if gone and found.cut:
            ledger.record(found, Outcome.CANCELLED)
        elif found.thread in errors:
            ledger.record(found, Outcome.FAILED, errors.pop(found.thread))
        elif found.interrupted or self._endings.has_unread_error(found):
            pass  # `close` has the last word
        elif gone and task and task.cancelled():
            ledger.record(found, Outcome.CLOSED)
        elif not (found.timer and found.timer.cancelled() and ledger.clock() < (found.due or 0)):
            ledger.record(found, Outcome.COMPLETED)
        self.entered.discard(found)
        ledger.release(found)

    def carry_over(self, seen: Iterable[Found]) -> None:
        """The `tasks` phase is over, and has abandoned whatever it was still waiting for."""
        for found in self.entered:
            self._open.pop(found, None)
        self.entered.clear()
        for found in seen:
            if not found.verdict.busy:
                self._idle[found] = None
            elif not found.cut:
                self.overdue[found] = found.verdict

    def _give_up(self, found: Found) -> None:
        """Nothing will wait for it any longer, unless its cancellation has just ended it."""
        ledger = self._ledger
        if found.timer:
            found.timer.cancel()
            ledger.record(found, Outcome.SKIPPED)
        elif not (found.task and found.task.done()):
            found.started = found.started or ledger.clock()
            ledger.enter(found)
            ledger.abandon(found)
        else:
            self._settle(found, gone=True)
        self._open.pop(found, None)

    def close(self, lost: Collection[Found], others: Collection[Found]) -> None:
        """`lost` were busy to the last. `others` are the idle ones, and the child processes."""
        ledger, told = self._ledger, set(lost)
        for found in lost:
            self._give_up(found)
        for task, found in self._endings.interrupted.items():
            # A timeout that has been dealt with is no longer `cancelling`.
            if found not in told and (task.cancelled() or task.cancelling()) and _lost(found):
                ledger.record(found, Outcome.CANCELLED)
                told.add(found)
        for found, verdict in self.overdue.items():  # it was stopped properly, but too soon
            if found not in told and verdict.queued and (left := verdict.recount()):
                ledger.count(f"queued for {found.name}", Outcome.SKIPPED, left)
        # An error counts only if nothing has read it: a parent that did has dealt with it.
        for found in self._endings.raised:
            assert found.task
            if has_unread_error(found.task) and not (found.cut or self._survey.is_ignored(found)):
                ledger.record(found, Outcome.FAILED, found.task.exception())
        for found, error in self._endings.failed_unseen():
            if found not in told and not self._survey.is_ignored(found):
                ledger.record(found, Outcome.FAILED, error)
        for found in others:
            if found.pid:
                ledger.record(found, Outcome.LEFT)
        for found in self._idle | dict.fromkeys(others):
            if found.listed and not found.pid and found not in told:
                ledger.record(found, Outcome.IDLE)


def _lost(found: Found) -> bool:
    """A consumer that was cancelled at its rest lost nothing if its queue was emptied after all."""
    verdict = found.interrupted
    return verdict is not None and (not verdict.resting or verdict.recount() > 0)

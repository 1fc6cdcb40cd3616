"""Reads a runtime's ledgers into a report."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace

from lastcall.core.backlogs import Backlog
from lastcall.core.phases import DRAIN, Phase
from lastcall.core.redaction import redact
from lastcall.core.report import (
    ExitCode,
    Outcome,
    PhaseReport,
    Report,
    Verdict,
    WorkReport,
    conclude,
    with_last_request,
)
from lastcall.core.runtime import Runtime
from lastcall.core.work import Ledger, Work

_MOST_RUNNING = 100


def summarise(runtime: Runtime, *stuck: WorkReport) -> Report:
    """From any thread, and without a lock that a stuck thread might hold.

    Before the drain is over, running work reads as abandoned and waiting hooks as skipped.
    `stuck` is added to the phase that was reached.
    """
    stop, now = runtime.stop, runtime.clock()
    assert stop
    began = {Phase.NOTICE: stop.at, **runtime.began}
    times = [began.get(phase, now) for phase in (*DRAIN, Phase.STOPPED)]
    reached = [phase for phase in DRAIN if phase in began][-1]
    phases = tuple(
        _phase_report(runtime, phase, end - start, stuck if phase is reached else ())
        for phase, start, end in zip(DRAIN, times, times[1:], strict=False)
    )
    if stop.notice and runtime.last_request is not None:
        phases = (with_last_request(phases[0], runtime.last_request - stop.at), *phases[1:])
    code: int
    verdict, code = conclude(phases)
    if runtime.startup_error is not None:
        verdict, code = Verdict.LOST, ExitCode.STARTUP_FAILED
    if code == ExitCode.CLEAN and stop.signum and runtime.exits_by_signal:
        code = 128 + stop.signum
    return Report(redact(stop.reason), verdict, int(code), round(now - stop.at, 3), phases)


def _unfinished(ledger: Ledger, unlisted: list[Work]) -> list[WorkReport]:
    """The oldest that run one by one, and the rest as counts."""
    active = [each for each in ledger.active.copy() if not isinstance(each, Backlog)]
    active += [each for each in unlisted if not each.waiting]
    queued = Counter(each.name for each in unlisted if each.waiting)
    work = [
        replace(ledger.describe(each, Outcome.ABANDONED), stack=_stack(ledger, each))
        for each in active[:_MOST_RUNNING]
    ]
    if rest := len(active) - len(work):
        work.append(WorkReport("others", Outcome.ABANDONED, 0.0, count=rest))
    for name, count in queued.items():
        work.append(WorkReport(redact(name), Outcome.SKIPPED, 0.0, count=count))
    return work


def _stack(ledger: Ledger, work: Work) -> tuple[str, ...]:
    with suppress(Exception):  # it may be running, or ending, in another thread
        return ledger.read_stack(work)
    return work.stack


def _phase_report(
    runtime: Runtime, phase: Phase, seconds: float, stuck: tuple[WorkReport, ...]
) -> PhaseReport:
    work, completed = list(stuck), runtime.served_in_notice
    if ledger := runtime.ledgers.get(phase):
        work += ledger.entries()
        backlogs = runtime.backlogs if phase is Phase.TASKS else ()
        work += _unfinished(ledger, [each for backlog in backlogs for each in backlog.unlisted()])
        completed = ledger.completed - (completed if phase is Phase.REQUESTS else 0)
    timed_out = any(each.outcome in (Outcome.CANCELLED, Outcome.ABANDONED) for each in work)
    if phase is Phase.HOOKS:
        work += [WorkReport(call.name, Outcome.SKIPPED, 0.0) for call in runtime.hooks.pending()]
    unanswered = None
    if phase is Phase.REQUESTS:
        waiting = sum(each.owes_answer for each in runtime.requests.active.copy())
        unanswered = runtime.requests.unanswered + waiting
    return PhaseReport(phase, round(seconds, 3), timed_out, completed, tuple(work), unanswered)

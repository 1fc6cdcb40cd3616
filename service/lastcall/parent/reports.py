"""One report from those of the guests, whether they have ended, died or are still draining."""

import signal
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from lastcall.core.phases import DRAIN, Phase
from lastcall.core.report import (
    ExitCode,
    Outcome,
    PhaseReport,
    Report,
    Verdict,
    WorkerReport,
    WorkReport,
    conclude,
    with_last_request,
)
from lastcall.parent.child import Member, shell_code
from lastcall.parent.link import Stop


def merge(
    stop: Stop,
    members: Sequence[Member],
    own: Sequence[WorkReport] = (),
    *,
    finished: bool = True,
    named: bool = True,
    exit_code: int | None = None,
    by_signal: bool = False,
) -> Report:
    """A phase lasts until the last guest has ended it, and the worst outcome sets the code.

    `own` is what went wrong outside the guests. With `named`, each entry says whose it is.
    `exit_code` is that of a process which failed by itself.
    """
    now = time.monotonic()
    parts = [_phases(each, stop, now, named) for each in members]
    ends = [0.0] * len(DRAIN)
    for member, part in zip(members, parts, strict=True):
        began = (member.stop or stop).at - stop.at  # one that was retiring began earlier
        for index, end in enumerate(accumulate(phase.seconds for phase in part)):
            ends[index] = max(ends[index], began + end)
    phases = tuple(
        _joined(name, end - start, [part[index] for part in parts], own)
        for index, (name, start, end) in enumerate(zip(DRAIN, [0.0, *ends], ends, strict=False))
    )
    if lasts := [part[0].last_request for part in parts if part[0].last_request is not None]:
        phases = (with_last_request(phases[0], max(lasts)), *phases[1:])
    code: int
    verdict, code = conclude(phases)
    if any(each and each.error for each in (stop, *(member.stop for member in members))):
        verdict, code = Verdict.LOST, ExitCode.STARTUP_FAILED
    elif not finished:
        verdict, code = Verdict.LOST, ExitCode.CUT
    elif code == ExitCode.CLEAN and stop.signum and by_signal:
        code = 128 + stop.signum
    workers = tuple(_exit_of(each, stop) for each in members if each.ended) if named else None
    seconds = round(now - stop.at, 3)
    return Report(stop.reason, verdict, int(exit_code or code), seconds, phases, workers, finished)


def report_of(member: Member) -> Report:
    """Of one that has ended while the others serve on."""
    return merge(member.stop or Stop(member.departure, time.monotonic()), [member])


def _exit_of(member: Member, stop: Stop) -> WorkerReport:
    status = member.status
    if status is None and member.report and not member.died:
        status = member.report.exit_code
    if status is None:
        status = ExitCode.CUT
    return WorkerReport(member.pid, shell_code(status), round((member.ended or 0) - stop.at, 3))


def _joined(
    name: Phase, seconds: float, parts: Sequence[PhaseReport], own: Sequence[WorkReport]
) -> PhaseReport:
    work = [each for part in parts for each in part.work]
    unanswered = None
    if name is Phase.REQUESTS:
        work += own
        unaccepted = sum(each.outcome is Outcome.SKIPPED for each in own)
        unanswered = unaccepted + sum(part.unanswered or 0 for part in parts)
    timed_out = any(part.timed_out for part in parts)
    completed = sum(part.completed for part in parts)
    return PhaseReport(name, round(seconds, 3), timed_out, completed, tuple(work), unanswered)


def _phases(member: Member, stop: Stop, now: float, named: bool) -> list[PhaseReport]:
    """Its own report or, if it has not ended as that says, the last that is known of it."""
    said, unfinished = member.said, member.died or not member.ended
    seconds = round(max(0.0, (member.ended or now) - (member.stop or stop).at), 3)
    cut_short = member.killed or not member.report
    account = said.get("account" if unfinished and cut_short else "report")
    phases = (
        [*account.phases] if account else [PhaseReport(each, 0, False, 0, ()) for each in DRAIN]
    )

    def add(index: int, work: list[WorkReport], **changes: Any) -> None:
        phases[index] = replace(phases[index], work=(*phases[index].work, *work), **changes)

    if not account and (names := said.get("in flight")):
        hint = "It was in flight when the process was last heard from"
        last = [WorkReport(name, Outcome.ABANDONED, seconds, hint=hint) for name in names]
        add(1, last, unanswered=len(last))
    if unfinished and not (member.killed and "last words" in said):  # those name what held it
        reached = Phase.HOOKS if member.phase is Phase.STOPPED else member.phase
        index = DRAIN.index(reached) if reached in DRAIN else 0
        outcome = Outcome.ABANDONED if cut_short or not member.ended else Outcome.FAILED
        error = f"It {member.departure}" if member.ended else None
        if "replaced" in said and member.status in (0, -signal.SIGTERM):
            outcome, error = Outcome.UNSURE, "It had become another program, which was not drained"
        left = max(0.0, seconds - sum(each.seconds for each in phases))
        add(
            index,
            [WorkReport("the process", outcome, seconds, error=error)],
            seconds=phases[index].seconds + left,
            timed_out=phases[index].timed_out or member.killed,
        )
    worker = member.pid if named else None
    return [
        replace(phase, work=tuple(replace(each, worker=worker) for each in phase.work))
        for phase in phases
    ]

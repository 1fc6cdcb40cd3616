"""What became of one replica. Times are seconds since the load began."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

from lastcall.core.report import HARMLESS, Outcome, PhaseReport, Report, Verdict, WorkReport
from lastcall.drill.replicas.replica import Replica
from lastcall.drill.traffic.tally import Tally

_MOST_UNFINISHED = 5


@dataclass(frozen=True)
class Span:
    name: str
    start: float
    end: float


class Life:
    def __init__(self, replica: Replica, tally: Tally) -> None:
        end = replica.exited or tally.ended

        def since_load(moment: float) -> float:
            return round(moment - tally.began, 3)

        changes = [*replica.changes]
        if moment := replica.signalled:
            for phase in replica.report.phases if replica.report else ():
                changes.append((phase.name, moment))
                moment += phase.seconds
            changes.append(("stopping", moment))
        self.name = replica.name
        self.port = replica.address.port
        self.phases = [
            Span(name, since_load(min(start, end)), since_load(min(following, end)))
            for (name, start), (_, following) in pairwise([*changes, ("", end)])
        ]
        self.signalled = replica.signalled and since_load(replica.signalled)
        self.unrouted = replica.unrouted and since_load(replica.unrouted)
        self.exit_code = replica.child.exit_code
        self.killed = replica.killed
        self.verdict = replica.verdict
        self.clean = self.verdict and self.verdict is Verdict.CLEAN
        self.drains = [_concealed(each, tally.load.conceal) for each in replica.reports()]
        unfinished = [
            f"{outcome} in {phase.name}: {text}"
            for phase in self.waits
            for outcome, text in counted(phase)
            if outcome not in {*HARMLESS, Outcome.UNSURE}
        ]
        unfinished += [f"{each.unanswered:,} unanswered" for each in self.waits if each.unanswered]
        self.unfinished = list(dict.fromkeys(unfinished))[:_MOST_UNFINISHED]

    @property
    def waits(self) -> list[PhaseReport]:
        return [phase for drain in self.drains for phase in drain.phases]


def counted(phase: PhaseReport) -> list[tuple[Outcome, str]]:
    """A phase's work, once for each name and outcome, with what was lost first."""
    counts = Counter[tuple[Outcome, str]]()
    for work in sorted(phase.work, key=lambda work: work.outcome in HARMLESS):
        counts[work.outcome, work.name + f" ({work.error})" * bool(work.error)] += work.count or 1
    return [(outcome, text + f" x{n:,}" * (n > 1)) for (outcome, text), n in counts.items()]


def _concealed(report: Report, conceal: Callable[[str], str]) -> Report:
    def of_work(work: WorkReport) -> WorkReport:
        error, hint = (text and conceal(text) for text in (work.error, work.hint))
        stack = tuple(map(conceal, work.stack))
        return replace(work, name=conceal(work.name), stack=stack, error=error, hint=hint)

    phases = [replace(phase, work=tuple(map(of_work, phase.work))) for phase in report.phases]
    return replace(report, reason=conceal(report.reason), phases=tuple(phases))

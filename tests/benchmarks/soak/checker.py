"""Hold a stop's report and exit code against what the clients and the app saw.

A verdict is false if a loss is named neither as lost nor as `unsure`, or if it names a loss that
nobody suffered. So `unsure` is never false, and is counted because it must be rare.
"""

import re
from dataclasses import dataclass, field

from tests.benchmarks.soak.clients import ANSWERED, TOLD, UNHEARD, Call
from tests.benchmarks.soak.plan import SIGNALS, TIMEOUT, Plan

LOSSES = {"failed", "cancelled", "abandoned", "skipped"}

UNREPORTED = "lost unreported"
FALSE_ALARM = "false alarm"
NEEDLESS = "lost with time to spare"
WRONG_VERDICT = "wrong verdict"
FAULTS = (UNREPORTED, FALSE_ALARM, NEEDLESS, WRONG_VERDICT)


@dataclass
class Evidence:
    plan: Plan
    signalled: float
    exit_code: int
    report: dict | None
    retired: list[dict] = field(default_factory=list)  # of workers that a reload replaced
    calls: list[Call] = field(default_factory=list)
    began: dict[str, str] = field(default_factory=dict)  # each key's carrier
    ended: dict[str, float] = field(default_factory=dict)
    cut: list[str] = field(default_factory=list)  # requests' tasks that would have ended, cancelled
    log: str = ""
    shapes: dict[str, str] = field(default_factory=dict)  # as they were spelled

    def crossed(self, call):
        """It met a close on its way, and never reached the app. No server can prevent that."""
        idle = call.written - max(call.connected, self.signalled)
        late = call.outcome == UNHEARD and idle > self.plan.idle_grace
        return call.key not in self.began and (late or call.outcome == TOLD)

    def failed_calls(self):
        return [each for each in self.calls if each.outcome != ANSWERED and not self.crossed(each)]

    def is_unsure_for_nothing(self):
        lost = self.unfinished() or self.failed_calls()
        return bool(self.report) and self.report["verdict"] == "unsure" and not lost

    def unfinished(self):
        return {key: carrier for key, carrier in self.began.items() if key not in self.ended}


def check(seen):
    """The faults of a stop, each as its kind and a sentence."""
    if seen.report is None:
        # A signal kills an interpreter that has not yet run a line of lastcall.
        if seen.plan.early and not seen.began:
            return []
        return [(WRONG_VERDICT, f"exit code {seen.exit_code}, and no report")]
    phases = [phase for report in (seen.report, *seen.retired) for phase in report["phases"]]
    entries, doubts = _entries(phases, LOSSES), _entries(phases, {"unsure"})
    unanswered = sum(phase.get("unanswered", 0) for phase in phases)
    faults = [
        *_unreported(seen, entries + doubts, unanswered),
        *_false_alarms(seen, entries, unanswered),
        *_wrong_verdict(seen),
    ]
    lost = [*(entry["name"] for entry in entries), *seen.unfinished()]
    if lost and (entries or doubts) and not seen.plan.may_lose:
        faults.append((NEEDLESS, f"all could finish, but {lost[0]} did not"))
    return faults


def _entries(phases, outcomes):
    return [entry for phase in phases for entry in phase["work"] if entry["outcome"] in outcomes]


def _names(entry, carrier):
    return re.search(rf"{re.escape(carrier)}\b", entry["name"]) is not None


def _unreported(seen, entries, unanswered):
    def is_named(carrier):
        return any(_names(entry, carrier) for entry in entries)

    for key, carrier in seen.unfinished().items():
        if not is_named(carrier):
            yield UNREPORTED, f"the app never finished {key}, in {carrier}"
    turned_away = []
    for call in seen.failed_calls():
        if call.key not in seen.began and not is_named(call.carrier):
            turned_away.append(call)
        elif not is_named(call.carrier):
            yield UNREPORTED, f"{call.key} reached the app, and its client saw: {call.outcome}"
    if len(turned_away) > unanswered:
        outcomes = ", ".join(f"{call.key} ({call.outcome})" for call in turned_away)
        yield UNREPORTED, f"the report counts {unanswered} unanswered, but so were {outcomes}"


def _false_alarms(seen, entries, unanswered):
    failed = [call for call in seen.calls if call.outcome != ANSWERED]
    lost = {*seen.unfinished().values(), *(call.carrier for call in failed)}
    # What is abandoned runs on, and may yet finish before the exit.
    cut = seen.signalled + (seen.plan.between if seen.plan.signals == "Ctrl-C twice" else TIMEOUT)
    overdue = {seen.began[key] for key, at in seen.ended.items() if at > cut}
    # So may what is cancelled, such as a request between its last byte and its return. And a task
    # that is cancelled in a pause after its last step was cut all the same.
    unmissed = {"abandoned": overdue, "cancelled": overdue.union(seen.cut)}
    for entry in entries:
        if entry["outcome"] == "skipped" and entry["name"].endswith("/*"):
            continue  # it was turned away before it had a route, and `unanswered` counts it
        carriers = lost.union(unmissed.get(entry["outcome"], ()))
        if not any(_names(entry, carrier) for carrier in carriers):
            yield FALSE_ALARM, f"{entry['name']} is {entry['outcome']}, but nobody missed it"
    if unanswered > len(failed):
        yield FALSE_ALARM, f"the report counts {unanswered} unanswered, and clients {len(failed)}"


def _wrong_verdict(seen):
    outcomes = {entry["outcome"] for entry in _entries(seen.report["phases"], LOSSES)}
    if outcomes:
        code = 1 if outcomes == {"failed"} else 124
    else:
        code = 128 + SIGNALS[seen.plan.signals][-1] if seen.plan.signal_code else 0
    is_unsure = bool(_entries(seen.report["phases"], {"unsure"}))
    verdict = "lost" if outcomes else "unsure" if is_unsure else "clean"
    expected = (code, code, verdict, verdict == "clean")
    said = (seen.exit_code, *(seen.report[name] for name in ("exit_code", "verdict", "clean")))
    if said != expected:
        yield WRONG_VERDICT, f"expected {expected}, but the exit and the report say {said}"

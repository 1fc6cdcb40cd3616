"""What a drill found. `--json` writes the attributes. Times are seconds since the load began."""

from collections import Counter
from collections.abc import Iterator, Sequence

from lastcall.core.report import Outcome
from lastcall.drill.clients.client import Fate
from lastcall.drill.replicas.fleet import Platform
from lastcall.drill.replicas.replica import Replica, Server
from lastcall.drill.results.advice import advise
from lastcall.drill.results.life import Life
from lastcall.drill.results.needs import longest_lag, needs_of
from lastcall.drill.results.verdict import Findings
from lastcall.drill.traffic.load import Kind, Route
from lastcall.drill.traffic.tally import RouteTally, Slot, Tally, merged, times


class Result(Findings):
    """With no `platform`, the rollout was the user's own."""

    def __init__(
        self,
        server: Server,
        tally: Tally,
        platform: Platform | None = None,
        replicas: Sequence[Replica] = (),
    ) -> None:
        whole, lives = tally.whole, [Life(replica, tally) for replica in replicas]
        super().__init__(tally, lives)
        self.server = server.name
        self.command = server.shown
        self.routing = platform.routing if platform else "your own rollout"
        self.request = ", ".join(route.name for route in tally.routes)
        self.keep_alive = tally.load.keep_alive
        self.passed = not self.problems
        self.restarts = tally.restarts
        self.seconds = tally.seconds
        self.rate = tally.load.rate
        self.achieved_rate = round(tally.requests / tally.seconds, 1)
        self.sent = whole.sent
        self.lost = whole.lost
        self.fates = {fate: whole.fates[fate] for fate in Fate}
        self.statuses = sum((own.statuses for own in tally.routes.values()), Counter[int]())
        self.latency_ms = whole.latency_ms
        self.advice = advise(tally, lives, platform)
        work = [each for life in lives for phase in life.waits for each in phase.work]
        doubts = {each.hint or each.name: each for each in work if each.outcome is Outcome.UNSURE}
        self.unsure = list(doubts.values())  # each with its stack, and the hint that settles it
        drains = [drain for life in lives for drain in life.drains]
        self.needs = needs_of(drains, longest_lag(lives), tally.slowest, platform)
        self.routes = [RouteResult(route, own) for route, own in tally.routes.items()]
        self.losses = Counter[str]()
        for loss, count in tally.losses.most_common():
            self.losses[f"{loss.fate}: {loss.detail}"] += count
        self.step = tally.step
        self.timeline = timeline(tally)
        self.replicas = lives

    @property
    def over_restarts(self) -> str:
        plural = "s" * (self.restarts != 1)
        return f" over {self.restarts} restart{plural}" if self.replicas else ""

    @property
    def word(self) -> str:
        return "failed" if not self.passed else "unsure" if self.unsure else "passed"

    @property
    def notes(self) -> Iterator[tuple[str, str, Sequence[str]]]:
        """Each has a kind, a text, and lines to show as they are."""
        yield from (("problem", text, ()) for text in self.problems)
        yield from (("cause", text, ()) for text in self.advice)
        for work in self.unsure:
            text = f"lastcall could not tell whether {work.name} had work left, and ended it."
            yield (
                "unsure",
                f"{text} In a drill, its flags go after --.",
                [*work.stack[-6:], work.hint or ""],
            )
        yield from (("warning", text, ()) for text in self.warnings)
        yield from (("checked", text, ()) for text in self.checked)
        yield from (("not checked", text, ()) for text in self.unchecked)


class RouteResult:
    def __init__(self, route: Route, own: RouteTally) -> None:
        talks = route.kind is Kind.WEBSOCKET and route.request.body
        possible = {
            Fate.TRUNCATED: route.pattern and route.kind is Kind.HTTP,
            Fate.FORGOTTEN: route.template,
            **dict.fromkeys((Fate.UNANSWERED, Fate.CROSSED), talks),
            **dict.fromkeys((Fate.DROPPED, Fate.CLOSED), route.kind is not Kind.HTTP),
        }
        self.name = route.name
        self.kind = route.kind
        self.sent = own.sent
        self.lost = own.lost
        self.fates = {f: own.fates[f] for f in Fate if own.fates[f] or possible.get(f, True)}
        self.statuses = own.statuses
        self.latency_ms = own.latency_ms
        self.verified = own.verified
        self.closes = own.closes
        self.longest_gap = own.longest_gap
        self.longest_silence = own.longest_silence

    @property
    def facts(self) -> Iterator[str]:
        """What there is to say beside its counts."""
        yield from filter(None, (times(self.statuses), times(self.closes)))
        if p99 := self.latency_ms["p99"]:
            yield f"p99 {p99:,.0f} ms" if p99 >= 10 else f"p99 {p99:.1f} ms"
        if self.verified:
            yield f"{self.verified:,} verified"
        for name, seconds in (("gap", self.longest_gap), ("silence", self.longest_silence)):
            if seconds is not None:
                yield f"longest {name} {seconds * 1000:,.0f} ms"


class Interval:
    """The requests that ended in one step of the timeline."""

    def __init__(self, at: float, seconds: float, slot: Slot) -> None:
        self.at = at
        self.seconds = round(seconds, 3)
        self.fates = {fate: slot.fates[fate] for fate in Fate}
        self.p50_ms = slot.percentile_ms(0.5)
        self.p99_ms = slot.percentile_ms(0.99)


def timeline(tally: Tally) -> list[Interval]:
    """The last interval takes what is left, so that it is never a sliver."""
    step, slots = tally.step, tally.slots
    last = max(0, round(tally.seconds / step) - 1)
    whole = [Interval(at * step, step, merged(slots[at : at + 1])) for at in range(last)]
    return [*whole, Interval(last * step, tally.seconds - last * step, merged(slots[last:]))]

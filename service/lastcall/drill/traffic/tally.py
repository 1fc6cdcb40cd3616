"""Counts what became of a load. Only the receipts for a verification grow with its length.

Every time here is on the monotonic clock.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

from lastcall.drill.clients.client import LOST, Fate, Outcome
from lastcall.drill.traffic.load import Kind, Load, Route

LATE = 0.1
_MOST_SLOTS = 120
_BUCKET = 1.02  # Each latency is counted in a bucket whose middle is within 1% of it.


@dataclass(frozen=True)
class Loss:
    """One kind of loss, with all that the advice needs to find its cause."""

    route: Route
    fate: Fate
    detail: str
    status: int | None = None
    was_idle: bool = False  # its keep-alive connection closed before any answer
    stopping: str | None = None  # the replica that was stopping or reloading at the time


class Receipt(NamedTuple):
    """What the app has acknowledged."""

    route: Route
    at: float
    unique: str
    path: str | None  # where its effect must be found


@dataclass
class Slot:
    fates: Counter[Fate] = field(default_factory=Counter)
    latencies: Counter[int] = field(default_factory=Counter)  # by bucket

    @property
    def sent(self) -> int:
        return self.fates.total()

    @property
    def lost(self) -> int:
        return sum(self.fates[fate] for fate in LOST)

    def percentile_ms(self, share: float) -> float | None:
        rank, buckets = share * self.latencies.total(), sorted(self.latencies)
        totals = zip(buckets, accumulate(self.latencies[each] for each in buckets), strict=True)
        return next((round(_BUCKET**each * 1000, 2) for each, n in totals if n >= rank), None)

    @property
    def latency_ms(self) -> dict[str, float | None]:
        shares = {"p50": 0.5, "p99": 0.99, "max": 1}
        return {name: self.percentile_ms(share) for name, share in shares.items()}


def times(counts: Counter[Any]) -> str:
    return ", ".join(f"{each} x{count:,}" for each, count in counts.most_common())


def merged(slots: Iterable[Slot]) -> Slot:
    whole = Slot()
    for slot in slots:
        whole.fates.update(slot.fates)
        whole.latencies.update(slot.latencies)
    return whole


@dataclass
class RouteTally(Slot):
    statuses: Counter[int] = field(default_factory=Counter)  # of answered requests
    successes: int = 0  # answers, and WebSockets or subscriptions that opened
    rejections: int = 0  # answers that were no success
    streamed: bool = False
    closes: Counter[str] = field(default_factory=Counter)  # how sockets and subscriptions ended
    longest_gap: float | None = None  # from such an end until the next connection was open
    longest_silence: float | None = None  # between two pieces of a subscription, across such ends
    acknowledged: int = 0
    unfilled: Counter[str] = field(default_factory=Counter)  # what --verify-path missed in answers
    verified: int = 0
    blind: bool = False  # --verify-path also finds a value that was never sent


class Tally:
    """`stopping` names the replica whose stop can explain the loss of what was sent at a time."""

    def __init__(
        self, load: Load, stopping: Callable[[float], str | None] = lambda sent: None
    ) -> None:
        self.load = load
        self.began = self.ended = time.monotonic()
        self.routes = {route: RouteTally() for route in load.routes}
        self.losses: Counter[Loss] = Counter()
        self.receipts: list[Receipt] = []
        self.step = 0.25
        self.slots: list[Slot] = []
        self.last_served: dict[int, float] = {}  # by port
        self.slowest = 0.0  # answer, without its wait for a free client
        self.requests = 0  # of the HTTP routes, which the rate is for
        self.late = 0
        self.listed = 0  # the values that the --verify command accepted
        self.problems: list[str] = []  # what went wrong beside the losses
        self.restarts = 0
        self.under_load = False  # whether a replica had traffic as it stopped
        self._stopping = stopping

    @property
    def seconds(self) -> float:
        return max(round(self.ended - self.began, 3), 0.001)

    @property
    def successes(self) -> int:
        return sum(each.successes for each in self.routes.values())

    @property
    def whole(self) -> Slot:
        return merged(self.routes.values())

    def add(self, route: Route, due: float, sent: float, ended: float, outcome: Outcome) -> None:
        own, slot, fate = self.routes[route], self._slot(ended), outcome.fate
        own.fates[fate] += 1
        slot.fates[fate] += 1
        if route.kind is Kind.HTTP:
            self.requests += 1
            self.late += sent - due > LATE
        if fate in (Fate.CLOSED, Fate.DROPPED):
            own.closes[outcome.detail] += 1
        if fate in LOST:
            was_idle = outcome.reused and fate is Fate.RESET and not outcome.status
            stopping = self._stopping(sent)
            self.losses[Loss(route, fate, outcome.detail, outcome.status, was_idle, stopping)] += 1
            return
        self.last_served[outcome.port] = ended
        if fate is Fate.ANSWERED:
            if outcome.status:
                own.statuses[outcome.status] += 1
            # A socket or a subscription that gets an ordinary answer, even a 2xx, has not opened.
            declined = route.kind is not Kind.HTTP and outcome.status
            succeeded = self.load.succeeded(outcome) and not declined
            own.successes += succeeded
            own.rejections += not succeeded
            own.acknowledged += succeeded and self.load.acknowledged(outcome)
            own.streamed |= outcome.streamed
            self.slowest = max(self.slowest, ended - sent)
            latency = max(ended - min(due, sent), 1e-5)  # A timer may fire a little early.
            for each in (own, slot):
                each.latencies[round(math.log(latency, _BUCKET))] += 1

    def forget(self, receipt: Receipt, detail: str, status: int | None) -> None:
        """What was counted as answered turns out to be lost."""
        for each in (self.routes[receipt.route], self._slot(receipt.at)):
            each.fates[Fate.ANSWERED] -= 1
            each.fates[Fate.FORGOTTEN] += 1
        self.losses[Loss(receipt.route, Fate.FORGOTTEN, detail, status)] += 1

    def _slot(self, moment: float) -> Slot:
        """A timeline that is full halves its resolution."""
        while (index := int((moment - self.began) / self.step)) >= _MOST_SLOTS:
            self.slots = [merged(self.slots[at : at + 2]) for at in range(0, len(self.slots), 2)]
            self.step *= 2
        while len(self.slots) <= index:
            self.slots.append(Slot())
        return self.slots[index]

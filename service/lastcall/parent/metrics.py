"""The one metrics page. What a departed guest counted is kept, so that no counter falls."""

import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from prometheus_client import REGISTRY, Metric
from prometheus_client.registry import Collector

from lastcall.core.phases import Phase
from lastcall.core.report import Verdict
from lastcall.parent.child import Child
from lastcall.parent.guests import Guests
from lastcall.parent.reports import report_of

_CUMULATIVE = ("counter", "histogram", "summary")

# A family's name, type and help, and one sample's name, labels and value.
Row = tuple[str, str, str, str, dict[str, str], float]


def snapshot(own: Collector, *, alone: bool) -> list[Row]:
    """In a guest: its metrics and the app's, as plain values."""
    rows = []
    for collector in (own, REGISTRY):
        for metric in collector.collect():
            # Nothing says that the sum of an app's gauges means anything, so each stands apart.
            adds_up = collector is own or metric.type in _CUMULATIVE
            for name, labels, value, *_ in metric.samples:
                if not alone and metric.type in _CUMULATIVE and name == f"{metric.name}_created":
                    continue
                labels = {str(key): str(text) for key, text in labels.items()}
                if not alone and (not adds_up or "quantile" in labels):
                    labels["pid"] = str(os.getpid())
                rows.append(
                    (metric.name, metric.type, metric.documentation, name, labels, float(value))
                )
    return rows


class Page(Collector):
    def __init__(self, guests: Guests) -> None:
        self._guests = guests
        self._began = time.monotonic()
        self._departed: list[Row] = []
        self._exits = Counter(clean=0, unsure=0, unclean=0)
        guests.listeners.append(self._on_change)

    def _on_change(self, child: Child, topic: str) -> None:
        if topic == "ended":
            counted = child.said.get("metrics") or ()
            kept = (row for row in counted if row[1] in _CUMULATIVE and "quantile" not in row[4])
            self._departed = _added([*self._departed, *kept])
            verdict = report_of(child).verdict
            self._exits["unclean" if verdict is Verdict.LOST else verdict] += 1

    def collect(self) -> Iterator[Metric]:
        live = (row for each in self._guests.children for row in each.said.get("metrics") or ())
        rows = _added([*self._own(), *self._departed, *live])
        families: dict[str, Metric] = {}
        for family, kind, help, name, labels, value in rows:
            families.setdefault(family, Metric(family, help, kind)).add_sample(name, labels, value)
        return iter(families.values())

    def _own(self) -> Iterator[Row]:
        guests, now = self._guests, time.monotonic()
        stopping = now - guests.stop.at if guests.stop else 0
        states = Counter(starting=0, serving=0, stopping=0)
        states.update(child.state for child in guests.children)
        phases = {str(each): each is guests.phase for each in Phase}
        yield from _by("phase", phases, "gauge", "phase", "1 for the current phase")
        yield from _by("state", states, "gauge", "workers", "Processes that serve")
        yield from _by("outcome", self._exits, "counter", "worker_exits", "Workers that have ended")
        yield from _by("outcome", guests.reloads, "counter", "reloads", "Reloads of the group")
        yield _gauge("uptime_seconds", "Its age", now - self._began)
        yield _gauge("grace_seconds", "The time that a stop may take", guests.settings.budget.grace)
        yield _gauge("stop_seconds", "The time since the stop began, or 0", stopping)
        yield _gauge("cordoned", "1 while it is cordoned", guests.cordoned)
        if previous := guests.previous_verdict:  # no scrape can see a process's own
            found = "By the --report found at start"
            verdicts = {str(each): each == previous for each in Verdict}
            yield _gauge("previous_stop_clean", found, previous == Verdict.CLEAN)
            yield from _by("verdict", verdicts, "gauge", "previous_stop", found)
        for name, result in guests.checks.items():
            labels = {"check": name, "required": str(result["required"]).lower()}
            yield _gauge(
                "check_passing", "1 if it last passed", result["state"] == "passing", **labels
            )


def _gauge(name: str, help: str, value: float, /, **labels: str) -> Row:
    return f"lastcall_{name}", "gauge", help, f"lastcall_{name}", labels, value


def _by(label: str, values: Mapping[str, float], kind: str, name: str, help: str) -> Iterator[Row]:
    sample = f"lastcall_{name}" + "_total" * (kind == "counter")
    for key, value in values.items():
        yield f"lastcall_{name}", kind, help, sample, {label: str(key)}, value


def _added(rows: Iterable[Row]) -> list[Row]:
    total: dict[Any, Row] = {}
    for family, kind, help, name, labels, value in rows:
        key = name, *labels.items()
        value += total[key][5] if key in total else 0
        total[key] = family, kind, help, name, labels, value
    return list(total.values())

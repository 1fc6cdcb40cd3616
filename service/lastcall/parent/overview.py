"""The guests as one. They may share a port, so they must give one answer to each question."""

import os
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from lastcall.core.phases import Phase
from lastcall.parent.child import Child
from lastcall.parent.guests import Guests

ANSWER = 1.0  # after this long, a blocked guest's last answer stands for it
_LAST_REQUEST = 0.25
_WEIGHT = ["pending", "passing", "failing"].index


def ask_all(guests: Guests, topic: str, seconds: float = ANSWER) -> list[Child]:
    """Returns those that did not answer in time."""
    asked = {child: child.ask(topic) for child in guests.children}
    # A worker that is importing the app may not answer, and must not slow every scrape.
    awaited = [each for each in asked if each.started or guests.role == "sole"]
    guests.until(lambda: all(asked[each]() or each.ended for each in awaited), seconds)
    return [child for child, answered in asked.items() if not answered()]


def ask_any(guests: Guests, topic: str, detail: object = None, seconds: float | None = None) -> Any:
    """The first answer of a guest that serves. None if there is no such guest, or none in time."""
    asked: dict[Child, Callable[[], bool]] = {}

    def answers() -> list[Any]:
        """Asked again at each change, since guests join and leave while this waits."""
        serving = guests.serving
        asked.update({each: each.ask(topic, detail) for each in serving if each not in asked})
        return [each.said[topic] for each in serving if asked[each]()] if serving else [None]

    guests.until(answers, seconds)
    return next(iter(answers()), None)


def keep_in_step(guests: Guests, child: Child, topic: str) -> None:
    """A listener, which tells each guest what holds for them all."""
    if topic == "cordon":
        guests.cordon(child.said[topic])
    elif topic == "group's last request":
        guests.run(_tell_last_request, guests, child)
    # A check fails if it does in any guest. A new worker's first run is not waited for.
    results = [each for peer in guests.serving for each in peer.said.get("checks", {}).items()]
    checks = dict(sorted(results, key=lambda each: (each[0], _WEIGHT(each[1]["state"]))))
    if not guests.stop and checks != guests.checks:
        guests.checks = checks
        if guests.role != "sole":
            guests.tell_all("checks", checks)


def _tell_last_request(guests: Guests, asker: Child) -> None:
    """When it came to any guest. If one is blocked, more may be waiting for it unread."""
    silent = ask_all(guests, "last request", _LAST_REQUEST)
    times = [each.said.get("last request") for each in guests.children]
    if any(each.phase in (Phase.RUNNING, Phase.NOTICE) for each in silent):
        times.append(time.monotonic())
    asker.link.send("group's last request", max(filter(None, times), default=None))


def status(guests: Guests, topic: str) -> dict[str, Any]:
    """What `/status` says or, with "stacks" for a `topic`, `lastcall ctl status`."""
    silent = ask_all(guests, topic)
    stop, budget = guests.stop, guests.settings.budget
    parts = {each.pid: part for each in guests.children if (part := each.said.get(topic))}
    in_flight = Counter(requests=0, tasks=0, hooks=0)
    for part in parts.values():
        in_flight.update(part["in_flight"])
    remaining = max((part["remaining"] or 0.0 for part in parts.values()), default=0.0)

    def listed(key: str) -> list[dict[str, Any]]:
        whose = {pid: {} if guests.role == "sole" else {"worker": pid} for pid in parts}
        return [{**work, **whose[pid]} for pid, part in parts.items() for work in part[key]]

    return {
        **{key: value for part in parts.values() for key, value in part.items()},
        "pid": os.getpid(),
        "phase": guests.phase,
        "reason": stop and stop.reason,
        "remaining": remaining if stop else None,
        "time_left": stop and round(max(0.0, stop.at + budget.gone_by - time.monotonic()), 3),
        "budget": str(budget),
        "cordoned": guests.cordoned,
        "checks": guests.checks,
        "in_flight": in_flight,
        "work": listed("work"),
        "idle": listed("idle"),
        "blocked": next(filter(None, (part["blocked"] for part in parts.values())), None),
        "hooks": [name for part in parts.values() for name in part["hooks"]],
        "workers": [
            {
                "pid": child.pid,
                "state": child.state,
                "phase": child.phase,
                "answered": child not in silent,
                "blocked": parts.get(child.pid, {}).get("blocked"),
            }
            for child in guests.children
        ],
    }

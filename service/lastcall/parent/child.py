"""A guest as its parent sees it."""

import signal
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from lastcall.core.phases import Phase
from lastcall.core.report import Report
from lastcall.parent.link import Link, Stop


@dataclass(repr=False, eq=False)
class Member:
    """What a report needs to know of a guest, or of a worker of gunicorn's."""

    pid: int
    said: dict[str, Any] = field(default_factory=dict)  # the last value of each topic
    stop: Stop | None = None
    killed: bool = False
    status: int | None = None  # the exit code, or minus the signal's number, if known
    ended: float | None = None

    @property
    def phase(self) -> Phase:
        return Phase(self.said.get("phase", Phase.STARTING))

    @property
    def report(self) -> Report | None:
        return self.said.get("report")

    @property
    def died(self) -> bool:
        """It has ended, and not as its report said that it would."""
        if self.report and "done" in self.said:
            return not self.killed and self.status not in (None, self.report.exit_code)
        as_said = self.report and self.status == self.report.exit_code
        return self.ended is not None and not as_said

    @property
    def departure(self) -> str:
        """Why it is leaving, to follow its name."""
        if self.stop and self.stop.error:
            return f"could not start: {self.stop.error}"
        if not self.died:
            return f"stopped: {self.stop.reason if self.stop else 'no reason given'}"
        if self.killed:
            return "was killed, because it outlasted its time to stop"
        return how_it_ended(self.status)


class Child(Member):
    def __init__(self, pid: int, link: Link) -> None:
        super().__init__(pid)
        self.link = link
        self.joined: float | None = None  # when it began to serve
        self.deadline = float("inf")  # when it is killed
        self.retired = self.hung_up = False
        self._heard: Counter[str] = Counter()
        self._asked: set[str] = set()

    def hear(self, topic: str, value: Any) -> None:
        if topic == "account":
            value = Report.from_dict(value)
            if value.finished:
                self.said["report"] = value
        if value is not None or topic not in self.said:  # an answer that failed keeps the last
            self.said[topic] = value
        self._heard[topic] += 1
        self._asked.discard(topic)
        if topic == "phase" and value == Phase.RUNNING:
            self.joined = time.monotonic()

    def ask(self, topic: str, detail: object = None) -> Callable[[], bool]:
        """Returns a test of whether it has answered. A guest that is frozen is asked only once."""
        before = self._heard[topic]
        if topic not in self._asked:
            self._asked.add(topic)
            self.link.send("ask", [topic, detail])
        return lambda: self._heard[topic] > before

    @property
    def started(self) -> bool:
        return "started" in self.said

    @property
    def leaving(self) -> bool:
        return self.stop is not None or self.ended is not None

    @property
    def crashed(self) -> bool:
        return self.leaving and not self.retired

    @property
    def serving(self) -> bool:
        return self.joined is not None and not self.leaving

    @property
    def state(self) -> str:
        return "stopping" if self.leaving else "serving" if self.serving else "starting"


def how_it_ended(status: int | None) -> str:
    if status is None:
        return "ended before it had finished"
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with code {status}"


def shell_code(status: int) -> int:
    return status if status >= 0 else 128 - status

"""`lastcall serve --workers` under `lastcall exec`: to the outer parent, the group is one guest."""

from typing import Any

from lastcall.core.own_threads import in_thread
from lastcall.core.report import Report
from lastcall.parent.guests import Guests
from lastcall.parent.link import Link, Stop
from lastcall.parent.overview import ANSWER, ask_all, ask_any, status
from lastcall.parent.systemd import Notifier


class Outer(Notifier):
    """Stands where systemd would."""

    def __init__(self, link: Link, group: Guests) -> None:
        super().__init__()
        self._link, self._group = link, group
        group.has_verdict = False
        in_thread(self._obey)

    def ready(self, status: str) -> None:
        self._link.send("url", status.partition("Serving on ")[2])
        for topic, value in (("started", None), ("phase", "running")):
            self._link.send(topic, value)

    def account(self, report: Report) -> None:
        self._link.send("account", report.as_dict())
        if report.finished:
            self._link.send("done")

    def _obey(self) -> None:
        group = self._group
        for topic, value in self._link:
            with group.lock:
                if topic == "stop":
                    group.request_stop(Stop(*value))
                elif topic == "hurry":
                    group.hurry(exit=False)
                elif topic == "cordon":
                    group.cordon(value)
                elif topic == "ask" and value[0] != "last words":
                    group.run(self._answer, *value)

    def _answer(self, topic: str, detail: Any) -> None:
        group = self._group
        if topic in ("status", "stacks"):
            value: Any = status(group, topic)
        elif topic == "metrics":
            ask_all(group, topic, ANSWER / 2)
            value = [row for each in group.children for row in each.said.get(topic) or ()]
        else:
            value = ask_any(group, topic, detail)
        self._link.send(topic, value)

"""How a guest finds its parent. With none, threads of its own process do a parent's work."""

import os
import socket
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lastcall.core.events import log_budget, logger
from lastcall.core.own_threads import in_thread
from lastcall.core.report import Report
from lastcall.core.settings import Exported
from lastcall.logs.setup import LOG_KEYWORDS
from lastcall.logs.streams import flush_streams
from lastcall.parent.child import Child
from lastcall.parent.guests import Guests
from lastcall.parent.link import ADDRESS, Link, socket_address
from lastcall.parent.main import forked
from lastcall.parent.settings import Settings
from lastcall.parent.supervisor import Supervisor
from lastcall.parent.systemd import Notifier, take_notifier
from lastcall.server.exit import exit_now


@dataclass(repr=False, eq=False)
class Parent:
    link: Link
    settings: Exported
    stop: Sequence[Any] | None  # a `Stop`, if one has begun
    role: str  # "sole", "worker", or "joined" for a guest of `lastcall exec`
    inherited: bool = False  # the guest's sockets outlive the parent, and must not be sealed
    assignment: dict[str, Any] | None = None  # what a worker is to serve
    threads: threading.Thread | None = None  # if it is no process
    may_exit: bool = False  # whether such threads may end the process at the deadline

    @classmethod
    def at(cls, link: Link) -> "Parent":
        _, welcome = next(link, ("", None))
        if not welcome:
            raise ConnectionError("it did not answer")
        return cls(link, **welcome)


def join() -> Parent | None:
    """That of `lastcall exec`, if it started this process or one above it."""
    if not (address := os.environ.get(ADDRESS)):
        return None
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.connect(socket_address(address))
        return Parent.at(Link(sock))
    except OSError as error:
        sock.close()
        logger.warning("lastcall exec cannot be reached, so this server is on its own: %s", error)
        return None


def meet(settings: Settings, keywords: Mapping[str, Any], host: str, **terms: Any) -> Parent:
    """The parent of `serve` and `run`, which was forked before the flags were read, or threads.

    With a `group` among the `terms` the parent starts workers, and this process ends.
    """
    if not forked:
        return alone(settings, host, take_notifier())
    log_budget(settings.budget)
    flush_streams(0.1)
    logs = {name: keywords[name] for name in LOG_KEYWORDS if name in keywords}
    forked[0].send("terms", {"settings": settings.export(), "logs": logs, "host": host, **terms})
    if "group" in terms:
        os._exit(0)
    try:
        return Parent.at(forked[0])
    except ConnectionError:
        os._exit(1)


def alone(
    settings: Settings,
    host: str,
    notifier: Notifier | None = None,
    publish: Callable[[Report], None] | None = None,
) -> Parent:
    """`publish` takes the report in place of the log and the files."""
    log_budget(settings.budget)
    ours, theirs = socket.socketpair()
    guests = _ThisProcess(settings)
    guests.has_verdict = not publish
    guests.supervisor = supervisor = Supervisor(guests, notifier or Notifier(), host)
    with guests.lock:
        child = guests.admit(os.getpid(), Link(theirs))
    parent = Parent.at(Link(ours))

    def supervise() -> None:
        report = supervisor.run()
        if publish:
            publish(report)
        if child.killed and parent.may_exit:
            exit_now(report.exit_code or 0)

    parent.threads = in_thread(supervise)
    return parent


class _ThisProcess(Guests):
    supervisor: Supervisor

    def on_change(self, child: Child, topic: str) -> None:
        if topic == "signal":
            self.supervisor.on_signal(*child.said[topic])
        super().on_change(child, topic)

    def on_signal(self, signum: int) -> bool:
        return False

    def on_hang_up(self, child: Child) -> None:
        self.end(child, None)

    def kill(self, child: Child) -> None:
        self.end(child, None)  # and the process ends once that has been reported

    def leftovers(self) -> list[int]:
        return []

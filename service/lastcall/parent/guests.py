"""A parent's guests. This base has one, and `Group` and `Command` have any number.

Every thread of a parent holds `lock` while it acts, and gives it up only to wait in `until`. So
what one has checked stays true until it next waits.
"""

import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from lastcall.core.errors import Refused
from lastcall.core.events import logger
from lastcall.core.own_threads import in_thread
from lastcall.core.phases import Phase
from lastcall.core.report import Outcome, Report, WorkReport
from lastcall.parent import processes
from lastcall.parent.child import Child, shell_code
from lastcall.parent.link import Link, Stop
from lastcall.parent.settings import Settings
from lastcall.parent.signals import STOP_SIGNALS
from lastcall.parent.systemd import Notifier

ORDER = list(Phase).index
_LAST_WORDS = 0.2
_NO_WORKERS = "this is a single process; that needs lastcall serve with --workers 2 or more"


class Stopping(Exception):
    """The stop has begun, so whatever was waiting is no longer wanted."""


class Guests:
    role = "sole"
    ready = False  # they have all started
    sealed = False  # the parent has closed the listening sockets to new connections
    has_verdict = True
    previous_verdict: str | None = None
    report: Report | None = None  # once the stop is over

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.lock = threading.Condition()
        self.children: list[Child] = []  # until they have ended
        # Told of each message, and of the end.
        self.listeners: list[Callable[[Child, str], None]] = [self.on_change]
        self.cordoned = False
        self.checks: dict[str, dict[str, Any]] = {}
        self.stop: Stop | None = None
        self.reported: list[Child] = []  # those that the stop's report is about
        self.failures: list[WorkReport] = []  # what went wrong outside any of them
        self.hurried = self.exiting = False  # by a second Ctrl-C, and by a third
        self.reloads: Counter[str] = Counter(complete=0, failed=0)
        self.groups: set[int] = set()  # each child leads one, in which its own children stay

    def until(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        return bool(self.lock.wait_for(condition, seconds))

    def until_or_stop(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        met = self.until(lambda: self.stop or condition(), seconds)
        if self.stop:
            raise Stopping
        return met

    @contextmanager
    def unlocked(self) -> Iterator[None]:
        self.lock.release()
        try:
            yield
        finally:
            self.lock.acquire()

    @contextmanager
    def acting(self) -> Iterator[None]:
        """Under the lock, and until a stop. Guests that nobody looks after must not seem well."""
        with self.lock:
            try:
                yield
            except Stopping:
                pass
            except Exception as error:
                logger.exception("The supervisor failed")
                name = type(error).__name__
                self.failures.append(WorkReport("the supervisor", Outcome.FAILED, 0.0, error=name))
                self.request_stop(Stop("the supervisor failed", time.monotonic()))
            self.lock.notify_all()

    def run(self, function: Callable[..., object], *args: object) -> None:
        """Act in a thread."""
        in_thread(self.acting()(function), *args)

    @property
    def phase(self) -> Phase:
        """Of them all together. In a stop, one lasts until the slowest guest has ended it."""
        if self.report:
            return Phase.STOPPED
        if not self.stop:
            return Phase.RUNNING if self.ready else Phase.STARTING
        slowest = min([Phase.HOOKS, *(each.phase for each in self.children)], key=ORDER)
        return max(slowest, Phase.REQUESTS if self.sealed else Phase.NOTICE, key=ORDER)

    @property
    def serving(self) -> list[Child]:
        return [child for child in self.children if child.serving]

    def admit(self, pid: int, link: Link, **terms: Any) -> Child:
        self.children.append(child := Child(pid, link))
        terms |= {"settings": self.settings.export(), "stop": self.stop, "role": self.role}
        link.send("welcome", terms)
        if self.stop:
            self.reported.append(child)
            self._note_stop(child, self.stop)
        if self.cordoned:
            link.send("cordon", True)
        if self.checks:
            link.send("checks", self.checks)
        in_thread(self._listen, child)
        self._tell(child, "admitted")
        return child

    def tell_all(self, topic: str, value: object = None) -> None:
        for child in self.children:
            child.link.send(topic, value)

    def cordon(self, on: bool) -> None:
        self.cordoned = on
        self.tell_all("cordon", on)

    def request_stop(self, stop: Stop) -> None:
        if not self.stop:
            self.stop = stop = stop._replace(whole=True)
            self.reported = [*self.reported, *self.children]
            for child in self.children:
                self.drain(child, stop)
            self.lock.notify_all()

    def drain(self, child: Child, stop: Stop) -> None:
        if self.role != "sole" or not child.stop:
            child.link.send("stop", stop)
        self._note_stop(child, stop)

    def retire(self, child: Child, reason: str, signum: int | None = None) -> None:
        if not child.leaving:
            child.retired = True
            self.drain(child, Stop(reason, time.monotonic(), signum, whole=False))

    def hurry(self, *, exit: bool) -> None:
        self.hurried, self.exiting = True, exit
        self.tell_all("hurry")
        for child in self.children if exit else ():
            self.kill_by(child, 0.0)
        self.lock.notify_all()

    def reap(self) -> None:
        """Any child: the parent of every orphan is this process."""
        for pid, status in processes.reap():
            for child in [each for each in self.children if each.pid == pid]:
                self._hear_out(child)
            self.on_exit(pid, status)
            self.lock.notify_all()

    def _hear_out(self, child: Child) -> None:
        self.until(lambda: child.hung_up, 0.1)
        child.link.hang_up()  # a process that it left may hold the other end
        self.until(lambda: child.hung_up)

    def _listen(self, child: Child) -> None:
        try:
            for topic, value in child.link:
                with self.lock:
                    self._hear(child, topic, value)
        finally:
            with self.lock, child.link.socket:
                child.hung_up = True
                self.lock.notify_all()
                self.on_hang_up(child)

    def _hear(self, child: Child, topic: str, value: Any) -> None:
        child.hear(topic, value)
        if topic == "stop":
            self._note_stop(child, stop := Stop(*value))
            if stop.whole or self.role == "sole":
                self.request_stop(stop)
        elif topic == "give up":
            self.kill_by(child, 0.0)
        self._tell(child, topic)

    def _note_stop(self, child: Child, stop: Stop) -> None:
        child.stop = (child.stop or stop)._replace(error=stop.error or (child.stop or stop).error)
        # A server that a program stops by itself is no reason to kill the program.
        if self.role != "joined" or self.stop or child.retired:
            budget = self.settings.budget
            self.kill_by(child, stop.at + budget.gone_by - budget.margin / 5)

    def kill_by(self, child: Child, deadline: float) -> None:
        if child.deadline == float("inf"):
            self.run(self._keep_deadline, child)
        child.deadline = min(child.deadline, deadline)
        self.lock.notify_all()

    def _keep_deadline(self, child: Child) -> None:
        while child.ended is None and (left := child.deadline - time.monotonic()) > 0:
            self.lock.wait(left)
        margin = self.settings.budget.margin
        if child.ended is None:
            answered = child.ask("last words")
            self.until(lambda: answered() or child.ended, min(_LAST_WORDS, 0.4 * margin))
        if child.ended is None:
            child.killed = True
            self.kill(child)
            # A process inside an uninterruptible call dies only when that returns.
            if not self.until(lambda: child.ended, margin / 5):
                self.end(child, -signal.SIGKILL)

    def end(self, child: Child, status: int | None) -> None:
        if child.ended is None:
            child.status, child.ended = status, time.monotonic()
            child.link.hang_up()
            self.children.remove(child)
            self._tell(child, "ended")

    def _tell(self, child: Child, topic: str) -> None:
        for listener in self.listeners:
            listener(child, topic)
        self.lock.notify_all()

    def leftovers(self) -> list[int]:
        """Once no guest is left. It is called without the lock."""
        self.groups = {each for each in self.groups if processes.send(-each, 0)}
        found = processes.descendants_of(os.getpid())
        if self.stop and self.stop.signum == signal.SIGINT:
            found = []  # as on any terminal, one with a group of its own lives on: a browser, say
        return found or [-each for each in self.groups]

    # What follows differs with the kind of guests.

    def start(self) -> str:
        """Returns once they serve, with where. May raise `StartupError`."""
        self.until(lambda: self.stop or self.serving)
        for child in (*self.children, *self.reported):
            if child.joined:  # though a short job may have ended already
                return str(child.said.get("url", ""))
        raise Stopping

    def keep(self, notifier: Notifier, status: str) -> None:
        """Look after them until the stop. `status` is what systemd has been told."""

    def finish(self) -> None:
        """The stop has begun. Returns once they have all ended."""
        self.until(lambda: not self.children)

    def own_exit_code(self) -> int | None:
        """Of a process that failed by itself, which is then the parent's too."""
        deaths = (each for each in self.reported if each.died and not each.killed)
        return next((shell_code(each.status) for each in deaths if each.status), None)

    def on_change(self, child: Child, topic: str) -> None:
        if topic == "ended" and not self.stop:
            self.reported.append(child)
            self.request_stop(Stop("the process ended", time.monotonic()))

    def on_exit(self, pid: int, status: int) -> None:
        for child in [each for each in self.children if each.pid == pid]:
            self.end(child, status)

    def on_hang_up(self, child: Child) -> None:
        """Its exit follows, unless the app has replaced itself with another program."""
        if "stop" not in child.said and not self.until(lambda: child.ended, 1):
            child.said = {"replaced": True}
            self.until(lambda: child.stop or child.ended)
            if child.stop and not child.ended:
                processes.send(child.pid, child.stop.signum or signal.SIGTERM)

    def kill(self, child: Child) -> None:
        processes.send(child.pid, signal.SIGKILL)

    def on_signal(self, signum: int) -> bool:
        """Pass it on to each app that handles it. Returns whether there was any."""
        return sum(pass_on(each.pid, signum) for each in self.children) > 0

    def signal_groups(self, signum: int) -> None:
        for group in self.groups:
            processes.send(-group, signum)

    def reload(self) -> None:
        raise Refused(_NO_WORKERS)

    def resize(self, workers: int) -> None:
        raise Refused(_NO_WORKERS)


def pass_on(pid: int, signum: int) -> bool:
    """A guest hears of a stop over its link, and then decides when its app does."""
    wanted = signum in (signal.SIGQUIT, signal.SIGABRT) or processes.catches(pid, signum)
    return signum not in STOP_SIGNALS and wanted and processes.send(pid, signum)

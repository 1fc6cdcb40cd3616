"""`lastcall exec`: the guests are the uvicorn servers of a command, wherever they are in it.

They hear of a stop over their links, so a shell that passes no signal on does not matter. The rest
of the command is signalled only once they have drained: a master could not then cut its workers,
nor a sidecar leave while it is needed.
"""

import os
import signal
import socket
import sys
import time
from contextlib import suppress
from dataclasses import replace

from lastcall.core.events import log_budget
from lastcall.core.own_threads import in_thread
from lastcall.core.report import Outcome, WorkReport
from lastcall.parent import processes
from lastcall.parent.child import Child, how_it_ended, shell_code
from lastcall.parent.guests import Guests, pass_on
from lastcall.parent.link import Link, Stop, accepted
from lastcall.parent.reports import report_of
from lastcall.parent.settings import Settings
from lastcall.parent.signals import STOP_SIGNALS

# systemd and Heroku signal every process at once, and the parent may be the last to notice.
_PARENT_IS_SLOWER = 0.1
_LOOK = 0.05  # nothing tells of an orphan's adoption
_MOST_KEPT = 20
_NOT_DRAINED = WorkReport(
    "the command",
    Outcome.UNSURE,
    0.0,
    hint="Nothing was drained, since no uvicorn server was running in it. If it has one, lastcall "
    "must be installed in the same Python, and the variable LASTCALL_PARENT must reach it",
)
_LEFT_TO_UVICORN = WorkReport(
    "a server with an HTTP protocol of its own", Outcome.UNSURE, 0.0, hint="It was not drained"
)
_UNACCEPTED = WorkReport("connections that no worker was left to accept", Outcome.UNSURE, 0.0)


class Command(Guests):
    role = "joined"

    def __init__(
        self, settings: Settings, pid: int, door: socket.socket, *, inherited: bool
    ) -> None:
        """`pid` is the command's, and guests connect to `door`."""
        super().__init__(settings)
        self._pid = pid
        self._door = door
        self._inherited = inherited
        self._status: int | None = None
        self._signalled: set[int] = set()
        self._shared: set[int] = set()  # the inodes of its workers' listening sockets
        self._undrained: set[int] = set()  # processes with a server that is left to uvicorn
        self._had_guests = False
        self._departed: list[Child] = []  # before any stop: the last, and some that lost work
        self.groups.add(pid)

    def start(self) -> str:
        in_thread(self._accept)
        return super().start()

    def _accept(self) -> None:
        for sock in accepted(self._door):
            if not (pid := _descendant(sock)):
                sock.close()
                continue
            with self.lock:
                if not self._had_guests:
                    log_budget(self.settings.budget)
                self._had_guests = self.has_verdict = True
                self.admit(pid, Link(sock), inherited=self._inherited)

    def drain(self, child: Child, stop: Stop) -> None:
        """A server that another has started may be what that one's requests call, so it waits."""
        if not self._is_a_helper(child) or "signal" in child.said:
            super().drain(child, stop)

    def _is_a_helper(self, child: Child) -> bool:
        above = processes.ancestors_of(child.pid)
        return any(each.pid in above and not each.report for each in self.children)

    def finish(self) -> None:
        assert self.stop
        deadline = self.stop.at + self.settings.budget.gone_by - self.settings.budget.margin / 5
        was_running = self._status is None
        self._undrained = {pid for pid in self._undrained if processes.send(pid, 0)}
        self._see_off(deadline)
        if self._undrained:
            self.failures.append(_LEFT_TO_UVICORN)
        elif was_running and not self.reported:
            self.failures.append(_NOT_DRAINED)

    def _see_off(self, deadline: float) -> None:
        assert self.stop
        theirs: set[int] = set()  # the guests' children, which the guests have accounted for
        signum = signal.SIGTERM if self.reported else self.stop.signum or signal.SIGTERM
        while self.children or (others := self._others(theirs)):
            if self.children:
                # One that is stuck must leave the others time for their exit handlers.
                left = deadline - self.settings.budget.margin - time.monotonic()
                self.until(lambda: all(each.report for each in self.children), max(0.0, left))
                needs_a_worker = self._needs_a_worker()
                for child in self.children:
                    own = {*processes.children_of(child.pid)} - {*child.said.get("sidecars", ())}
                    theirs.update(own, *map(processes.descendants_of, own))
                    if not needs_a_worker:
                        self._signal(processes.ancestors_of(child.pid)[:-1], signum)
                self.tell_all("release")
                waiting = self.children.copy()
                self.until(lambda: all(each.ended for each in waiting))  # noqa: B023
            elif self.exiting or time.monotonic() >= deadline:
                seconds = round(time.monotonic() - self.stop.at, 3)
                for pid in others:
                    name = f"process {processes.status_of(pid).get('Name', pid)}"
                    if not self._was_guest(pid):
                        self.failures.append(WorkReport(name, Outcome.ABANDONED, seconds))
                    self._signalled.add(pid)
                    processes.send(pid, signal.SIGKILL)
                return
            else:
                if not self._needs_a_worker():
                    self._signal([pid for pid in others if not self._was_guest(pid)], signum)
                self.lock.wait(min(_LOOK, deadline - time.monotonic()))

    def _needs_a_worker(self) -> bool:
        """Clients are waiting while all are being replaced, so the master must start one more."""
        assert self.stop
        if self._inherited or not (count := processes.queued_at(self._shared)):
            return False
        if time.monotonic() < self.stop.at + self.settings.budget.started_by and not self.hurried:
            return True
        self._shared.clear()
        self.failures.append(replace(_UNACCEPTED, count=count))
        return False

    def _others(self, theirs: set[int]) -> set[int]:
        """Only the topmost: one that handles the signal sees to its own children."""
        alive = {*processes.children_of(os.getpid()), *[self._pid] * (self._status is None)}
        return alive - theirs

    def _was_guest(self, pid: int) -> bool:
        """One whose verdict stands, and which has only its last steps left."""
        return any(
            each.pid == pid and ("done" in each.said or each.killed) for each in self.reported
        )

    def _signal(self, pids: list[int], signum: int) -> None:
        guests = {each.pid for each in self.children}
        for pid in reversed(pids):
            if pid not in self._signalled and pid not in guests:
                self._signalled.add(pid)
                # A shell runs its trap only once its command has ended, which a guest will anyway.
                awaited = processes.foreground_of(pid)
                processes.send(pid, signum)
                if guests.union(*map(processes.ancestors_of, guests)).isdisjoint(awaited):
                    self._signal(awaited, signum)

    def own_exit_code(self) -> int | None:
        outcomes = {each.outcome for each in self.failures}
        is_own = Outcome.FAILED in outcomes or not (self.reported or Outcome.ABANDONED in outcomes)
        return shell_code(self._status or 0) if is_own else None

    def on_exit(self, pid: int, status: int) -> None:
        for child in (*self.children, *self.reported, *self._departed):
            if child.pid == pid and "done" not in child.said:
                child.status = status  # a program's exit code is its own, but a death's is news
        if pid != self._pid:
            return
        self._status = status
        if not self.stop:
            # A program that exits 0 has dealt with a server that did not start, or was left idle.
            self.reported = [each for each in self._departed if status or _has_served(each)]
            self.has_verdict = bool(self.reported or self.children)
            stop = Stop("the command ended", time.monotonic())
            if self.children and -status in STOP_SIGNALS:  # the parent's is on its way
                stop = Stop(signal.Signals(-status).name, stop.at, -status)
            elif not self.children and self.reported and (last := self.reported[-1].stop):
                stop = last._replace(at=stop.at)
            self.request_stop(stop)
        if self._failed_by_itself(status):
            failure = WorkReport(
                "the command", Outcome.FAILED, 0, error=f"It {how_it_ended(status)}"
            )
            self.failures.append(failure)

    def _failed_by_itself(self, status: int) -> bool:
        """And not by the stop's signal, or by a guest's verdict."""
        assert self.stop
        codes = {0, *(each.report.exit_code for each in self.reported if each.report)}
        if self.stop.signum or self._signalled:
            codes |= {128 + each for each in (signal.SIGTERM, self.stop.signum or signal.SIGTERM)}
        if self._pid in self._signalled or any(each.killed for each in self.reported):
            codes.add(128 + signal.SIGKILL)
        return shell_code(status) not in codes

    def on_hang_up(self, child: Child) -> None:
        if "undrained" in child.said:  # it came only to say so
            child.ended = time.monotonic()
            self.reported = [each for each in self.reported if each is not child]
            self._undrained.add(child.pid)
            self.children.remove(child)
        else:
            self.end(child, child.status)

    def on_change(self, child: Child, topic: str) -> None:
        if topic == "shares":
            self._shared.update(child.said[topic])
        elif topic == "account" and child.report and self._is_a_helper(child):
            child.link.send("release")  # the server that started it may be waiting for its exit
        elif topic == "ended":
            lost = [
                each for each in self._departed if _has_served(each) and not report_of(each).clean
            ]
            self._departed = [*lost[-_MOST_KEPT:], child]
        if self.stop:
            for each in [each for each in self.children if not each.stop]:
                self.drain(each, self.stop)
        elif topic == "signal":
            self.run(self._retire_unless_stopping, child, child.said[topic][0])

    def _retire_unless_stopping(self, child: Child, signum: int) -> None:
        self.until_or_stop(lambda: False, _PARENT_IS_SLOWER)
        self.retire(child, signal.Signals(signum).name, signum)

    def on_signal(self, signum: int) -> bool:
        if signum == signal.SIGINT and not self._had_guests and not self.stop:
            self.signal_groups(signum)  # as a terminal would: the command may be a shell
            return True
        return self._pass_down(self._pid, signum)

    def _pass_down(self, pid: int, signum: int) -> bool:
        """To the topmost processes that handle it. A guest's children are its own business."""
        if pass_on(pid, signum):
            return True
        is_guest = any(each.pid == pid for each in self.children)
        below = () if is_guest else processes.children_of(pid)
        heeding = (each for each in below if not processes.ignores(each, signum))
        return sum(self._pass_down(each, signum) for each in heeding) > 0


def _has_served(child: Child) -> bool:
    left_idle = "exiting" in child.said and not (child.report or child.said.get("in flight"))
    return bool(child.joined) and not left_idle


def _descendant(sock: socket.socket) -> int | None:
    """Its process id, if the command started it. Anyone may connect to an abstract socket."""
    with suppress(OSError):
        if sys.platform != "linux":
            return sock.getsockopt(0, 2)  # LOCAL_PEERPID. Here the socket's folder is private.
        credentials = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        pid = int.from_bytes(credentials[:4], sys.byteorder)
        if os.getpid() in processes.ancestors_of(pid):
            return pid
    return None

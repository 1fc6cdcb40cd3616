"""`--workers`: keeps a number of guests serving. A replacement serves before the old one leaves."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lastcall.core.errors import Refused, StartupError
from lastcall.core.events import logger
from lastcall.core.phases import Phase
from lastcall.core.platforms import is_ctrl_c
from lastcall.parent import processes
from lastcall.parent.child import Child
from lastcall.parent.guests import Guests, Stopping
from lastcall.parent.health import Health
from lastcall.parent.link import Link, Stop
from lastcall.parent.reports import report_of
from lastcall.parent.settings import Settings
from lastcall.parent.signals import STOP_SIGNALS
from lastcall.parent.sockets import Sockets
from lastcall.parent.systemd import Notifier

_SETTLED = 10.0  # a worker that served this long did not die of its start
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 10.0
_RESIZES: dict[int, int] = {signal.SIGTTIN: 1, signal.SIGTTOU: -1}


@dataclass(eq=False)
class _Slot:
    child: Child
    replacing: bool = False

    def reason_to_replace(self) -> str | None:
        return self.child.departure if self.child.leaving else self.child.said.get("replace")


class Group(Guests):
    role = "worker"

    def __init__(self, settings: Settings, terms: Any) -> None:
        """`terms` are written in `server/serving.py`. Most have the names of uvicorn's `Config`."""
        super().__init__(settings)
        self.terms = terms
        self._size: int = terms.workers  # how many are wanted
        self._sockets = Sockets(terms)
        self._slots: list[_Slot] = []
        self._first_start = 0.0  # how long it took
        # For each request that `keep` has yet to see to, a list to which it adds the outcome.
        self._reloads: list[list[StartupError | None]] = []
        self._resizes: list[list[StartupError | None]] = []
        self.listeners.append(Health(self, terms.timeout_worker_healthcheck).on_change)

    def start(self) -> str:
        """Listens once every worker has started."""
        self.until_or_stop(lambda: True)
        began = time.monotonic()
        first = [self.spawn() for _ in range(self._size)]
        self._slots = [_Slot(child) for child in first]

        def failed() -> Child | None:
            return next((each for each in first if each.leaving and not each.joined), None)

        self.until_or_stop(lambda: failed() or all(each.started for each in first))
        if not failed():
            self._sockets.open()
            for child in first:
                self.let_accept(child)
            self.until_or_stop(lambda: failed() or all(each.joined for each in first))
        if gone := failed():  # it ends the group as it would a single process
            self.reported += [gone] * (gone.ended is not None)
            if gone.stop and not gone.stop.error:
                self.request_stop(Stop(gone.stop.reason, time.monotonic()))
                raise Stopping
            raise StartupError(f"worker {gone.pid} {gone.departure}")
        self._first_start = time.monotonic() - began
        return self._sockets.url

    def keep(self, notifier: Notifier, status: str) -> None:
        """Reloads and resizes, one at a time. Each place has a thread that keeps it filled."""
        for slot in self._slots:
            self.run(self._monitor, slot)
        while self.until_or_stop(lambda: self._reloads or self._resizes):
            if self._reloads:
                askers, self._reloads = self._reloads, []  # a later one may be for newer code still
                notifier.reloading()
                logger.info("Reloading")
                error = self._try_to_reload()
                notifier.ready(f"Reload failed: {error}. {status}" if error else status)
            else:
                error = self._try_to_resize()
                askers, self._resizes = self._resizes, []
            for outcome in askers:
                outcome.append(error)
            self.lock.notify_all()

    def finish(self) -> None:
        """The workers seal the sockets too, but a frozen one must not leave them open."""
        assert self.stop
        skipped = is_ctrl_c(self.stop.signum) or not self._first_start
        left = 0.0 if skipped else self.stop.at + self.settings.budget.notice - time.monotonic()
        staying = [each for each in self.children if each.joined and each.stop == self.stop]
        self.until(
            lambda: (
                self.hurried
                or all(each.ended for each in staying)
                or any(each.phase not in (Phase.RUNNING, Phase.NOTICE) for each in staying)
            ),
            max(0.0, left),
        )
        with self.unlocked():
            self._sockets.seal()
        self.sealed = True
        for child in self.children[:1]:
            self._tell(child, "sealed")
        self.until(lambda: all(each.ended or "closed" in each.said for each in staying))
        self.failures += self._sockets.close()
        super().finish()

    def own_exit_code(self) -> None:
        """A worker's is only its own."""

    def on_signal(self, signum: int) -> bool:
        if signum == signal.SIGHUP:
            self._reloads.append([])
        elif signum in _RESIZES:
            self._want(max(1, self._size + _RESIZES[signum]))
        else:
            return super().on_signal(signum)
        self.lock.notify_all()
        return True

    def on_change(self, child: Child, topic: str) -> None:
        if topic == "signal" and child.said[topic][0] == signal.SIGTERM:
            child.said.setdefault("replace", "SIGTERM")

    def _clear_up_after(self, child: Child, lifeline: processes.Lifeline) -> None:
        self.until(lambda: child.ended)
        with self.unlocked():
            processes.end(lambda: [-child.pid] * processes.send(-child.pid, 0), 1.0)
        self.groups.discard(child.pid)
        os.close(lifeline.ours)

    def reload(self) -> None:
        old = self.serving
        self._reloads.append([])
        self._await(self._reloads[-1], "the reload failed", "the reload is complete", old)

    def resize(self, workers: int) -> None:
        old, failure = self.serving, f"the number of workers was not changed to {workers}"
        self._await(self._want(workers), failure, f"the workers are now {workers}", old)
        if self._size != workers:
            raise Refused(f"{failure}: another request has since set it to {self._size}")

    def _await(self, outcome: list[Any], failure: str, success: str, old: list[Child]) -> None:
        self.lock.notify_all()
        self.until_or_stop(lambda: outcome)
        if outcome[0]:
            raise Refused(f"{failure}: {outcome[0]}")
        retired = [each for each in old if each.retired]
        self.until_or_stop(lambda: all(each.ended for each in retired))
        if lost := [f"Worker {each.pid}: {report_of(each)}" for each in retired if each.status]:
            raise Refused("\n".join([f"{success}, but work was lost", *lost]))

    def _want(self, size: int) -> list[StartupError | None]:
        logger.info("Workers: %d, from %d", size, self._size)
        self._size = size
        self._resizes.append([])
        return self._resizes[-1]

    def _try_to_resize(self) -> StartupError | None:
        """A new worker that does not start ends it."""
        while len(self._slots) != self._size:
            if len(self._slots) > self._size:
                self.until_or_stop(lambda: not any(each.replacing for each in self._slots))
                # The newest goes, unless another is to be replaced anyway.
                slot = min(
                    reversed(self._slots),
                    key=lambda each: (each.child.serving, not each.reason_to_replace()),
                )
                self._slots.remove(slot)
                self.retire(slot.child, "fewer workers are wanted")
                continue
            try:
                self._slots.append(_Slot(self._new_worker(self.settings.worker_start_timeout)))
            except StartupError as error:
                self._size = min(self._size, len(self._slots))
                logger.error("No worker was added: %s. Workers: %d", error, self._size)
                return error
            logger.info("Worker %d was added", self._slots[-1].child.pid)
            self.run(self._monitor, self._slots[-1])
        return None

    def _try_to_reload(self) -> StartupError | None:
        try:
            self.replace_all()
        except Stopping:
            logger.warning("Reload failed: the group is stopping")
            raise
        except StartupError as error:
            logger.error("Reload failed: %s", error)
            self.reloads["failed"] += 1
            return error
        logger.info("Reload complete")
        self.reloads["complete"] += 1
        return None

    def replace_all(self) -> None:
        """Raises `StartupError` at the first new worker that does not start, or that crashes."""
        fresh: list[Child] = []
        try:
            for slot in self._slots:
                old = self._replace(slot, "SIGHUP", self.settings.worker_start_timeout, fresh)
                fresh.append(slot.child)
                self.wait_until_gone(old)
                _raise_first_crash(fresh)
        except StartupError as error:
            count = f"{len(fresh)} of {len(self._slots)}"
            raise StartupError(f"{error} ({count} were replaced)") from None

    def wait_until_gone(self, child: Child) -> None:
        self.until_or_stop(lambda: child.ended)

    def _monitor(self, slot: _Slot) -> None:
        pause = 0.0
        while self.until_or_stop(slot.reason_to_replace) and slot in self._slots:
            child = slot.child
            if not child.leaving or time.monotonic() - (child.joined or 0) > _SETTLED:
                pause = 0.0
            while slot.child is child and slot in self._slots:
                self.until_or_stop(lambda: False, pause)
                pause = min(2 * pause or _FIRST_PAUSE, _LONGEST_PAUSE)
                self.until_or_stop(lambda: not slot.replacing)
                if slot.child is child and slot in self._slots:  # or else that is seen to
                    self._try_to_replace(slot, pause)
            if not child.crashed:
                pause = 0.0

    def _try_to_replace(self, slot: _Slot, pause: float) -> None:
        # An app that always needs longer than the limit would lose its workers one by one.
        timeout = max(self.settings.worker_start_timeout, round(2 * self._first_start))
        try:
            self._replace(slot, slot.reason_to_replace() or "replaced", timeout)
        except StartupError as error:
            logger.error(
                "Worker %d was not replaced: %s. Trying again in %gs", slot.child.pid, error, pause
            )

    def _replace(
        self, slot: _Slot, reason: str, timeout: float, peers: Sequence[Child] = ()
    ) -> Child:
        self.until_or_stop(lambda: not slot.replacing)
        slot.replacing = True
        try:
            old, slot.child = slot.child, self._new_worker(timeout, peers)
        finally:
            slot.replacing = False
            self.lock.notify_all()
        self.retire(old, reason)
        logger.info("Worker %d replaces worker %d", slot.child.pid, old.pid)
        return old

    def _new_worker(self, timeout: float, peers: Sequence[Child] = ()) -> Child:
        """`peers` run the same new code. If one has crashed, the old one is the safer to keep."""
        new = self.spawn()
        try:
            if not self.until_or_stop(lambda: new.started or new.leaving, timeout):
                limit = f"{timeout:g}s (--worker-start-timeout)"
                raise StartupError(f"worker {new.pid} did not start within {limit}")
            self.let_accept(new)
            self.until_or_stop(lambda: new.joined or new.leaving, timeout)
            _raise_first_crash([*peers, new])
        except StartupError:
            self.retire(new, "it is not to serve")
            raise
        return new

    def let_accept(self, child: Child) -> None:
        child.link.send("accept", self._sockets.inherited, self._sockets.descriptors)

    def spawn(self) -> Child:
        """A new interpreter, not a fork, so that every module is read afresh."""
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # until it has its handlers
        try:
            (ours, theirs), lifeline = socket.socketpair(), processes.Lifeline()
            with theirs:
                theirs.set_inheritable(True)
                worker = subprocess.Popen(
                    [*self.terms.command, str(theirs.fileno())],
                    env=self.terms.environment,
                    close_fds=False,
                    start_new_session=True,
                )
        except OSError as error:
            raise StartupError(f"cannot start a worker: {error}") from None
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        pid, worker.returncode = worker.pid, 0  # `reap` waits for it, so `subprocess` must not
        lifeline.tie(pid)
        self.groups.add(pid)
        logger.info("Worker %d is starting", pid)
        child = self.admit(pid, Link(ours), assignment=self.terms.worker)
        self.run(self._clear_up_after, child, lifeline)
        return child


def _raise_first_crash(children: Sequence[Child]) -> None:
    for child in children:
        if child.crashed:
            raise StartupError(f"worker {child.pid} {child.departure}")

"""What lastcall adds to gunicorn's master: it tells its workers of a stop, and joins their reports.

The master sends the same SIGTERM whether it stops or only replaces a worker, and has no hook at
the start of a stop. So two of its methods are wrapped.
"""

import asyncio
import json
import mmap
import os
import tempfile
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from ctypes import c_bool, c_byte, c_double
from enum import IntEnum
from functools import cache, partial
from typing import Any

from gunicorn.arbiter import Arbiter

from lastcall.core.errors import SettingsError
from lastcall.core.events import LEVELS
from lastcall.core.report import Report, WorkReport
from lastcall.http.listener import seal
from lastcall.http.sockets import has_queue
from lastcall.parent.child import Member
from lastcall.parent.link import ADDRESS, Stop
from lastcall.parent.publisher import Publisher
from lastcall.parent.reports import merge
from lastcall.parent.settings import Settings
from lastcall.parent.sockets import drop_queued


class State(IntEnum):
    SERVING = 0  # or it has handed its sockets to another master, which is
    STOPPING = 1  # and the sockets stay open, for whoever passed them in
    CLOSING = 2  # and the sockets close with it


def ended(pid: int, stop: Stop, report: Report) -> Member:
    said = {"report": report}
    return Member(pid, said, stop, status=report.exit_code, ended=stop.at + report.seconds)


def _shared(kind: Any) -> Any:
    """A number whose `value` every fork sees."""
    return kind.from_buffer(mmap.mmap(-1, 8))


class Mailbox:
    """What a worker tells its master. It is made before the fork."""

    def __init__(self, folder: str | None) -> None:
        self.accepting = _shared(c_bool)
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close).atexit = False

    def write(self, stop: Stop, report: Report) -> None:
        """As JSON, since a master that is root must not unpickle what a worker wrote."""
        self._file.write(json.dumps([stop, report.as_dict()]).encode())

    def read(self, pid: int) -> Member:
        self._file.seek(0)
        try:
            stop, report = json.loads(self._file.read())
            return ended(pid, Stop(*stop), Report.from_dict(report))
        except (ValueError, TypeError, LookupError):
            return Member(pid, {"phase": "requests"}, ended=time.monotonic())


class Master:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self._state = _shared(c_byte)
        self._last_request = _shared(c_double)
        self._mailboxes: weakref.WeakKeyDictionary[Any, Mailbox] = weakref.WeakKeyDictionary()
        self._settings: Callable[[], Settings] = Settings
        self._has_failed = False
        if ADDRESS in os.environ:
            return  # `lastcall exec` tells the workers, and joins their reports
        Arbiter.halt = self._halt(Arbiter.halt)  # type: ignore[method-assign]
        Arbiter.stop = self._stop(Arbiter.stop)  # type: ignore[method-assign]

    @property
    def state(self) -> State:
        return State(self._state.value)

    def last_request(self, own: float | None) -> float | None:
        """In a worker: shares when its last request came, and returns the latest of any worker."""
        if own and own > self._last_request.value:
            self._last_request.value = own
        return self._last_request.value or None

    def add(self, worker: Any, settings: Callable[[], Settings]) -> Mailbox:
        self._settings = settings
        self._mailboxes[worker] = mailbox = Mailbox(worker.cfg.worker_tmp_dir)
        return mailbox

    def _halt(self, halt: Callable[..., None]) -> Callable[..., None]:
        """It calls `stop`, but only after a while."""

        def announced(arbiter: Any, reason: str | None = None, exit_status: int = 0) -> None:
            self._has_failed = exit_status != 0
            self._announce(arbiter)
            halt(arbiter, reason, exit_status)

        return announced

    def _stop(self, stop: Callable[..., None]) -> Callable[..., None]:
        def reported(arbiter: Any, graceful: bool = True) -> None:
            began = time.monotonic()
            self._announce(arbiter)
            lost = self._see_to_the_queue(arbiter, may_start=graceful and not self._has_failed)
            mailboxes = {
                pid: self._mailboxes.pop(worker)
                for pid, worker in arbiter.WORKERS.items()
                if worker in self._mailboxes
            }
            try:
                stop(arbiter, graceful)
            finally:
                if mailboxes or lost:
                    workers = [mailbox.read(pid) for pid, mailbox in mailboxes.items()]
                    self._publish(_joined(workers, lost, began), arbiter.log)

        return reported

    def _announce(self, arbiter: Any) -> None:
        if not (arbiter.reexec_pid or arbiter.master_pid):
            passed_in = any(isinstance(each, int) for each in arbiter.cfg.address)
            self._state.value = State.STOPPING if arbiter.systemd or passed_in else State.CLOSING

    def _see_to_the_queue(self, arbiter: Any, *, may_start: bool) -> list[WorkReport]:
        """The stop closes the sockets. If no worker accepts, one is started for those who wait."""
        mailboxes = filter(None, map(self._mailboxes.get, arbiter.WORKERS.values()))
        if self.state is not State.CLOSING or any(each.accepting.value for each in mailboxes):
            return []
        sockets = [listener.sock for listener in arbiter.LISTENERS]
        is_wanted = may_start and any(map(has_queue, sockets))
        for sock in sockets:
            asyncio.run(seal(sock))  # a worker that is starting keeps it open
        if not is_wanted:
            return drop_queued(sockets)
        arbiter.spawn_worker()
        return []

    def _publish(self, report: Report, log: Any) -> None:
        settings = Settings()
        with suppress(SettingsError):  # each worker has said what is wrong
            settings = self._settings()
        publisher = Publisher(settings, partial(log.error_log.log, LEVELS[report.verdict], "%s"))
        publisher.publish(report, time.monotonic() + 1)


def _joined(workers: list[Member], lost: list[WorkReport], began: float) -> Report:
    stops = [each.stop for each in workers if each.stop]
    reason = max(stops, key=lambda each: each.whole).reason if stops else "gunicorn stopped"
    return merge(Stop(reason, began), workers, lost)


@cache
def master() -> Master:
    """First called in the master, before it forks."""
    return Master()

"""A worker that has only gunicorn's master above it, and no `lastcall exec`."""

import asyncio
import os
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from lastcall.core.events import Event, PhaseBegan, log_event
from lastcall.core.own_threads import in_thread
from lastcall.core.phases import Phase
from lastcall.core.report import Report
from lastcall.gunicorn.master import Mailbox, State, ended, master
from lastcall.parent.link import Stop
from lastcall.parent.publisher import Publisher
from lastcall.parent.reports import report_of
from lastcall.parent.settings import Settings
from lastcall.server.parents import alone
from lastcall.server.program import Program

# A terminal and systemd signal every process at once, and the master may be the last to notice.
_MASTER_IS_SLOWER = 0.25
_SHARE = 0.1


class LoneWorker(Program):
    def __init__(
        self,
        settings: Settings,
        mailbox: Mailbox,
        loop: asyncio.AbstractEventLoop,
        sockets: Sequence[socket.socket],
    ) -> None:
        self._mailbox = mailbox
        settings = replace(settings, admin_port=None, control=None)
        super().__init__(settings, alone(settings, "", publish=self._publish), loop, sockets)
        self.runtime.group_serves_on = True
        self.runtime.listeners.append(self._tell_master)

    def seals(self) -> bool:
        return not self.runtime.group_serves_on and master().state is State.CLOSING

    async def last_request(self) -> float | None:
        """The first worker to end its notice seals the sockets, so it must know of all requests."""
        return master().last_request(self.runtime.last_request)

    def on_signal(self, signum: int, from_outside: bool) -> None:
        if from_outside:
            in_thread(self._stop_after_the_master, signum, time.monotonic())

    def _stop_after_the_master(self, signum: int, at: float) -> None:
        if master().state is State.SERVING:
            time.sleep(_MASTER_IS_SLOWER)
        self.stop(Stop(signal.Signals(signum).name, at, signum))

    def stop(self, stop: Stop) -> None:
        """It has a notice only if the master is stopping too."""
        if serving := master().state is State.SERVING:
            self._mailbox.accepting.value = False  # now, since the loop may stay blocked
        super().stop(stop._replace(whole=not serving and not self.runtime.stop))

    def _tell_master(self, event: Event) -> None:
        if not isinstance(event, PhaseBegan):
            return
        if event.phase in (Phase.RUNNING, Phase.REQUESTS):
            self._mailbox.accepting.value = event.phase is Phase.RUNNING
        elif event.phase is Phase.NOTICE:
            self._begin_notice()

    def _begin_notice(self) -> None:
        self._share_last_request()
        if self.runtime.group_serves_on:
            # In this order, since a master that is stopping may have just counted on this worker.
            self._mailbox.accepting.value = False
            self.runtime.group_serves_on = master().state is State.SERVING
        elif master().state is State.SERVING:
            with suppress(OSError):  # `life.request_stop()` is for the whole server
                os.kill(master().pid, signal.SIGTERM)

    def _share_last_request(self) -> None:
        master().last_request(self.runtime.last_request)
        if self.runtime.phase is Phase.NOTICE:
            self.runtime.loop.call_later(_SHARE, self._share_last_request)

    def _publish(self, report: Report) -> None:
        assert self.runtime.stop
        whole, failed = master().state is not State.SERVING, self.runtime.startup_error is not None
        error = "start-up failed" if failed else None
        stop = Stop(report.reason, self.runtime.stop.at, whole=whole, error=error)
        self._mailbox.write(stop, report)
        if not whole:
            Publisher(self.settings).append(report_of(ended(os.getpid(), stop, report)))
            log_event(report)

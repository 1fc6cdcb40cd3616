"""The supervisor: it hears the signals, follows the stop, and gives the one verdict."""

import signal
import time
from contextlib import ExitStack
from functools import partial

from lastcall.core.errors import StartupError
from lastcall.core.events import LEVELS, PhaseBegan, log_event, logger
from lastcall.core.phases import DRAIN
from lastcall.core.report import Report
from lastcall.parent import processes
from lastcall.parent.child import Child
from lastcall.parent.guests import ORDER, Guests
from lastcall.parent.link import Stop
from lastcall.parent.overview import ask_any, keep_in_step
from lastcall.parent.publisher import Publisher
from lastcall.parent.reports import merge, report_of
from lastcall.parent.signals import STOP_SIGNALS
from lastcall.parent.systemd import Notifier

_ECHO = 0.1  # a Ctrl-C this soon after another is the same one, passed on by a wrapper
_AHEAD = 0.1  # the pause between two reports that are written ahead


class Supervisor:
    def __init__(self, guests: Guests, notifier: Notifier, host: str | None) -> None:
        """`host` is the admin port's default. With none, those ports are an outer parent's."""
        self.guests = guests
        self._publisher = Publisher(guests.settings)
        guests.previous_verdict = self._publisher.take_over() if guests.has_verdict else None
        self._notifier = notifier
        self._presses, self._last_press = 0, -_ECHO
        self._unlogged = [*DRAIN] if guests.role == "worker" else []  # any other guest logs its own
        self._ports = ExitStack()
        guests.listeners += [partial(keep_in_step, guests), self._on_change]
        with guests.lock:
            try:
                if host is not None:
                    self._open(host)
            except StartupError as error:
                self._fail_startup(error)

    def _open(self, host: str) -> None:
        """Imported only if wanted, since the admin port takes more memory than all the rest."""
        settings = self.guests.settings
        if settings.control:
            from lastcall.parent.control import ControlSocket

            self._ports.callback(ControlSocket(settings.control, self.guests).close)
        if settings.admin_port is not None:
            from lastcall.parent.admin import AdminPort

            admin = AdminPort(settings.admin_host or host, settings.admin_port, self.guests)
            self._ports.callback(admin.close)

    def run(self) -> Report:
        """Returns the report once the guests have ended and it has been published."""
        guests, budget = self.guests, self.guests.settings.budget
        with guests.acting():
            self._serve()
        with guests.lock:
            guests.until(lambda: guests.stop)
            assert guests.stop
            deadline = guests.stop.at + budget.gone_by
            self._notifier.stopping()
            self._log_phases()
            guests.run(self._write_ahead)
            guests.finish()
            with guests.unlocked():
                processes.end(guests.leftovers, max(0.0, deadline - time.monotonic()))
            guests.report = report = self._report(finished=True)
            guests.lock.notify_all()
        self._notifier.account(report)
        if guests.has_verdict:
            self._publisher.publish(report, deadline + 0.7 * budget.margin)
        self._ports.close()
        return report

    def on_signal(self, signum: int, at: float) -> None:
        guests = self.guests
        with guests.lock:
            if signum == signal.SIGCHLD:
                guests.reap()
            elif signum == signal.SIGTSTP:  # no terminal can suspend another session
                guests.signal_groups(signal.SIGSTOP)
                signal.raise_signal(signal.SIGSTOP)
                guests.signal_groups(signal.SIGCONT)
            elif not guests.on_signal(signum) and signum in (*STOP_SIGNALS, signal.SIGHUP):
                guests.request_stop(Stop(signal.Signals(signum).name, at, signum))
                if signum == signal.SIGINT and at - self._last_press >= _ECHO:
                    self._count_press(at)

    def _count_press(self, at: float) -> None:
        self._presses, self._last_press = self._presses + 1, at
        if self._presses > 1:
            self.guests.hurry(exit=self._presses > 2)
        if self._presses == 2:
            logger.warning("Second Ctrl-C: skipping to the hooks")

    def _serve(self) -> None:
        guests = self.guests
        try:
            url = guests.start()
        except StartupError as error:
            self._fail_startup(error)
            return
        guests.ready = True
        status = f"Serving on {url}" if url else "Running"
        if guests.role == "worker":
            logger.info("%s", status)
        self._notifier.ready(status)
        if interval := self._notifier.watchdog_interval:
            guests.run(self._feed_watchdog, interval)
        guests.keep(self._notifier, status)

    def _fail_startup(self, error: StartupError) -> None:
        logger.error("Start-up failed: %s", error)
        self.guests.request_stop(Stop("start-up failed", time.monotonic(), error=str(error)))

    def _feed_watchdog(self, interval: float) -> None:
        """Feeds systemd's watchdog, through the drain too, unless every guest is blocked."""
        guests = self.guests
        while not guests.report:
            ask_any(guests, "ping")
            self._notifier.alive()
            guests.until(lambda: guests.report, interval)

    def _write_ahead(self) -> None:
        """So that a SIGKILL leaves a true report, and not none or the last run's."""
        guests = self.guests
        while not guests.report:
            self._notifier.account(report := self._report(finished=False))
            if guests.has_verdict:
                with guests.unlocked():
                    self._publisher.write_ahead(report)
            guests.until(lambda: guests.report, _AHEAD)

    def _report(self, *, finished: bool) -> Report:
        guests = self.guests
        assert guests.stop
        # A replacement that could not start took no work, and is no fault of this stop.
        failed = [each for each in guests.reported if each.stop and each.stop.error]
        spared = failed if guests.ready and guests.role == "worker" else []
        return merge(
            guests.stop,
            [each for each in guests.reported if each not in spared],
            guests.failures,
            finished=finished,
            named=guests.role == "worker" or len(guests.reported) > 1,
            exit_code=guests.own_exit_code(),
            by_signal=guests.settings.exit_code == "signal",
        )

    def _on_change(self, child: Child, topic: str) -> None:
        if self.guests.stop:
            self._log_phases()
        elif topic == "ended" and self.guests.role != "sole":
            self._publisher.append(report := report_of(child))
            name, extra = f"Worker {child.pid}", {"worker": child.pid}
            if child.died:
                logger.error("%s %s\n%s", name, child.departure, report, extra=extra)
            else:
                logger.log(LEVELS[report.verdict], "%s: %s", name, report, extra=extra)

    def _log_phases(self) -> None:
        assert self.guests.stop
        while self._unlogged and ORDER(self._unlogged[0]) <= ORDER(self.guests.phase):
            log_event(PhaseBegan(self._unlogged.pop(0), self.guests.stop.reason))

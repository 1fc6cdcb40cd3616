"""Gives a process to one runtime, from the app's import to the exit code."""

import asyncio
import gc
import logging
import signal
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, NoReturn

from lastcall.core.budget import Budget
from lastcall.core.context import ORIGIN, set_process_origin
from lastcall.core.events import Event, PhaseBegan, log_event, logger
from lastcall.core.phases import Phase
from lastcall.core.report import Outcome, Report, WorkReport
from lastcall.core.report_files import own_stream, write_report
from lastcall.core.runtime import Runtime
from lastcall.core.settings import DrainSettings
from lastcall.core.stacks import describe, thread_frames
from lastcall.core.summary import summarise
from lastcall.core.waiting import hidden_task
from lastcall.process.children import Children
from lastcall.process.exit import finalise, run_exit_handlers
from lastcall.process.handlers import AppHandlers
from lastcall.process.signals import STOP_SIGNALS, Received, signal_reader
from lastcall.process.streams import flush_streams, wait_for_reader_of_data
from lastcall.process.systemd import Notifier
from lastcall.process.watchdog import TIME_TO_REPORT, Watchdog, exit_now

_PATIENCE = 0.2  # how long blocking start-up code may go on after a stop


class Runner:
    """A process on its own. A worker overrides what its supervisor does for the whole group."""

    report_share = 0.2  # the share of the margin that the watchdog has for its report

    def __init__(self, runtime: Runtime, settings: DrainSettings) -> None:
        self.status: Callable[[], str] = lambda: "Running"
        self.runtime = runtime
        self.signals = signal_reader()
        self.handlers = AppHandlers(runtime, self.signals, self._cancel_startup_if_due)
        self._time_to_report = runtime.budget.margin * self.report_share
        # Under a grace of a few seconds, reporting may borrow from the margin.
        patience = min(TIME_TO_REPORT, self._time_to_report + runtime.budget.margin / 2)
        self.watchdog = Watchdog(stuck=self._report_stuck, publish=self._end, patience=patience)
        self._settings = settings
        self._children = Children(runtime)
        self._notifier = Notifier()
        self._importing = False
        self._cancel_due = False
        runtime.listeners[runtime.listeners.index(log_event)] = self._on_event

    def run(
        self,
        target: object,
        main: Callable[[], Coroutine[Any, Any, Report]],
        load: Callable[[object], object],
    ) -> NoReturn:
        """`load` imports `target` outside the loop. `main` always runs, and ends in the drain."""
        self.start(target, load)
        self.run_to_exit(main)

    def start(self, target: object, load: Callable[[object], object]) -> None:
        runtime = self.runtime
        set_process_origin(runtime.untracked)
        self.watchdog.start()
        in_thread(self._arm_at_the_stop)
        self._children.install()  # first, so that a fork has left our group before it takes signals
        self.handlers.install()
        self.begin()
        self.signals.deliver_to(self.on_signal)
        if gc.get_threshold()[0] == 700:
            # Python's own default from 3.13 on. Below it, a few dozen requests in flight are
            # enough to start a collection at every turn of the loop.
            gc.set_threshold(2000)
        if isinstance(target, str):
            # Nothing of the app's is loaded yet, and the rest lives as long as the process.
            # Frozen, it is left out of every collection and the interpreter exits sooner.
            gc.freeze()
        self._load(lambda: load(target))

    def run_to_exit(self, main: Callable[[], Coroutine[Any, Any, Report]]) -> NoReturn:
        asyncio.set_event_loop(self.runtime.loop)
        try:
            report: Report = self._run_loop(main())
        except BaseException as error:
            report = self._report_broken_drain(error)
        self._exit(report)

    def finish(self, reason: str) -> None:
        """Stop because the work has ended, unless a signal is what ended it."""
        self.signals.catch_up()
        self.runtime.request_stop(reason)

    def begin(self) -> None:
        log_budget(self.runtime.budget)

    def announce(self) -> None:
        logger.info("%s", self.status())
        self._notifier.ready(self.status())
        self._notifier.feed_watchdog()

    def log(self, event: Event) -> None:
        log_event(event)

    def publish(self, report: Report) -> None:
        publish_report(report, self._settings)

    def on_signal(self, received: Received) -> None:
        signum, at, press = received
        # An app takes over SIGHUP to reload, or to reopen its logs.
        if signum not in STOP_SIGNALS or (
            signum == signal.SIGHUP and self.handlers.has_own(signum)
        ):
            return
        self.expect_stop()
        self.runtime.request_stop(signal.Signals(signum).name, signum, at=at)
        if press == 2:
            self.runtime.hurry()
            in_thread(lambda: logger.warning("Second Ctrl-C: skipping to the hooks"))
        elif press > 2:
            self.watchdog.arm()

    def expect_stop(self) -> None:
        """Call it just before a stop is requested, which start-up code may be too busy to see."""
        if not self.runtime.stop and self.runtime.phase is Phase.STARTING:
            in_thread(self._interrupt_startup)

    def _interrupt_startup(self) -> None:
        """While the phase is still `starting`, the loop has not had a turn since the stop."""
        time.sleep(_PATIENCE)
        self._cancel_due = True
        # Until it lands: a signal just before a blocking call begins does not end that call.
        while self._cancel_due and self.runtime.phase is Phase.STARTING:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
            time.sleep(_PATIENCE)

    def _cancel_startup_if_due(self) -> bool:
        """Returns whether the signal was only sent for this."""
        runtime = self.runtime
        if not self._cancel_due or runtime.phase is not Phase.STARTING:
            return False
        in_task = asyncio.current_task(runtime.loop) is not None
        if self._importing or (in_task and ORIGIN.get(None) is runtime.untracked):
            self._cancel_due = False
            raise asyncio.CancelledError
        return True

    def _arm_at_the_stop(self) -> None:
        runtime = self.runtime
        runtime.tokens[Phase.NOTICE].wait_sync()
        assert runtime.stop
        self.watchdog.arm(runtime.stop.at + runtime.budget.gone_by - self._time_to_report)

    def _load(self, load: Callable[[], object]) -> None:
        try:
            try:
                self._importing = True
                if not self.runtime.stop:
                    load()
            finally:
                self._importing = False
                logger.disabled = False  # `dictConfig` disables loggers that it does not name
        except BaseException as error:
            self.runtime.fail_startup(error)

    def _run_loop(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        loop = self.runtime.loop
        task = hidden_task(loop, coroutine)
        while not task.done():
            loop.call_soon(self.signals.reclaim)  # uvloop takes the descriptor as it starts
            try:
                loop.run_until_complete(task)
            except (SystemExit, KeyboardInterrupt) as error:
                logger.error("A task or a callback raised %r, which ends only itself", error)
            except RuntimeError:
                if task.done() or loop.is_running():
                    raise
                self.finish("the event loop was stopped")
        return task.result()

    def _on_event(self, event: Event) -> None:
        runtime = self.runtime
        if not isinstance(event, Report):  # which waits for the exit handlers
            self.log(event)
        match event:
            case PhaseBegan(Phase.RUNNING):
                self.handlers.reclaim()
                logger.disabled = False
                self.announce()
            case PhaseBegan(Phase.NOTICE):
                self._notifier.stopping()
            case PhaseBegan(Phase.REQUESTS):
                # A full collection stalls every request, to free what the exit soon will.
                young, middle, old = gc.get_threshold()
                gc.set_threshold(young, middle, 10 * old)
                # A request that is still running by then may be waiting for the handler.
                left = runtime.deadline(Phase.REQUESTS) - runtime.clock()
                runtime.loop.call_later(max(left - 1, 0.9 * left), self.handlers.release)
            case PhaseBegan(Phase.TASKS):
                self.handlers.release()

    def _report_broken_drain(self, error: BaseException) -> Report:
        """A handler of some other signal can raise anywhere."""
        logger.error("The drain was interrupted", exc_info=error)
        self.runtime.request_stop("the drain was interrupted")
        failure = WorkReport("the drain", Outcome.FAILED, 0.0, error=type(error).__name__)
        return summarise(self.runtime, failure)

    def _report_stuck(self) -> Report:
        runtime = self.runtime
        assert runtime.stop
        name = "interpreter exit" if runtime.phase is Phase.STOPPED else "event loop"
        seconds = round(runtime.clock() - runtime.stop.at, 3)
        stack = describe(thread_frames(threading.main_thread()))
        return summarise(runtime, WorkReport(name, Outcome.ABANDONED, seconds, stack))

    def _exit(self, report: Report) -> NoReturn:
        loop, watchdog = self.runtime.loop, self.watchdog
        self._arm_at_the_stop()  # its thread may not have had a turn yet
        cut = any(phase.timed_out for phase in report.phases)
        if not cut:
            self._run_loop(loop.shutdown_asyncgens())
            loop.close()
            self.signals.reclaim()
        asyncio.set_event_loop(None)  # an exit handler that finds none makes its own
        run_exit_handlers()
        self._children.end(watchdog.time_left() / 2)
        if not cut:
            wait_for_reader_of_data()
        code = watchdog.conclude(report)
        if cut:
            exit_now(code)  # abandoned work is in no state to be finalised
        self.handlers.stand_down()
        finalise(code, watchdog.time_left())

    def _end(self, report: Report) -> None:
        self.publish(report)
        self._children.end(0)
        logging.shutdown()
        flush_streams(max(self.watchdog.time_left(), TIME_TO_REPORT / 2))


def in_thread(function: Callable[[], object]) -> None:
    """The thread that reads signals must never wait, not even for a log handler's lock."""
    with suppress(RuntimeError):  # the interpreter is exiting
        threading.Thread(target=function, name="lastcall", daemon=True).start()


def publish_report(report: Report, settings: DrainSettings) -> None:
    if settings.report and own_stream(settings.report):
        log_event(report)  # so that the report is the stream's last line
        flush_streams(TIME_TO_REPORT)
        write_report(report, settings)
    else:
        write_report(report, settings)  # first, since a log handler can block
        log_event(report)


def log_budget(budget: Budget) -> None:
    logger.info("Shutdown budget: %s", budget)
    for warning in budget.warnings:
        logger.warning("%s", warning)

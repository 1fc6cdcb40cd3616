"""A guest that has its process to itself, from the app's import to the exit."""

import asyncio
import signal
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, NoReturn

from lastcall.core.context import ORIGIN, set_process_origin
from lastcall.core.errors import SettingsError, StartupError
from lastcall.core.events import enable_loggers, logger
from lastcall.core.internals import running_loop
from lastcall.core.own_threads import in_thread
from lastcall.core.phases import Phase
from lastcall.core.report import Report
from lastcall.core.runtime import find_runtime
from lastcall.core.waiting import hidden_task
from lastcall.logs.setup import adopt_root_handlers, configure_logs
from lastcall.logs.streams import open_closed_streams, protect_streams
from lastcall.parent.settings import Settings
from lastcall.server.guest import Guest
from lastcall.server.handlers import handlers
from lastcall.server.importing import load

_PATIENCE = 0.2  # how long blocking start-up code may go on after a stop
_LOOPS = {
    "auto": "uvloop:new_event_loop",
    "uvloop": "uvloop:new_event_loop",
    "zuvloop": "zuvloop:new_event_loop",
    "asyncio": "asyncio:SelectorEventLoop",
    "none": "asyncio:new_event_loop",
}


def take_process(
    target: Any, settings: Settings, keywords: Mapping[str, Any], *, http: bool
) -> asyncio.AbstractEventLoop:
    """Set up its streams and its logs, and return a new event loop."""
    if threading.current_thread() is not threading.main_thread() or running_loop():
        raise RuntimeError(
            "lastcall takes over the process, so start it in the main thread and outside any "
            "event loop. Elsewhere use lastcall.Server, and in a test use lastcall.testing"
        )
    if find_runtime():
        raise StartupError(
            "importing the app started lastcall again; "
            'put that call under `if __name__ == "__main__":`'
        )
    if isinstance(target, str) and not all(target.partition(":")):
        raise SettingsError(f"{target!r} must have the form module:name")
    open_closed_streams()
    protect_streams(data=() if http else ["stdout"])
    configure_logs(settings.log_format, keywords)
    name = keywords.get("loop", "auto")
    try:
        loop: asyncio.AbstractEventLoop = load(_LOOPS.get(name, name), is_apps=False)()
    except (ImportError, TypeError, StartupError):
        raise SettingsError(f"--loop {name} cannot be loaded") from None
    return loop


class Program(Guest):
    owns_process = True
    _importing = False
    _cancel_due = False

    def load(self, import_app: Callable[[], object]) -> None:
        """Take the signals, and import the app outside the loop."""
        runtime = self.runtime
        set_process_origin(runtime.untracked)
        handlers.interrupt = self._cancel_startup_if_due
        handlers.listeners[self.on_signal] = None
        handlers.take(runtime.loop)
        if self.parent.threads:
            self._take_other_signals()
        in_thread(self._interrupt_startup)
        try:
            try:
                self._importing = True
                if not runtime.stop:
                    import_app()
            finally:
                self._importing = False
                enable_loggers()
        except BaseException as error:
            if not (runtime.stop and isinstance(error, SystemExit)):  # as the app's handler raises
                runtime.fail_startup(error)
        handlers.reclaim(runtime.loop)

    def _take_other_signals(self) -> None:
        """A parent passes these on only to an app that handles them. Log rotation sends USR1."""
        for signum in (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
            if signal.getsignal(signum) is signal.SIG_DFL:
                signal.signal(signum, self._on_other_signal)

    def _on_other_signal(self, signum: int, frame: object) -> None:
        if signum == signal.SIGHUP:
            self.on_signal(signum, True)

    def run(self, main: Callable[[], Coroutine[Any, Any, Report]]) -> NoReturn:
        """`main` always runs, and ends in the drain."""
        loop = self.runtime.loop
        asyncio.set_event_loop(loop)
        try:
            report: Report = self._run_loop(main())
        except BaseException as error:  # a handler of some other signal can raise anywhere
            self.conclude(report := self.broken(error))
        self.end_with_the_stop()
        if not any(phase.timed_out for phase in report.phases):
            self._run_loop(loop.shutdown_asyncgens())
            loop.close()
            handlers.reclaim(loop)
        asyncio.set_event_loop(None)  # an exit handler that finds none makes its own
        sys.exit(report.exit_code)

    def announce(self, url: str) -> None:
        if self.settings.log_format == "json":
            adopt_root_handlers()
        super().announce(url)

    def _interrupt_startup(self) -> None:
        """While the phase is still `starting`, the loop has not had a turn since the stop."""
        runtime = self.runtime
        runtime.tokens[Phase.NOTICE].wait_sync()
        self.end_with_the_stop()
        if runtime.phase is not Phase.STARTING or runtime.startup_error is not None:
            return
        time.sleep(_PATIENCE)
        self._cancel_due = True
        # Until it lands: a signal just before a blocking call begins does not end that call.
        while self._cancel_due and runtime.phase is Phase.STARTING:
            handlers.nudge(impatient=True)
            time.sleep(_PATIENCE)

    def _cancel_startup_if_due(self) -> None:
        runtime = self.runtime
        if self._cancel_due and runtime.phase is Phase.STARTING:
            in_task = asyncio.current_task(runtime.loop) is not None
            if self._importing or (in_task and ORIGIN.get(None) is runtime.untracked):
                self._cancel_due = False
                raise asyncio.CancelledError

    def _run_loop(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        loop = self.runtime.loop
        task = hidden_task(loop, coroutine)
        while not task.done():
            try:
                loop.run_until_complete(task)
            except (SystemExit, KeyboardInterrupt) as error:
                logger.error("A task or a callback raised %r, which ends only itself", error)
            except RuntimeError:
                if task.done() or loop.is_running():
                    raise
                self.runtime.request_stop("the event loop was stopped")
        return task.result()

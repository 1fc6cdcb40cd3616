"""A runtime under a parent. Threads carry a stop both ways, even while the loop is blocked."""

import asyncio
import logging
import os
import signal
import socket
import threading
import time
import traceback
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from types import FrameType

from lastcall.asgi.lifespan import LifespanError
from lastcall.census.census import Census
from lastcall.census.stacks import describe, frames_above, thread_frames
from lastcall.core.drain import Drain, Intake
from lastcall.core.errors import SettingsError, StartupError
from lastcall.core.events import Event, PhaseBegan, WorkEnded, enable_loggers, log_event, logger
from lastcall.core.own_threads import in_thread
from lastcall.core.phases import Phase
from lastcall.core.redaction import redact
from lastcall.core.report import ExitCode, Outcome, Report, Verdict, WorkReport
from lastcall.core.runtime import Runtime
from lastcall.core.summary import summarise
from lastcall.core.token import wake_threadsafe
from lastcall.core.waiting import first_of
from lastcall.http.sockets import has_queue
from lastcall.logs.streams import flush_streams, stop_waiting_for_readers
from lastcall.parent.link import Stop
from lastcall.parent.settings import Settings
from lastcall.server.answers import Answers
from lastcall.server.exit import exit_now, finish_at_exit, finish_at_rest
from lastcall.server.handlers import handlers
from lastcall.server.parents import Parent

_TICK = 0.1
_IN_FLIGHT = 5  # ticks
_AHEAD = 0.2
_MOST_NAMED = 20
_UNLOGGED = (Outcome.CANCELLED, Outcome.ABANDONED, Outcome.SKIPPED, Outcome.UNSURE)


class Guest:
    owns_process = False
    _stuck_at: tuple[str, ...] = ()

    def __init__(
        self,
        settings: Settings,
        parent: Parent,
        loop: asyncio.AbstractEventLoop,
        sockets: Sequence[socket.socket] = (),
    ) -> None:
        """Make it in the loop's thread, before the app starts. `sockets` may have other users."""
        self.settings = settings
        self.sockets = [*sockets]
        self.runtime = runtime = Runtime(settings, loop)
        self.parent, self.link, self.role = parent, parent.link, parent.role
        self.ending = False  # the stop is to end the process
        self.was_awaited = False  # by clients in its sockets' queues, at a stop during start-up
        self.inherited = parent.inherited
        self.answers = Answers(runtime, settings, self.link, alone=self.role != "worker")
        self._thread = threading.current_thread()
        self._ticked = time.monotonic()
        self._ticker = loop.call_soon(self._tick, 0)
        self._in_flight: list[str] = []
        self._awaited: dict[str, asyncio.Future[None]] = {}
        self._heard: dict[str, object] = {}
        self._started = threading.Event()
        self._stop_told = threading.Event()
        self._report: Future[Report] = Future()
        self._done = threading.Event()
        runtime.group_serves_on = self.role != "sole"
        runtime.listeners[runtime.listeners.index(log_event)] = self._on_event
        if sockets:
            self.link.send("shares", [os.fstat(each.fileno()).st_ino for each in sockets])
        if parent.stop:
            self._obey_stop(Stop(*parent.stop))
        self._obeying = in_thread(self._obey)
        in_thread(self._follow_stop)

    def announce(self, url: str) -> None:
        """The app has started."""
        self.link.send("url", url)
        self.runtime.ready()  # first, so that a stop which follows the log's line has its notice
        self._started.set()
        # A group's parent says it for all.
        if self.role != "worker" and self.runtime.phase is Phase.RUNNING:
            status = f"Serving on {url}" if url else "Running"
            logger.info("%s in process %d", status, os.getpid())

    def seals(self) -> bool:
        """Whether listening sockets that it shares are closing for good, and not for it alone."""
        return self.role != "sole" and not (self.inherited or self.runtime.group_serves_on)

    async def hear(self, topic: str, deadline: float = float("inf")) -> object:
        """The parent's next message on `topic`, or one that came before."""
        self._awaited[topic] = heard = self.runtime.loop.create_future()
        if topic not in self._heard:
            await first_of(time.monotonic, min(deadline, time.monotonic() + 1e6), heard)
        return self._heard.pop(topic, None)

    async def last_request(self) -> float | None:
        """When one last came to any guest, since they may share a port."""
        latest = None
        if self.role != "sole":
            self.link.send("group's last request")
            latest = await self.hear("group's last request", time.monotonic() + 1)
        times = (latest, self.runtime.last_request)
        return max((each for each in times if isinstance(each, float)), default=None)

    def on_signal(self, signum: int, from_outside: bool) -> None:
        """The platform may signal every process. With other guests, the parent decides."""
        if from_outside and (self.parent.threads or not self.runtime.stop):
            in_thread(self.link.send, "signal", [signum, time.monotonic()])
        if self.role == "sole":
            self.stop(Stop(signal.Signals(signum).name, time.monotonic(), signum))

    def stop(self, stop: Stop) -> None:
        """From any thread: drain, and then end the process."""
        self.end_with_the_stop()
        if stop.whole:
            self.runtime.group_serves_on = False
        if not self._started.is_set() and self.seals() and any(map(has_queue, self.sockets)):
            self.was_awaited = True
            in_thread(self._stop_once_started, stop)
        else:
            self._stop_now(stop)

    def _stop_once_started(self, stop: Stop) -> None:
        """Clients are waiting, and it may be the last worker that could answer them."""
        self._started.wait(stop.at + self.settings.budget.started_by - time.monotonic())
        self._stop_now(stop)

    def _stop_now(self, stop: Stop) -> None:
        if self.runtime.request_stop(stop.reason, stop.signum, at=stop.at) or stop.signum:
            handlers.stop(stop.signum)

    def give_up(self, frame: FrameType | None) -> None:
        """After `stop`, in a signal's handler: have the parent report, and end the process now."""
        self._stuck_at = describe(frames_above(frame))  # a later look may find only this handler
        self._stop_told.wait(1)
        in_thread(self.link.send, "give up")

    def end_with_the_stop(self) -> None:
        self.ending = self.parent.may_exit = True
        if not self.owns_process:
            stop_waiting_for_readers()
        if not self._done.is_set():
            finish_at_exit(self)

    async def drain(self, census: Census, intake: Intake | None = None) -> Report:
        """Wait for a stop, drain, and tell the parent."""
        runtime, self._census = self.runtime, census
        try:
            report = await Drain(runtime, census, intake).run()
        except Exception as error:
            report = self.broken(error)
        self.conclude(report)
        assert runtime.stop
        if self.role == "joined" and not runtime.group_serves_on:
            await self.hear("release")
        if not self.ending:
            self.done()
        elif not self.owns_process:
            in_thread(finish_at_rest, runtime.stop.signum)
        return report

    def broken(self, error: BaseException) -> Report:
        logger.error("The drain was interrupted", exc_info=error)
        self.runtime.request_stop("the drain was interrupted")
        failure = WorkReport("the drain", Outcome.FAILED, 0.0, error=type(error).__name__)
        return summarise(self.runtime, failure)

    def conclude(self, report: Report) -> None:
        if not self._report.done():
            self._ticker.cancel()
            handlers.release(self)
            self._stop_told.wait()
            self._report.set_result(report)
            self.link.send("account", report.as_dict())
            _log_losses(report)

    def wait_for_report(self) -> Report:
        return self._report.result()

    def is_at_rest(self) -> bool:
        return self._census.is_at_rest()

    def time_for_doubt(self) -> float:
        assert self.runtime.stop
        left = self.runtime.stop.at + self.runtime.budget.cancel_by(Phase.HOOKS) - time.monotonic()
        return max(0.0, min(self.settings.unsure_wait, left))

    def doubt(self, name: str, hint: str) -> None:
        """Add to a report that has been sent."""
        report = summarise(self.runtime, WorkReport(name, Outcome.UNSURE, 0.0, hint=hint))
        if not self._done.is_set():
            self.link.send("account", report.as_dict())

    def done(self) -> None:
        """A parent that is a process takes the end of ours as the end of the stop."""
        self._done.set()
        self.link.send("done")
        if self.parent.threads or not self.ending:
            self.link.hang_up()
            for thread in filter(None, (self.parent.threads, self._obeying)):
                thread.join()
            self.link.socket.close()

    def _obey(self) -> None:
        for topic, value in self.link:
            if topic == "stop":
                self._obey_stop(Stop(*value))
            elif topic == "hurry":
                self.runtime.hurry()
            elif topic == "ask" and value[0] == "last words":
                in_thread(self._say_last_words)
            elif topic in ("ask", "cordon", "checks"):
                self.answers.receive(topic, value)
            else:
                self._heard[topic] = value
                if waiter := self._awaited.pop(topic, None):
                    wake_threadsafe(waiter)
        if not (self._done.is_set() or self.parent.threads):
            exit_now(ExitCode.CUT)  # the parent has been killed

    def _obey_stop(self, stop: Stop) -> None:
        if stop.signum or not self.parent.threads:
            self.stop(stop)
            return
        if stop.error:  # no other process will give the exit code
            self.runtime.startup_error = StartupError(stop.error)
        self.runtime.request_stop(stop.reason)  # only a signal ends somebody else's program

    def _follow_stop(self) -> None:
        """Tell the parent of the stop, and from then on what a kill would lose."""
        runtime = self.runtime
        runtime.tokens[Phase.NOTICE].wait_sync()
        stop = runtime.stop
        assert stop
        try:
            error = None if runtime.startup_error is None else _summary(runtime.startup_error)
            whole = not runtime.group_serves_on
            self.link.send("stop", Stop(redact(stop.reason), stop.at, stop.signum, whole, error))
        finally:
            self._stop_told.set()
        pause = _AHEAD / 4  # an idle stop is over by then
        while not self._done.wait(pause):
            if pause == _AHEAD and self._has_lost_its_loop():
                self._leave_unheard()
            with suppress(RuntimeError):  # the loop has changed something under the look
                self.link.send("account", self._account().as_dict())
            pause = _AHEAD

    def _has_lost_its_loop(self) -> bool:
        """People stop a server in a thread by stopping its loop."""
        running = self.owns_process or self.runtime.loop.is_running()
        return not (running or self.runtime.began or self._report.done())

    def _leave_unheard(self) -> None:
        """Its program gave it up before this stop, which therefore costs it nothing."""
        report = summarise(self.runtime)
        phases = tuple(replace(each, work=(), timed_out=False) for each in report.phases)
        self.conclude(replace(report, verdict=Verdict.CLEAN, exit_code=0, phases=phases))
        in_thread(finish_at_rest, None)

    def _account(self, *, last: bool = False) -> Report:
        runtime, now, stuck = self.runtime, time.monotonic(), []
        assert runtime.stop
        over = self._report.done()
        if over or last or now - self._ticked > 3 * _TICK:
            name = "interpreter exit" if over else "event loop"
            thread = threading.main_thread() if over else self._thread
            stack = self._stuck_at or describe(thread_frames(thread))
            stuck = [WorkReport(name, Outcome.ABANDONED, round(now - runtime.stop.at, 3), stack)]
        return replace(summarise(runtime, *stuck), verdict=Verdict.LOST, finished=False)

    def _say_last_words(self) -> None:
        """It is about to be killed."""
        self._done.set()
        self.link.send("account", (account := self._account(last=True)).as_dict())
        if not self._report.done():
            in_thread(_log_losses, account).join(_TICK / 2)  # a stuck thread may hold a log's lock
        in_thread(flush_streams, _TICK / 2).join(_TICK / 2)
        self.link.send("last words")

    def _tick(self, count: int) -> None:
        runtime = self.runtime
        self._ticked = time.monotonic()
        self._ticker = runtime.loop.call_later(_TICK, self._tick, count + 1)
        handlers.reclaim(runtime.loop)
        if count % _IN_FLIGHT == 0 and runtime.phase is Phase.RUNNING and not self.parent.threads:
            self._tell_in_flight()

    def _tell_in_flight(self) -> None:
        active = chain(self.runtime.requests.active.copy(), self.runtime.tasks.active.copy())
        names = [redact(each.name) for each in islice(active, _MOST_NAMED)]
        if names != self._in_flight:
            self._in_flight = names
            self.link.send("in flight", names)

    def say_exiting(self) -> None:
        """Its program is exiting with no stop, and leaves it serving in a daemon thread."""
        if self.runtime.requests.active:
            time.sleep(_TICK)  # the program may have just had its answer from one of them
        self._tell_in_flight()
        self.link.send("exiting")

    def _on_event(self, event: Event) -> None:
        runtime = self.runtime
        enable_loggers()
        if isinstance(event, WorkEnded) or self.role != "worker":  # or its parent logs it
            log_event(event)
        if not isinstance(event, PhaseBegan):
            return
        handlers.reclaim(runtime.loop)
        if event.phase is Phase.NOTICE:
            if self.role == "joined" and not runtime.group_serves_on:
                self.end_with_the_stop()
            if self.ending and not self.owns_process:
                self._census.include_older_threads()
        elif event.phase is Phase.REQUESTS:
            # A request that is still running by then may be waiting for the app's handler.
            left = runtime.deadline(Phase.REQUESTS) - runtime.clock()
            runtime.loop.call_later(max(left - 1, 0.9 * left), handlers.release, self)
        elif event.phase is Phase.TASKS:
            handlers.release(self)
        elif event.phase is Phase.STOPPED and self.answers.metrics and self.role != "sole":
            self.answers.answer("metrics")  # what it has counted since the last scrape
        self.link.send("phase", event.phase)


def _log_losses(report: Report) -> None:
    """Through the app's own logging and before its exit handlers, so that a tracker gets them."""
    lost = [work for phase in report.phases for work in phase.work if work.outcome in _UNLOGGED]
    for work in lost[:_MOST_NAMED]:
        level = logging.WARNING if work.outcome is Outcome.UNSURE else logging.ERROR
        place = f", at {work.stack[-1]}" if work.stack else ""
        logger.log(level, "At the stop, %s was %s%s", work.name, work.outcome, place)


def _summary(error: BaseException) -> str:
    if isinstance(error, LifespanError) and "\n" in str(error):
        error = error.raised or StartupError(str(error).splitlines()[-1])
    if isinstance(error, SettingsError):
        text = str(error)
    elif isinstance(error, StartupError):
        text = f"{error}: {error.__cause__!r}" if error.__cause__ else str(error)
    else:
        text = "".join(traceback.format_exception_only(error))
    return " ".join(redact(text).split())[:500] or type(error).__name__

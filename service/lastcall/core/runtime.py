"""The state of one run, from its start to its report. Every other package holds this object."""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

from lastcall.core.backlogs import Backlogs
from lastcall.core.budget import Budget
from lastcall.core.calls import Call, Spawned
from lastcall.core.context import Origin, current_origin
from lastcall.core.errors import SettingsError, StartupError
from lastcall.core.events import Cordoned, Event, PhaseBegan, exc_info, log_event, logger
from lastcall.core.hooks import Hooks
from lastcall.core.internals import running_loop
from lastcall.core.phases import DRAIN, Phase
from lastcall.core.platforms import is_ctrl_c
from lastcall.core.report import Outcome
from lastcall.core.samples import Sampler
from lastcall.core.settings import DrainSettings
from lastcall.core.token import StopToken, set_token, wake_threadsafe
from lastcall.core.work import Clock, Ledger

T = TypeVar("T")


@dataclass(frozen=True)
class Stop:
    reason: str
    at: float
    notice: float
    signum: int | None


class Runtime:
    def __init__(
        self,
        settings: DrainSettings,
        loop: asyncio.AbstractEventLoop,
        clock: Clock = time.monotonic,
    ) -> None:
        self.budget = settings.budget
        self.exits_by_signal = settings.exit_code == "signal"
        self.loop = loop
        self.clock = clock
        self.tracked = Origin(self, tracked=True)
        self.untracked = Origin(self, tracked=False)

        self.phase = Phase.STARTING
        self.began: dict[Phase, float] = {}
        self.stop: Stop | None = None
        self.tokens = {phase: StopToken(self._remaining) for phase in DRAIN}
        self.hurried: asyncio.Future[None] = loop.create_future()
        self.startup_error: BaseException | None = None
        self.group_serves_on = False  # this is a worker, and its group has not been stopped
        self.served_in_notice = 0
        self.last_request: float | None = None  # when it came; a probe is not one
        self.cordoned = False
        self.has_background = True  # until the drain has looked, and found no such work

        self.requests = Ledger(Phase.REQUESTS, clock, self.emit)
        self.tasks = Ledger(Phase.TASKS, clock, self.emit)
        self.hooks = Hooks(Ledger(Phase.HOOKS, clock, self.emit), clock)
        self.ledgers = {each.phase: each for each in (self.requests, self.tasks, self.hooks.ledger)}
        self.backlogs = Backlogs()

        self.listeners: list[Callable[[Event], None]] = [log_event]
        self.samplers: list[Sampler] = [self.backlogs.samples]
        self._on_stop: list[Call] = []
        self._parts: dict[object, Any] = {}
        self._lock = threading.RLock()

    def part(self, make: Callable[["Runtime"], T]) -> T:
        """The one `make(runtime)` of this run: how a layer above keeps state that ends with it."""
        if make not in self._parts:
            self._parts.setdefault(make, make(self))
        return cast(T, self._parts[make])

    def emit(self, event: Event) -> None:
        for listener in self.listeners:
            try:
                listener(event)
            except Exception:
                logger.exception("A listener of the drain failed")

    def spawn(self, call: Call, *, critical: bool = False) -> Spawned[Any]:
        """From any thread: start `call` as work that the `tasks` phase waits for."""
        future: Spawned[Any] = Spawned(call, self.loop)

        def ended(outcome: Outcome, error: BaseException | None) -> None:
            if critical and outcome is Outcome.FAILED:
                self.request_stop(f"{call.name} failed")
            self.tasks.settle(call, outcome, error)

        def start() -> None:
            call.start(self.loop, ended).add_done_callback(future._follow)

        self.tasks.admit(call)
        if running_loop() is self.loop:
            start()
        else:
            self.loop.call_soon_threadsafe(start)
        return future

    def on_stop(self, call: Call) -> None:
        """From any thread: spawn `call` when a stop is requested, or now if one has been."""
        with self._lock:
            if Phase.NOTICE not in self.began:
                self._on_stop.append(call)
                return
        self.spawn(call)

    def ready(self) -> None:
        with self._lock:
            if self.stop or self.phase is not Phase.STARTING:
                return
            self.phase = Phase.RUNNING
        self.emit(PhaseBegan(Phase.RUNNING, None))

    def cordon(self, on: bool) -> None:
        """From any thread: leave the rotation, or come back. Listeners hear of it on the loop."""
        with self._lock:
            if on == self.cordoned or self.stop:
                return
            self.cordoned = on
            self.loop.call_soon_threadsafe(lambda: self.emit(Cordoned(self.cordoned)))

    def request_stop(
        self,
        reason: str,
        signum: int | None = None,
        *,
        notice: bool = True,
        at: float | None = None,
        whole_group: bool = False,
    ) -> bool:
        """From any thread. The first call starts the budget, now or `at`, and returns True.

        With `whole_group`, a worker that is serving stops the other workers too.
        """
        with self._lock:
            if self.stop:
                return False
            serving = self.phase is Phase.RUNNING
            if whole_group and serving:
                self.group_serves_on = False
            # No balancer routes to a process that was never ready, or to a terminal.
            notice = notice and serving and not is_ctrl_c(signum)
            seconds = self.budget.notice if notice and not self.group_serves_on else 0.0
            self.stop = Stop(reason, self.clock() if at is None else at, seconds, signum)
            for ledger in self.ledgers.values():
                ledger.recording = True
        set_token(self.tokens[Phase.NOTICE], reason)
        return True

    def fail_startup(self, error: BaseException) -> None:
        """Start-up ended with `error`, which is no failure if a stop cancelled it."""
        if self.stop and isinstance(error, asyncio.CancelledError):
            return
        if isinstance(error, SettingsError):
            logger.error("Start-up failed: %s", error)
        elif isinstance(error, StartupError):
            logger.error("Start-up failed: %s", error, exc_info=exc_info(error.__cause__))
        else:
            logger.error("Start-up failed", exc_info=exc_info(error))
        self.startup_error = error
        self.request_stop("start-up failed")

    def hurry(self) -> None:
        """From any thread: cut what is running and go on to the hooks."""
        wake_threadsafe(self.hurried)

    def begin(self, phase: Phase) -> None:
        """Only the drain calls this."""
        assert self.stop
        with self._lock:
            self.began[phase] = self.stop.at if phase is Phase.NOTICE else self.clock()
        while self._on_stop:
            self.spawn(self._on_stop.pop(0))
        if phase is Phase.REQUESTS:
            self.served_in_notice = self.requests.completed
        self.phase = phase
        if phase in self.tokens:
            set_token(self.tokens[phase], self.stop.reason)
        self.emit(PhaseBegan(phase, self.stop.reason))

    def fitted_budget(self, *, background: bool = True) -> Budget:
        """The budget, keeping time only for what is there now."""
        background = background and self.has_background
        return replace(self.budget, has_hooks=self.hooks.any_but_last, has_background=background)

    def deadline(self, phase: Phase, *, background: bool = True) -> float:
        """When, by the clock, a phase's work is cancelled: at the latest, if it has not begun."""
        assert self.stop
        began = self.began.get(phase, math.inf) - self.stop.at
        return self.stop.at + self.fitted_budget(background=background).deadline(phase, began)

    def requests_overdue(self) -> bool:
        """Whether a stop has left no time for requests, though a busy loop may not have noticed."""
        return self.clock() >= self.deadline(Phase.REQUESTS)

    def _remaining(self) -> float | None:
        if not self.stop:
            return None
        if self.phase in (Phase.HOOKS, Phase.STOPPED) or self.hurried.done():
            return 0.0
        phase = self.phase if self.phase in DRAIN else Phase.NOTICE
        began = self.began.get(phase, self.stop.at) - self.stop.at
        budget = replace(self.fitted_budget(), notice=self.stop.notice)
        latest = budget.latest_tasks_deadline(phase, began)
        return max(0.0, self.stop.at + latest - self.clock())


def find_runtime() -> Runtime | None:
    """The runtime that the calling code runs under."""
    origin = current_origin()
    return cast(Runtime, origin.runtime) if origin else None

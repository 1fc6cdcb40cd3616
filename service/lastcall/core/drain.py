"""The one path by which a runtime stops, whoever asks: notice, requests, tasks, hooks."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol

from lastcall.core.backlogs import Stage
from lastcall.core.budget import LIFESPAN_EXIT, UNWIND
from lastcall.core.events import exc_info, logger
from lastcall.core.notice import wait_out_notice
from lastcall.core.phases import Phase
from lastcall.core.report import Outcome, Report, WorkReport
from lastcall.core.runtime import Runtime
from lastcall.core.summary import summarise
from lastcall.core.waiting import done_by, first_of, hidden_task
from lastcall.core.work import Ledger

_REPLAN = 0.25  # a deadline moves when a hook is added, or when much work is found


class Intake:
    """What brings requests in. A server overrides this; alone, it stands for having none."""

    async def serve_notice(self, runtime: Runtime) -> None:
        """Return when the notice is over."""
        assert runtime.stop

        if runtime.stop.notice:
            at, budget = runtime.stop.at, runtime.budget
            last = partial(self.last_request, runtime)
            await wait_out_notice(runtime.clock, at, budget, last, runtime.hurried)

    async def last_request(self, runtime: Runtime) -> float | None:
        return runtime.last_request

    async def finish(self) -> None:
        """Stop accepting, and return when the last connection has closed."""

    def hang_up(self) -> None:
        """Time is up, and the requests still running are about to be cancelled."""

    def abort(self) -> None:
        """Drop whatever is still open."""


class Census(Protocol):
    """Finds the work that nobody entered in a ledger, and keeps what is busy in that of `tasks`."""

    @property
    def time_to_cut(self) -> float: ...

    def any_busy(self) -> bool: ...

    async def wait(self) -> None: ...

    async def cut(self, end: float) -> None: ...

    async def wait_again(self, deadline: float) -> None: ...

    async def sweep(self, deadline: float, end: float) -> None: ...


class Drain:
    def __init__(self, runtime: Runtime, census: Census, intake: Intake | None = None) -> None:
        self._runtime = runtime
        self._census = census
        self._intake = intake or Intake()

    async def run(self) -> Report:
        """Wait for a stop, then drain."""
        runtime = self._runtime
        await runtime.tokens[Phase.NOTICE].wait()
        stop = runtime.stop
        assert stop

        runtime.backlogs.advance(Stage.STOPPING)
        runtime.begin(Phase.NOTICE)
        await self._intake.serve_notice(runtime)

        runtime.begin(Phase.REQUESTS)
        await self._wait_or_cut(runtime.requests, self._finish_requests(), self._cut_requests)
        runtime.requests.close()
        self._intake.abort()

        runtime.begin(Phase.TASKS)
        await self._wait_or_cut(runtime.tasks, self._finish_tasks(), self._cut_tasks)
        runtime.backlogs.advance(Stage.ENDED)

        runtime.begin(Phase.HOOKS)
        deadline = runtime.deadline(Phase.HOOKS)
        end = min(deadline + UNWIND, stop.at + runtime.budget.ends_by(Phase.HOOKS))
        # A poller may wake during the hooks, and the lifespan's exit would cancel it in mid-work.
        wait_again = partial(self._census.wait_again, deadline - LIFESPAN_EXIT)
        await runtime.hooks.run(deadline, end, wait_again)
        with _guarded(runtime.tasks):
            await self._census.sweep(deadline, end)

        runtime.begin(Phase.STOPPED)
        return summarise(runtime)

    async def _wait_or_cut(
        self,
        ledger: Ledger,
        finishing: Coroutine[Any, Any, None],
        cut: Callable[[float], Coroutine[Any, Any, None]],
    ) -> None:
        runtime, clock, stop = self._runtime, self._runtime.clock, self._runtime.stop
        assert stop
        finished = hidden_task(runtime.loop, self._finish(ledger, finishing))
        while not (finished.done() or runtime.hurried.done()) and self._has_time(ledger.phase):
            pause = min(self._deadline(ledger.phase), clock() + _REPLAN)
            await first_of(clock, pause, finished, runtime.hurried)
        if not await done_by(clock, clock(), finished):
            end = stop.at + runtime.fitted_budget().unwound_by(ledger.phase, clock() - stop.at)
            with _guarded(ledger):
                await cut(end)
            await done_by(clock, end, finished)
            # An abandoned request has its 503 to write.
            with _guarded(ledger):
                if answers := [*filter(None, map(ledger.abandon, ledger.active.copy()))]:
                    await done_by(clock, end, asyncio.gather(*answers, return_exceptions=True))
        finished.cancel()

    def _deadline(self, phase: Phase) -> float:
        return self._runtime.deadline(phase) - self._census.time_to_cut

    def _has_time(self, phase: Phase) -> bool:
        """Requests get the time that was kept for background work, if there is none."""
        runtime = self._runtime
        now = runtime.clock()
        would_gain = self._deadline(phase) <= now < runtime.deadline(phase, background=False)
        if phase is Phase.REQUESTS and would_gain and runtime.has_background:
            told = runtime.tasks.active or any(each.pending for each in runtime.backlogs)
            runtime.has_background = bool(told) or self._census.any_busy()
        return now < self._deadline(phase)

    async def _finish(self, ledger: Ledger, finishing: Coroutine[Any, Any, None]) -> None:
        with _guarded(ledger):
            await finishing
        await ledger.emptied()

    async def _finish_requests(self) -> None:
        await self._intake.finish()
        await self._runtime.requests.emptied()

    async def _cut_requests(self, end: float) -> None:
        requests = self._runtime.requests
        requests.close()
        self._intake.hang_up()
        for work in requests.active.copy():
            requests.cut(work)

    async def _finish_tasks(self) -> None:
        """Spawned work may feed a backlog, whose work may spawn or feed another in its turn.

        So nothing is closed until all of them are empty at the same moment.
        """
        tasks, backlogs = self._runtime.tasks, self._runtime.backlogs
        await self._census.wait()
        backlogs.advance(Stage.WINDING_DOWN)
        while not tasks.close(only_if_empty=True):
            await self._census.wait()
        backlogs.advance(Stage.CLOSED)
        await tasks.emptied()

    async def _cut_tasks(self, end: float) -> None:
        tasks = self._runtime.tasks
        tasks.close()
        self._runtime.backlogs.advance(Stage.CUT)
        await self._census.cut(end)


@contextmanager
def _guarded(ledger: Ledger) -> Iterator[None]:
    """A fault in the drain itself must cost neither the work in flight nor the later phases."""
    try:
        yield
    except Exception as error:
        logger.error("The %s phase failed", ledger.phase, exc_info=exc_info(error))
        failure = WorkReport("the drain", Outcome.FAILED, 0.0, error=type(error).__name__)
        ledger.reports.append(failure)

"""One call of `Jobs.work`: a loop that renews, records, sweeps and claims, on one connection.

Its statements never overlap, so what it believes it holds is exact whenever it tells the database.
"""

import asyncio
import logging
import math
import os
import secrets
import socket
import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import asyncpg

from lastcall.core.runtime import find_runtime
from lastcall.core.token import StopToken
from lastcall.jobs import statements
from lastcall.jobs.control import ControlConnection
from lastcall.jobs.drivers import NOT_MIGRATED
from lastcall.jobs.handler import Handler
from lastcall.jobs.metrics import Metrics
from lastcall.jobs.run import Result, Run
from lastcall.jobs.schedule import Schedule
from lastcall.jobs.transaction import Pool
from lastcall.jobs.values import array
from lastcall.postgres import MigrationError

log = logging.getLogger("lastcall.jobs")

_MOST_CLAIMED = 100  # so that a claim's answer fits in a socket's buffer
_SWEEP_EVERY = 0.5
_AFTER_EVICTION = 0.05
_COUNT_EVERY = 5.0
_SHORTEST_POLL = 0.01
_RETRY_AFTER = 0.2
_FULL_FOR = 0.05  # before a worker asks for urgent jobs, so that quick ones pay nothing for that
_ROLLBACK_TIME = 0.1  # how long cut batches keep their jobs; the drain may allow little more
_EXIT_TIMEOUT = 3.0  # how long a worker that has finished waits for the database
_IDLE_EXIT_TIMEOUT = 1.5  # and how long if it has nothing to record
_FORBIDDEN = (
    "A stale transaction of job %d (%s) keeps its locks, because this role may not end it. "
    "Give every worker the same role, or grant pg_signal_backend"
)


@dataclass(frozen=True)
class Setup:
    """What the workers of one `Jobs` share."""

    db: Pool
    lease: float
    concurrency: int
    poll: float
    max_crashes: int
    handlers: dict[str, Handler] = field(default_factory=dict)
    schedules: dict[str, Schedule] = field(default_factory=dict)
    metrics: Metrics = field(default_factory=Metrics)


class Worker:
    def __init__(self, setup: Setup, stop: StopToken | None, *, until_idle: bool = False) -> None:
        self.db = setup.db
        self.metrics = setup.metrics
        self.id = secrets.randbits(63)
        self.table = ""
        self.borrowed = 0
        self.loop = asyncio.get_running_loop()
        self._name = ascii(f"{socket.gethostname()}:{os.getpid()}")[1:-1]
        self._setup = setup
        self._handlers = setup.handlers
        self._stop = stop
        self._runtime = find_runtime()
        self.control = ControlConnection(self.db, min(max(setup.lease / 2, 2.0), 10.0), self.notify)
        self._runs: set[Run] = set()
        self._results: dict[Run, Result] = {}  # those that are yet to be recorded
        self._changed = asyncio.Event()
        self._paused: list[str] = []
        self._urgent: list[int] = []  # the priorities of jobs that wait for a place, highest first
        self._forbidden: set[int] = set()  # jobs whose stale transactions it may not end
        self._until_idle = until_idle
        self._idle = self._cut = self._down = False
        self._sweep_at = self._catch_up_at = self._claimed_at = 0.0
        self._renew_at = self._claim_at = self._settle_at = self._count_at = 0.0
        self._poll = _SHORTEST_POLL
        for schedule in setup.schedules.values():
            schedule.tick, schedule.check_at = None, 0.0  # An earlier worker's may be out of date.

    @property
    def stopping(self) -> bool:
        return self._cut or bool(self._stop and self._stop.requested) or self.db.is_closing()

    def notify(self, kind: str) -> None:
        """A job of `kind` may be ready; or one of any kind, if that is empty."""
        if not kind or kind in self._handlers:
            self._claim_at, self._poll = 0.0, _SHORTEST_POLL
            self._changed.set()

    def record(self, result: Result) -> None:
        # If a batch is cut while its checkpoint waits, the next sweep or the exit releases the job.
        self._results.setdefault(result.run, result)
        self._changed.set()

    def wants_back(self, run: Run) -> bool:
        """Asked between a job's batches: whether it is to give up its place."""
        if self._urgent and self._urgent[0] > run.priority:
            del self._urgent[0]
            return True
        return run.kind in self._paused

    async def work(self) -> None:
        watcher = self._stop and self.loop.create_task(self._stop.wait())
        if watcher:
            watcher.add_done_callback(self._stopped)
        try:
            await self._serve(math.inf)
        except asyncio.CancelledError:
            self._cut = True
            self._interrupt()
            await self._serve(time.monotonic() + _ROLLBACK_TIME)
            await self._leave()
            raise
        else:
            await self._leave()
        finally:
            self.control.close()
            self.metrics.depths = []
            for unrecorded in self._results.values():
                unrecorded.log_failure()
            if watcher:
                watcher.cancel()
            self._interrupt()

    def _interrupt(self) -> None:
        for run in self._runs:
            run.interrupt()

    def _stopped(self, watcher: object) -> None:
        if not (self._runs or self._results):
            self.control.shorten_timeout(_IDLE_EXIT_TIMEOUT)
        self._changed.set()

    def _has_drained(self) -> bool:
        """A stop has come, and any batch that has not ended waits only to be recorded."""
        return self.stopping and self._runs <= self._results.keys()

    async def _serve(self, deadline: float) -> None:
        while time.monotonic() < deadline and not self._has_drained():
            try:
                await self._step()
            except Exception as error:
                self._report(error)
                if self._until_idle and not self._cut:
                    raise
                await asyncio.sleep(_RETRY_AFTER)
            else:
                if self._until_idle and self._idle:
                    return
                await self._sleep(deadline)

    async def _step(self) -> None:
        if (now := time.monotonic()) >= self._renew_at:
            rows = await self.control.fetch(
                statements.RENEW, self.id, self._name, self._setup.lease, list(self._handlers)
            )
            self.table = rows[0][0]
            self._renew_at = now + self._setup.lease / 4
        if now >= self._sweep_at:
            await self._sweep()
        self._idle = self._until_idle and not (self._runs or self._results)
        if not self.stopping:
            for schedule in [*self._setup.schedules.values()]:
                if now >= schedule.check_at:
                    await schedule.check(self.control, self._setup.lease)
            if now >= self._catch_up_at or self._idle:
                await self._catch_up()
        claiming = (now >= self._claim_at or self._idle) and self._has_room()
        if claiming or (self._results and now >= self._settle_at):
            await self._exchange(claiming=claiming)
        if now >= self._next_claim() and not self._has_room():
            await self._find_urgent()
        if now >= self._count_at and not self.stopping:
            self._count_at = now + _COUNT_EVERY
            self.metrics.depths = await self.control.fetch(statements.DEPTH, list(self._handlers))
        if self._down:
            self._down = False
            log.info("The job worker has reached the database again")

    async def _sweep(self) -> None:
        """Take over from dead workers, and learn what is lost. Jobs not named here are released."""
        runs = [run for run in self._runs if not run.over] + [*self._results]
        held = {(run.id, run.epoch): run for run in runs}
        # Set first, so that a sweep that keeps failing holds up nothing else.
        self._sweep_at = time.monotonic() + min(_SWEEP_EVERY, self._setup.lease / 4)
        named = array(job for job, _ in held), array(epoch for _, epoch in held)
        args = self.id, list(self._handlers), *named, self._setup.max_crashes
        rows = await self.control.fetch(statements.SWEEP, *args)
        for event, job, epoch, kind in rows:
            if event == "lost" and not (run := held[job, epoch]).over:
                run.lose()
                run.interrupt()
            elif event == "queued":
                log.warning("Took job %d (%s) from a worker whose lease had expired", job, kind)
                self.metrics.takeovers[kind] += 1
                self.notify(kind)
            elif event == "failed":
                log.error("Job %d (%s) failed: its workers keep dying or freezing", job, kind)
            elif event == "evicted":
                log.warning("Ended a transaction of job %d (%s) that could not commit", job, kind)
                # It may have locked its job, which this sweep then had to skip.
                self._sweep_at = time.monotonic() + _AFTER_EVICTION
            elif event == "forbidden" and job not in self._forbidden:
                log.error(_FORBIDDEN, job, kind)
        self._forbidden = {job for event, job, *_ in rows if event == "forbidden"}

    def _report(self, error: Exception) -> None:
        if not self.table and isinstance(error, asyncpg.UndefinedFunctionError):
            raise MigrationError(NOT_MIGRATED) from None
        if not self._down:
            log.warning("The job worker cannot use the database, and keeps trying: %r", error)
        self._down = True
        self.metrics.depths = []
        self._renew_at = self._claim_at = 0.0  # It may have missed a notification.

    def _has_room(self) -> bool:
        return len(self._runs) < self._setup.concurrency and self._may_claim()

    def _may_claim(self) -> bool:
        return not (self.stopping or (self._runtime and self._runtime.cordoned))

    def _next_claim(self) -> float:
        if not self._may_claim():  # the next sweep notices an uncordon
            return math.inf
        return max(self._claim_at, 0 if self._has_room() else self._claimed_at + _FULL_FOR)

    async def _sleep(self, deadline: float) -> None:
        if self._has_drained():
            return
        checks = [self._catch_up_at, *(each.check_at for each in self._setup.schedules.values())]
        due = min(
            deadline,
            self._renew_at,
            self._sweep_at,
            self._settle_at if self._results else math.inf,
            self._next_claim(),
            math.inf if self.stopping else min(checks),
        )
        if (seconds := due - time.monotonic()) > 0:
            self._changed.clear()
            timer = self.loop.call_later(max(seconds, 0.001), self._changed.set)
            try:
                await self._changed.wait()
            finally:
                timer.cancel()

    def _prepare_claim(self) -> tuple[int, list[object]]:
        """How many jobs a claim that is about to be made asks for, and its arguments."""
        room = self._setup.concurrency - len(self._runs)
        wanted = min(room or len(self._runs), _MOST_CLAIMED)
        suspect = not any(run.crashes >= 2 for run in self._runs)
        self._claimed_at = time.monotonic()
        # Notifications are debounced, so each is followed by polls at growing intervals.
        self._claim_at = self._claimed_at + min(self._poll, self._setup.poll)
        self._poll = min(self._poll * 2, self._setup.poll)
        return wanted, [*statements.kinds(self._handlers), wanted, suspect]

    async def _find_urgent(self) -> None:
        """With no room, a claim only looks for jobs that outrank a running one."""
        lowest = min(run.priority for run in self._runs)
        _, claim = self._prepare_claim()
        rows = await self.control.fetch(statements.URGENT, *claim, lowest)
        self._urgent = [row[0] for row in rows] if not self._has_room() else []

    async def _catch_up(self) -> None:
        self._catch_up_at = time.monotonic() + _SWEEP_EVERY
        [(more, self._paused)] = await self.control.fetch(
            statements.CATCH_UP, *statements.kinds(self._handlers)
        )
        if more:
            self._catch_up_at = self._claim_at = 0.0
            self._idle = False

    def _take(self, rows: list[Any], wanted: int) -> None:
        if rows:
            self._idle = False
            soon = 0.0 if len(rows) == wanted else time.monotonic() + _SHORTEST_POLL
            self._claim_at, self._poll = min(self._claim_at, soon), 2 * _SHORTEST_POLL
            runs = [Run(self, self._handlers[row[3]], *row) for row in rows]
            self._runs.update(runs)
            # While the server works on the next statement, and before this task can wake again.
            self.loop.call_soon(self._start, runs)

    def _start(self, runs: list[Run]) -> None:
        for run in runs:
            run.task = self.loop.create_task(run.run(), name=str(run))
            run.task.add_done_callback(partial(self._ended, run))
            self.metrics.running[run.kind] += 1

    def _ended(self, run: Run, task: asyncio.Task[None]) -> None:
        self._runs.remove(run)
        self.metrics.running[run.kind] -= 1
        if not run.over:  # An error counts, or the job would be run again for ever.
            error = None if task.cancelled() else task.exception()
            run.end(Result(run, "release") if error is None else run.failure(error))
        self.notify("")  # Another job may have been waiting for this one, or for its place.

    async def _exchange(self, *, claiming: bool) -> None:
        """Record the results and claim jobs, in one statement and so in one commit."""
        for run, result in [*self._results.items()]:
            if result.maybe_outage is not None and self.control.unhealthy_at >= run.began:
                await self._note_outage(run)
                self._results[run] = run.postpone(result.maybe_outage)  # if it still has the job
        given = [*self._results.values()]
        sql, args = statements.CLAIM, []
        if given:
            sql = statements.SETTLE_AND_CLAIM if claiming else statements.SETTLE
            args = [*statements.columns(given, self.control.unicode), self._setup.max_crashes]
        wanted = 0
        if claiming:
            wanted, claim = self._prepare_claim()
            args += claim
            self._urgent = []
        rows = await self.control.fetch(sql, self.id, *args)
        self._take([row for row in rows if row[3] is not None], wanted)
        refused = {row[0]: row[1] for row in rows if row[3] is None}  # whether its job is locked
        self._settle_at = time.monotonic() + _SHORTEST_POLL if any(refused.values()) else 0.0
        for place, result in enumerate(given, 1):
            if not refused.get(place):
                self._settled(result, stands=place not in refused)

    def _settled(self, result: Result, *, stands: bool) -> None:
        run = result.run
        del self._results[run]
        result.log_failure(stands=stands)
        if result.recorded and not result.recorded.done():
            result.recorded.set_result(stands)
        if stands:
            self.metrics.batches[run.kind, result.outcome] += 1
            if result.outcome == "disconnect" and run.crashes + 1 >= self._setup.max_crashes:
                log.error("Gave up %s: its batch keeps losing its connection", run)
        if result.delay is not None:
            self.notify("")

    async def _note_outage(self, run: Run) -> None:
        """One outage says nothing of a job, but the batch that causes them meets every one."""
        fence = self.id, run.id, run.epoch, run.batches
        [(state,)] = await self.control.fetch(statements.OUTAGE, *fence, self._setup.max_crashes)
        if state == "failed":
            log.error("Job %d (%s) failed: the database keeps going down in it", run.id, run.kind)
        elif state:
            self.metrics.batches[run.kind, "release"] += 1

    async def _leave(self) -> None:
        """Record what is left, release every job and give up the lease."""
        holding = bool(self._results or self._runs)
        for run in self._runs:
            if not run.over:
                self.metrics.batches[run.kind, "release"] += 1
            run.end(None)
        deadline = time.monotonic() + (_EXIT_TIMEOUT if holding else _IDLE_EXIT_TIMEOUT)
        while self.table and (holding or not self._down) and time.monotonic() < deadline:
            self.control.timeout = deadline - time.monotonic()
            try:
                if self._results:
                    await self._exchange(claiming=False)
                if not self._results:
                    await self.control.fetch(statements.LEAVE, self.id)
                    break
            except Exception as error:
                self._report(error)
            await asyncio.sleep(5 * _SHORTEST_POLL)
        if self._results:
            log.warning("%d jobs were not released, and wait for the lease", len(self._results))
        if self._runs:
            self._interrupt()
            await asyncio.wait([run.task for run in self._runs])

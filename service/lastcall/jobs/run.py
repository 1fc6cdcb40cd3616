"""One claim of one job: its batches, one after another, and what became of the last."""

from __future__ import annotations

import asyncio
import logging
import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol, cast

import asyncpg

from lastcall.core.errors import Rejected
from lastcall.core.redaction import redact
from lastcall.jobs.batch import Batch, PermanentError
from lastcall.jobs.control import ControlConnection
from lastcall.jobs.handler import Handler
from lastcall.jobs.metrics import Metrics
from lastcall.jobs.transaction import Borrower, Step, Superseded, Transaction
from lastcall.postgres import Unavailable
from lastcall.postgres.failover import write_refused_since

log = logging.getLogger("lastcall.jobs")

_PAUSE_AFTER_OUTAGE = 0.25
_LONGEST_ERROR = 2000
# A plain pool raises OSError when it cannot connect, and InterfaceError after a loss.
_OUTAGE = (*Unavailable, OSError, asyncpg.InterfaceError)
# The same, as psycopg, Django and SQLAlchemy name it.
_DBAPI_OUTAGE = ("OperationalError", "InterfaceError", "ReadOnlySqlTransaction")
_BARE_TIMEOUT = (
    "TimeoutError: probably a statement outlasted the pool's command_timeout. "
    "Give the handler a timeout, which then takes its place"
)
_READ_VALUES = """
SELECT args::text, coalesce(cursor::text, 'null'), coalesce(progress::text, 'null')
FROM lastcall_jobs WHERE id = $1 AND epoch = $2
"""


@dataclass(slots=True, eq=False)
class Result:
    """A row for `lastcall_jobs_settle`."""

    run: Run
    outcome: Literal["next", "done", "release", "snooze", "retry", "fail", "disconnect"]
    cursor: str | None = None
    progress: str | None = None
    error: str | None = None
    delay: float | None = None
    # An error of a kind that an outage causes, so the result stands only if there has been none.
    maybe_outage: BaseException | None = None
    recorded: asyncio.Future[bool] | None = None
    raised: BaseException | None = None

    def log_failure(self, *, stands: bool = True) -> None:
        """Only the database knows whether the job was still this worker's to fail."""
        if self.raised is not None and stands:
            log.error("A batch of %s failed", self.run, exc_info=self.raised)
        elif self.raised is not None:
            log.info("A batch of %s raised once it had lost the job: %s", self.run, self.error)


class Owner(Borrower, Protocol):
    """What a run needs of its worker."""

    metrics: Metrics
    control: ControlConnection

    @property
    def stopping(self) -> bool: ...

    def record(self, result: Result) -> None: ...

    def wants_back(self, run: Run) -> bool: ...


@dataclass(eq=False, repr=False)
class Run:
    _worker: Owner
    _handler: Handler
    # A row of the claim, which leaves out values that are large.
    id: int
    epoch: int
    batches: int
    kind: str
    streak: int
    crashes: int
    _args: str
    _cursor: str
    _progress: str
    priority: int

    task: asyncio.Task[None] = field(init=False)
    began: float = 0.0
    over: bool = False  # its last result is decided, and no batch of it may commit
    # Not `task.cancelling()`, which a handler's own timeout or failed TaskGroup also sets.
    _interrupted: bool = False
    _transaction: Transaction | None = None
    _timer: asyncio.TimerHandle | None = None
    _overdue: Result | None = None  # a timeout that waits for the handler's thread

    def __str__(self) -> str:
        return f"job {self.id} ({self.kind})"

    async def run(self) -> None:
        worker = self._worker
        # An eager task factory gets here before `create_task` has returned.
        self.task = cast("asyncio.Task[None]", asyncio.current_task(worker.loop))
        if None in (self._args, self._cursor, self._progress):
            await self._read_values()
        while not (self.over or worker.stopping):
            timed = self._handler.timeout is not None
            self._transaction = transaction = Transaction(
                worker, self.id, self.epoch, self.batches, timed
            )
            last = None
            try:
                last = await self._batch(transaction)
            except BaseException as error:  # SystemExit too, which would escape the event loop
                last = self._classify(error, transaction)
            finally:
                # Rolled back first, or the next worker would meet this batch's locks.
                try:
                    await transaction.close()
                    if last and last.outcome == "disconnect":
                        await worker.control.check(self.began)
                finally:
                    if last:
                        self.end(last)
            if not self.over and worker.wants_back(self):
                self.end(Result(self, "release"))

    def end(self, result: Result | None) -> None:
        if not self.over:
            self.over = True
            if result := self._overdue or result:
                self._worker.record(result)

    def interrupt(self) -> None:
        if self._transaction and not self._handler.is_async:
            self._transaction.ended = True  # Its thread runs on, and must not save a cursor.
        # A second cancellation would break the handler's `finally`.
        if not self._interrupted:
            self._interrupted = True
            self.task.cancel()

    def lose(self) -> None:
        if not self.over:
            log.info("Dropped %s: it was cancelled, or given to another worker", self)
            self._worker.metrics.batches[self.kind, "superseded"] += 1
            self.over = True

    async def _read_values(self) -> None:
        try:
            row = await self._worker.db.fetchrow(_READ_VALUES, self.id, self.epoch)
        except Exception as error:
            self.end(self.postpone(error))
            return
        if row:
            self._args, self._cursor, self._progress = row
        else:
            self.lose()

    async def _batch(self, transaction: Transaction) -> Result | None:
        worker, timeout = self._worker, self._handler.timeout
        self.began = time.monotonic()
        if timeout:
            self._timer = worker.loop.call_later(timeout, self._time_out, transaction, timeout)
        try:
            attempt = self.streak + self.crashes + 1
            stored = self._args, self._cursor, self._progress
            batch = Batch(self.id, self.kind, attempt, *stored, transaction)
            step = await self._handler.call(batch)
            if self.over or self._interrupted:  # The handler swallowed its cancellation.
                raise asyncio.CancelledError
            if not isinstance(step, Step):
                raise TypeError(
                    "A handler must return batch.next(cursor) or batch.done(), "
                    f"not {type(step).__name__}"
                )
            if step._outcome == "snooze":
                return Result(self, "snooze", delay=step._delay)
            delayed = step._delay is not None
            if committing := transaction.opened or transaction.saved_elsewhere or delayed:
                await transaction.commit(step)
        finally:
            worker.metrics.seconds[self.kind] += time.monotonic() - self.began
            if self._timer:
                self._timer.cancel()

        if committing:
            worker.metrics.batches[self.kind, step._outcome] += 1
            if step._outcome == "done" or delayed:
                self.end(None)
        elif step._outcome == "done":
            return Result(self, "done", step._cursor, step._progress)
        else:
            transaction.ended = True
            recorded = worker.loop.create_future()
            worker.record(Result(self, "next", step._cursor, step._progress, recorded=recorded))
            if not await recorded:
                raise Superseded
        self.batches += 1
        self.streak = self.crashes = 0
        self._cursor = step._cursor or self._cursor
        self._progress = step._progress or self._progress
        return None

    def _time_out(self, transaction: Transaction, timeout: float) -> None:
        """Decided here, since the handler may swallow its cancellation and never return."""
        # A wait for the pool is not the handler's doing.
        left = self.began + transaction.waited + timeout - time.monotonic()
        if transaction.waiting or (transaction.waited and left > 0):
            again = timeout if transaction.waiting else left
            self._timer = self._worker.loop.call_later(again, self._time_out, transaction, timeout)
            return
        error = TimeoutError(f"the batch took more than {timeout:g} s")
        result = self._classify(error, transaction)
        if result and self._handler.is_async:
            self.end(result)
        elif result:
            log.warning(
                "A batch of %s has timed out, and keeps the job until its thread ends", self
            )
            self._overdue = result
        self.interrupt()

    def _classify(self, error: BaseException, transaction: Transaction) -> Result | None:
        if isinstance(error, GeneratorExit):
            raise error
        if self.over or isinstance(error, Superseded):
            self.lose()
            return None
        stopping = self._worker.stopping
        if (
            self._interrupted
            or (self.task.cancelling() and isinstance(error, asyncio.CancelledError))
            or (stopping and _caused_by(error, (Rejected,)))
        ):
            return Result(self, "release")
        if transaction.unavailable or (transaction.lost and stopping):
            return self.postpone(error)
        if _caused_by(error, (asyncpg.ReadOnlySQLTransactionError,)) and (
            write_refused_since(self._worker.db, self.began) or transaction.drop_if_read_only()
        ):
            return self.postpone(error)  # A failover, which the worker itself may not have met.
        if transaction.lost:
            # Perhaps after its COMMIT. Whoever claims the job next reads the stored cursor.
            text = f"its batch lost its database connection: {_describe(error)}"
            log.warning("Released %s, as %s", self, text)
            delay = self._handler.delay(self.crashes + 1)
            return Result(self, "disconnect", error=text, delay=delay, maybe_outage=error)
        result = self.failure(error)
        if result.error == "TimeoutError" and transaction.opened and not self._handler.timeout:
            result.error = _BARE_TIMEOUT
        return result

    def failure(self, error: BaseException) -> Result:
        streak = self.streak + 1
        result = Result(self, "fail", error=_describe(error), raised=error)
        if _caused_by(error, _OUTAGE, names=_DBAPI_OUTAGE):
            result.maybe_outage = error
        if streak <= self._handler.retries and not isinstance(error, PermanentError):
            result.outcome, result.delay = "retry", self._handler.delay(streak)
        return result

    def postpone(self, error: BaseException) -> Result:
        log.warning("Released %s, which has no database connection: %s", self, _describe(error))
        return Result(self, "release", delay=_PAUSE_AFTER_OUTAGE)


def _describe(error: BaseException) -> str:
    text = "".join(traceback.format_exception_only(error)).strip()
    text = redact(text[: 10 * _LONGEST_ERROR])[:_LONGEST_ERROR]
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


def _caused_by(
    error: BaseException | None, kinds: tuple[type, ...], names: Sequence[str] = (), depth: int = 10
) -> bool:
    if error is None or not depth:
        return False
    if isinstance(error, kinds) or any(each.__name__ in names for each in type(error).__mro__):
        return True
    causes = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    return any(
        _caused_by(cause, kinds, names, depth - 1)
        for cause in (error.__cause__ or error.__context__, *causes)
    )

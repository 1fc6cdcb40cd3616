"""Work in flight, and the ledger in which a phase keeps the work that it waits for."""

import asyncio
import threading
import traceback
from collections import Counter
from collections.abc import Callable
from typing import Any

from lastcall.core.errors import Rejected
from lastcall.core.events import Event, WorkEnded
from lastcall.core.phases import Phase
from lastcall.core.redaction import redact
from lastcall.core.report import HARMLESS, Outcome, WorkReport
from lastcall.core.token import wake_threadsafe

Clock = Callable[[], float]

# Bounds on a report's size. Work past them is still counted, and trouble is still named.
_MOST_STACKS = 100
_MOST_COMPLETED_NAMES = 100
_MOST_ENTRIES = 1000
_MOST_GROUPS = 100
_UNFINISHED = (Outcome.CANCELLED, Outcome.ABANDONED, Outcome.SKIPPED)


class Work:
    """Something that runs in a task, in a thread, or in a thread that a task waits for."""

    name: str
    started = 0.0
    waiting = False  # for its turn, in a backlog
    task: asyncio.Task[Any] | None = None
    thread: threading.Thread | None = None
    cut = False  # the drain cancelled it
    stack: tuple[str, ...] = ()
    hint: str | None = None
    owes_answer = False  # a client is waiting for it

    def tasks(self) -> list[asyncio.Task[Any]]:
        return [self.task] if self.task else []

    def relatives(self) -> list[asyncio.Task[Any]]:
        """Its `tasks`, and those that only serve them."""
        return self.tasks()

    def cancel(self) -> None:
        """Called on the event loop, when its time is up."""
        raise NotImplementedError

    def abandon(self) -> asyncio.Future[None] | None:
        """The drain has stopped waiting for it. Returns what it must still do at once, if any."""
        return None


class Ledger:
    """Work is counted from its admission, not its first step, which a cancelled task never takes.

    Safe in any thread. The lock is reentrant because signal handlers and finalisers call in too.
    No listener runs under it: a log handler may hold its own lock while it spawns work.
    """

    def __init__(self, phase: Phase, clock: Clock, emit: Callable[[Event], None]) -> None:
        self.phase = phase
        self.active: dict[Work, None] = {}
        self.abandoned: set[asyncio.Task[Any]] = set()
        self.closed = False
        self.recording = False  # only what ends during the drain belongs in its report
        self.completed = 0
        self.unanswered = 0
        self.reports: list[WorkReport] = []
        self._grouped: Counter[tuple[str, Outcome]] = Counter()
        self.clock = clock
        self.read_stack: Callable[[Work], tuple[str, ...]] = lambda work: ()  # the census's job
        self._emit = emit
        self._lock = threading.RLock()
        self._settling: set[Work] = set()
        self._stacks = 0
        self._listed: Counter[Outcome] = Counter()
        self._waiters: list[asyncio.Future[None]] = []

    def admit(self, work: Work) -> None:
        with self._lock:
            if self.closed:
                raise Rejected(f"{work.name} was not started: the {self.phase} phase has ended")
            work.started = self.clock()
            self.active[work] = None

    def enter(self, work: Work) -> None:
        """Wait for work that was accepted elsewhere, even though nothing new is admitted."""
        with self._lock:
            self.active[work] = None

    def settle(self, work: Work, outcome: Outcome, error: BaseException | None = None) -> None:
        """Record the end of active work. Only the first call counts."""
        with self._lock:
            if work not in self.active or work in self._settling:
                return
            self._settling.add(work)
        try:
            self.record(work, outcome, error)
        finally:
            with self._lock:
                self._settling.remove(work)
                self.release(work)

    def release(self, work: Work) -> None:
        with self._lock:
            self.active.pop(work, None)
            if not self.active:
                while self._waiters:
                    wake_threadsafe(self._waiters.pop())

    def record(self, work: Work, outcome: Outcome, error: BaseException | None = None) -> None:
        self._emit(WorkEnded(self.phase, work.name, outcome, error))
        if not self.recording:
            return
        if outcome is Outcome.COMPLETED:
            with self._lock:
                self.completed += 1
            if self.phase is Phase.REQUESTS or self.completed > _MOST_COMPLETED_NAMES:
                return
        self.unanswered += work.owes_answer and outcome in _UNFINISHED
        most = _MOST_STACKS if outcome is Outcome.UNSURE else _MOST_ENTRIES
        self._listed[outcome] += 1
        is_routine = outcome in HARMLESS and outcome is not Outcome.COMPLETED
        if is_routine or self._listed[outcome] > most:
            self.count(work.name, outcome)
        else:
            self.reports.append(self.describe(work, outcome, error))

    def count(self, name: str, outcome: Outcome, count: int = 1) -> None:
        with self._lock:
            has_room = len(self._grouped) < _MOST_GROUPS or (name, outcome) in self._grouped
            self._grouped[name if has_room else "others", outcome] += count

    def entries(self) -> list[WorkReport]:
        """Without a lock. What is no loss, and the losses past a thousand, are grouped by name."""
        groups = dict(self._grouped).items()
        return self.reports + [
            WorkReport(redact(name), outcome, 0.0, count=count) for (name, outcome), count in groups
        ]

    def describe(
        self, work: Work, outcome: Outcome, error: BaseException | None = None
    ) -> WorkReport:
        was_cut = outcome in (Outcome.CANCELLED, Outcome.ABANDONED, Outcome.UNSURE)
        summary = None
        if error is not None:
            summary = redact("".join(traceback.format_exception_only(error)).strip())[:1000]
        return WorkReport(
            name=redact(work.name),
            outcome=outcome,
            seconds=round(self.clock() - work.started, 3),
            stack=work.stack if was_cut else (),
            error=summary,
            hint=work.hint if was_cut else None,
        )

    async def emptied(self) -> None:
        while True:
            with self._lock:
                if not self.active:
                    return
                waiter = asyncio.get_running_loop().create_future()
                self._waiters.append(waiter)
            await waiter

    def close(self, *, only_if_empty: bool = False) -> bool:
        with self._lock:
            if not (only_if_empty and self.active):
                self.closed = True
            return self.closed

    def note_stack(self, work: Work) -> None:
        if work.stack or self._stacks < _MOST_STACKS:
            self._stacks += not work.stack
            work.stack = self.read_stack(work)

    def cut(self, work: Work) -> None:
        if work in self.active:
            self.note_stack(work)
            work.cancel()

    def abandon(self, work: Work) -> asyncio.Future[None] | None:
        if work not in self.active:
            return None
        self.note_stack(work)
        self.abandoned.update(work.relatives())
        self.settle(work, Outcome.ABANDONED)
        return work.abandon()

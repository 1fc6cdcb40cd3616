"""The state of a pool, kept under one lock. Subclasses bring the workers and the futures.

The user's code never runs under the lock, a thread factory apart: not a hook, and not a future's
callbacks. So work leaves in two steps. `finish` frees its worker, which lets whoever hears the
result submit again at once; `forget` follows the result, so a terminated pool has none pending.
"""

import asyncio
import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Any, Protocol, cast

from lastcall.core.calls import name_of
from lastcall.core.context import Origin
from lastcall.core.errors import Rejected
from lastcall.core.runtime import Runtime
from lastcall.core.token import StopToken, set_token
from lastcall.pools.options import OnFull, Options
from lastcall.pools.queue import Queue
from lastcall.pools.statistics import OUTCOMES, Stats
from lastcall.pools.submission import Item, Submission


class State(StrEnum):
    """A pool moves through these in order, perhaps skipping one, and never back."""

    RUNNING = "running"
    SHUTDOWN = "shutdown"  # takes nothing new, and finishes its queue
    STOPPING = "stopping"  # has dropped its queue, and waits for what is running
    TERMINATED = "terminated"


class Member(Protocol):
    """What a pool tells, and asks of, the drain that it takes part in. `Membership` answers."""

    runtime: Runtime

    def accounts(self) -> bool: ...
    def refuses(self) -> bool: ...
    def makes_way(self) -> bool: ...
    def update(self, item: Item | None) -> None: ...
    def record(self, item: Item) -> None: ...
    def skip_too_late(self, delayed: dict[Item, float]) -> None: ...


class Engine:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.label = f"pool {options.name}"
        self.queue = Queue(options)
        self.idle: OrderedDict[Any, float] = OrderedDict()  # workers, since when, the longest first
        self.state = State.RUNNING
        self.clock: Callable[[], float] = time.monotonic
        self.lock = threading.RLock()
        self.pending: dict[Item, None] = {}  # all that is waiting or running, oldest first
        self.delayed: dict[Item, float] = {}  # with the time when each is due
        self.terminated = StopToken()
        self.end_of_series = StopToken()
        self.watched = False  # by a shutdown or a drain, which need to hear of each ending
        self.member: Member | None = None
        self.origin: Origin | None = None  # given to work, so that its bare tasks are waited for
        self._on_terminated = options.on_terminated  # until it has been started
        self._counts = dict.fromkeys(OUTCOMES, 0)
        self.workers = self._active = self._largest = 0

    def new_future(self, item: Item) -> Any:
        """Raises TypeError if this kind of pool cannot run `item`."""
        raise NotImplementedError

    def start(self, item: Item, *, as_worker: bool) -> None:
        """Run it in a new task or thread, which as a worker goes on to the queue."""
        raise NotImplementedError

    def hand_over(self, worker: Any, item: Item | None) -> None:
        """Wake an idle worker, with work or, given None, to end."""
        raise NotImplementedError

    def fail(self, item: Item, error: Rejected | None) -> None:
        """Settle the future of work that never started, with None as cancelled, and `forget`."""
        raise NotImplementedError

    def run_on_terminated(self, item: Item) -> None:
        """Run that hook, then `forget` the item that stands for it."""
        raise NotImplementedError

    def timer_loop(self) -> asyncio.AbstractEventLoop:
        raise NotImplementedError

    def start_timed(self, series: Coroutine[Any, Any, None]) -> Any:
        """Run it on the timers' loop, and return this pool's kind of future for it."""
        return asyncio.Task(series, loop=self.timer_loop())

    def awaitable(self, item: Item) -> asyncio.Future[Any]:
        return cast("asyncio.Future[Any]", item.future)

    def cancel_running(self) -> None:
        """Only coroutines can be cancelled."""

    def forget_closed_loop(self) -> None:
        """Forget the work of a loop that has closed, so that nobody waits for it."""

    def is_default_executor(self, loop: asyncio.AbstractEventLoop) -> bool:
        return False

    def offer(self, item: Item, on_full: OnFull) -> bool:
        """Returns False if the pool is full and `on_full` leaves the submitter something to do."""
        try:
            with self.lock:
                self.require_open(item)
                self.pending[item] = None
                placed = self._place(item)
                dropped = None if placed else self._overflow(item, on_full)
                if self.watched and self.member:
                    self.member.update(item)
        except Rejected as error:
            self.drop(item, Rejected(*error.args))  # `on_full` may have kept its future
            raise
        if dropped:
            self.drop(dropped, self.reject(dropped, "is full"))
        return placed or bool(dropped)

    def reject(self, item: Item, why: str) -> Rejected:
        """Count it, and return the error to raise or to `drop` it with."""
        with self.lock:
            self._counts["rejected"] += 1
        return Rejected(f"{name_of(item.fn)} was not started: {self.label} {why}")

    def require_open(self, item: Item) -> None:
        if self.state is not State.RUNNING:
            raise self.reject(item, "is shut down")
        if self.watched and self.member and self.member.refuses():
            raise self.reject(item, "is closed, since the drain is shutting it down")

    def _place(self, item: Item) -> bool:
        staffed = self.workers >= (self.options.core or 1)
        if staffed and self.idle:
            item.begin(self.clock())
            # The last to have worked, so that a trickle of work does not keep every worker alive.
            self.hand_over(self.idle.popitem()[0], item)
        elif staffed and self.queue.add(item):
            return True
        elif self.workers >= self.options.max_workers:
            return False
        else:
            item.begin(self.clock())
            self.workers += 1
            try:
                self.start(item, as_worker=True)
            except Exception as error:
                self.workers -= 1
                item.waiting = True
                raise self.reject(item, f"could not start a worker: {error}") from error
            self._largest = max(self._largest, self.workers)
        self._active += 1
        return True

    def _overflow(self, item: Item, on_full: OnFull) -> Item | None:
        """Returns what is to be dropped."""
        match on_full:
            case "abort":
                raise self.reject(item, "is full")
            case "discard":
                return item
            case "discard_oldest":
                self.queue.withdraw(oldest := next(iter(self.queue.items)), item)
                return oldest
            case "wait":
                item.room = StopToken()
                self.queue.blocked[item] = None
            case "caller_runs":
                item.begin(self.clock())
                self._active += 1
            case _:
                del self.pending[item]  # it is the submitter's until the user's function has chosen
        return None

    def run_apart(self, item: Item) -> None:
        """Start work that was left to its caller, for a caller that must not block."""
        try:
            self.start(item, as_worker=False)
        except Exception as error:
            with self.lock:
                self._active -= 1
            item.waiting = True
            self.drop(item, self.reject(item, f"could not start a thread: {error}"))

    @contextmanager
    def waiting_for_room(self, item: Item) -> Iterator[StopToken]:
        """The block waits for the token. Raises `Rejected` unless `item` has its place by then."""
        assert item.room
        try:
            yield item.room
        except BaseException:
            item.future.cancel()
            raise
        with self.lock:
            too_long = item in self.queue.blocked and self.withdraw(item)
        if too_long:
            self.drop(item, self.reject(item, "stayed full for too long"))
        if item.refusal:
            raise Rejected(item.refusal)

    def delay(self, item: Item, seconds: float) -> None:
        loop = self.timer_loop()
        with self.lock:
            self.require_open(item)
            self.pending[item] = None
            self.delayed[item] = due = self.clock() + seconds
            if self.member:
                self.member.update(item)
        if self.member:
            self.member.skip_too_late({item: due})

        def set_timer() -> None:
            with self.lock:
                if item in self.delayed:
                    item.timer = loop.call_later(due - self.clock(), self._release, item)

        loop.call_soon_threadsafe(set_timer)

    def _release(self, item: Item) -> None:
        """It was accepted long ago, so neither a shutdown nor `on_full` turns it away now."""
        try:
            with self.lock:
                if self.delayed.pop(item, None) is not None and not self._place(item):
                    self.queue.blocked[item] = None
        except Rejected as error:
            self.drop(item, error)

    def finish(self, worker: Any, outcome: str) -> Item | None:
        """Work has ended. Returns what its worker, if it had one, is to run next."""
        with self.lock:
            self._counts[outcome] += 1
            if worker is not None:
                if item := self.queue.take():
                    item.begin(self.clock())
                    if self.watched and self.member:
                        self.member.update(item)
                    return item
                self.idle[worker] = self.clock()
            self._active -= 1
            if self.state is not State.RUNNING:
                self.retire()
            return None

    def forget(self, item: Item) -> None:
        if self.watched and (member := self.member):
            member.record(item)
        # Remove, then check; a watcher sets the flag, then looks. One always sees the other.
        self.pending.pop(item, None)
        if self.watched:
            self._check_for_end(item)

    def withdraw(self, item: Item) -> bool:
        """Take back work that is waiting, which the caller must then `drop`."""
        with self.lock:
            if self.delayed.pop(item, None) is None:
                return self.queue.withdraw(item)
        if item.timer and not (loop := self.timer_loop()).is_closed():
            loop.call_soon_threadsafe(item.timer.cancel)
        return True

    def drop(self, item: Item, error: Rejected | None) -> None:
        """Settle work that will never start: as rejected, or with no error as cancelled."""
        with self.lock:
            self._counts["cancelled"] += not error
        item.refusal = str(error or f"{item.name} was cancelled")
        self.fail(item, error)
        if item.room:
            set_token(item.room, "dropped")

    def take_waiting(self) -> list[Item]:
        with self.lock:
            delayed = sorted(self.delayed, key=self.delayed.__getitem__)
            return self.queue.take_all() + [item for item in delayed if self.withdraw(item)]

    def running(self) -> list[Item]:
        """Takes no lock."""
        return [item for item in self.pending.copy() if not item.waiting]

    def shutdown(self, *, now: bool = False, cancel: bool = False) -> list[Submission]:
        """With `now`, returns the accepted work that never started; `cancel` is how it ends."""
        self.forget_closed_loop()
        with self.lock:
            self.watched = True
            if self.state in (State.RUNNING, State.SHUTDOWN):
                self.state = State.STOPPING if now else State.SHUTDOWN
            # These are still their submitters', who are told so.
            unadmitted = [item for item in self.queue.blocked if item.room]
            for item in unadmitted:
                self.queue.withdraw(item)
            never_started = self.take_waiting() if now else []
            self.retire()
        set_token(self.end_of_series, "shutdown")
        for item in unadmitted:
            self.drop(item, self.reject(item, "is shut down"))
        for item in never_started:
            self.drop(item, None if cancel else self.reject(item, "is shut down"))
        self._check_for_end(None)
        return [item.submission for item in never_started]

    def retire(self) -> None:
        """End the spare workers whose keep-alive has run out, or after a shutdown all idle ones."""
        running = self.state is State.RUNNING
        kept = self.options.core if running else 0
        if self.idle and self.workers > kept:
            since = self.clock() - self.options.keep_alive if running else math.inf
            with self.lock:
                while self.idle and self.workers > kept and next(iter(self.idle.values())) <= since:
                    self.workers -= 1
                    self.hand_over(self.idle.popitem(False)[0], None)

    def _check_for_end(self, ended: Item | None) -> None:
        """`on_terminated` is the last work of a pool, so whoever waits for work waits for it."""
        last = None
        with self.lock:
            if self.state is not State.RUNNING and not self.pending:
                if hook := self._on_terminated:
                    last, self._on_terminated = Item(self.label, hook, (), {}), None
                    last.begin(self.clock())
                    self.pending[last] = None
                else:
                    self.state = State.TERMINATED
                    set_token(self.terminated, "terminated")
            if self.member:
                self.member.update(last)
                self.member.update(ended)
        if last:
            self.run_on_terminated(last)

    @property
    def abandoned(self) -> bool:
        """Whether a drain has given up on its work, so that waiting for it would be in vain."""
        return any(item.abandoned for item in self.pending.copy())

    def stats(self) -> Stats:
        """Takes no lock, so a scrape never waits."""
        queued, waiting = len(self.queue.items), len(self.queue.blocked) + len(self.delayed)
        return Stats(self.workers, self._largest, self._active, queued, waiting, **self._counts)

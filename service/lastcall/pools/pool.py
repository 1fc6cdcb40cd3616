"""What both kinds of pool offer."""

import asyncio
import contextvars
import copy
import inspect
import math
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, Generic, Self, TypeVar, Unpack, cast

from lastcall.core.arguments import duration, integer
from lastcall.core.context import ORIGIN
from lastcall.core.errors import Rejected
from lastcall.core.schedule import Periodic
from lastcall.pools.engine import Engine, State
from lastcall.pools.membership import join
from lastcall.pools.options import Keywords, OnFull, PolicyName
from lastcall.pools.results import stream
from lastcall.pools.statistics import Stats
from lastcall.pools.submission import Item, Submission

F = TypeVar("F")  # the kind of future


async def awaited(answer: object) -> object:
    """What the user's function gave, whether it is plain or async."""
    return await answer if inspect.isawaitable(answer) else answer


class Pool(Generic[F]):
    _engine: Engine
    _priority: float = 0

    def __init__(
        self, core: int | None = None, max_workers: int | None = None, **options: Unpack[Keywords]
    ) -> None:
        raise NotImplementedError

    @classmethod
    def fixed(cls, workers: int, **options: Any) -> Self:
        """A pool that has this many workers at most, and keeps them."""
        return cls(workers, workers, **options)

    @classmethod
    def single(cls, **options: Any) -> Self:
        """One worker, so work runs one piece at a time, in order."""
        return cls(1, 1, **options)

    @classmethod
    def cached(cls, max_workers: int = 1000, **options: Any) -> Self:
        """No queue: work goes to an idle worker or a new one, and idle workers retire."""
        return cls(0, max_workers, queue=0, **options)

    @property
    def name(self) -> str:
        """The name in errors, metrics and the report."""
        return self._engine.options.name

    @property
    def state(self) -> State:
        """A string: running, shutdown, stopping or terminated."""
        return self._engine.state

    def stats(self) -> Stats:
        """The pool's counts at this moment."""
        with self._engine.lock:
            return self._engine.stats()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}, {self.state}>"

    def with_priority(self, priority: float) -> Self:
        """The same pool, for submissions of this priority. The lowest runs first; 0 is usual.

        Raises `ValueError` unless the pool has `order="priority"`.
        """
        if self._engine.options.order != "priority":
            raise ValueError(f"Priorities need order='priority', which pool {self.name} lacks")
        if not isinstance(priority, int | float) or math.isnan(priority):
            raise ValueError(f"A priority must be a number, not {priority!r}")
        view = copy.copy(self)
        view._priority = priority
        return view

    def as_completed(
        self,
        fn: Callable[..., Any],
        items: Iterable[Any] | AsyncIterable[Any],
        /,
        *,
        buffersize: int | None = None,
    ) -> AsyncIterator[Any]:
        """`fn(item)` for each item, as they end, with at most `buffersize` of them unread.

        Raises `Rejected` if the pool is shut down, or is full and `on_full` says so.
        """
        return self._stream(fn, (items,), buffersize, ordered=False)

    def schedule(self, delay: float | str, fn: Callable[..., Any], /, *args: Any) -> F:
        """Run `fn(*args)` once, after `delay`. A `shutdown` waits for it.

        Raises `Rejected` if the pool is shut down.
        """
        seconds = duration("delay", delay, 0)
        item = self._new(fn, args, {})
        self._engine.delay(item, seconds)
        return cast(F, item.future)

    def at_fixed_rate(
        self,
        period: float | str,
        fn: Callable[..., Any],
        /,
        *args: Any,
        delay: float | str | None = None,
    ) -> F:
        """Start `fn(*args)` every `period`, as `life.every` does, until a stop or a shutdown.

        Raises `Rejected` if the pool is shut down.
        """
        return self._repeat(period, delay, fn, args, fixed_delay=False)

    def with_fixed_delay(
        self,
        period: float | str,
        fn: Callable[..., Any],
        /,
        *args: Any,
        delay: float | str | None = None,
    ) -> F:
        """Like `at_fixed_rate`, with `period` between the end of one run and the next."""
        return self._repeat(period, delay, fn, args, fixed_delay=True)

    def shutdown_now(self) -> list[Submission]:
        """Cancel what can be, and return what never started, in the order it would have run."""
        never_started = self._engine.shutdown(now=True)
        self._engine.cancel_running()
        return never_started

    async def await_termination(self, timeout: float | None = None) -> bool:
        """Returns whether the pool has terminated. It does not shut the pool down."""
        self._engine.forget_closed_loop()
        terminated = self._engine.terminated
        if timeout is not None:
            await terminated.sleep(duration("timeout", timeout, 0))
        elif not self._engine.abandoned:
            await terminated.wait()
        return terminated.requested

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *details: object) -> None:
        """Finish the queue, unless the block is cancelled."""
        if kind and issubclass(kind, asyncio.CancelledError):
            self.shutdown_now()
        else:
            self._engine.shutdown()
        try:
            await self.await_termination()
        except asyncio.CancelledError:
            self.shutdown_now()
            raise

    def _new(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Item:
        """A pool that was made under no lifecycle is drained by that of its submitter."""
        engine = self._engine
        item = Item(engine.label, fn, args, kwargs, self._priority)
        item.future = engine.new_future(item)
        join(engine, owned=False)
        return item

    def _repeat(
        self, period: object, delay: object, fn: Any, args: tuple[Any, ...], *, fixed_delay: bool
    ) -> F:
        """The series of `life.every`, with each run submitted."""
        engine, model = self._engine, self._new(fn, args, {})
        engine.require_open(model)
        member, stop, context = engine.member, engine.end_of_series, contextvars.copy_context()
        if member:
            context.run(ORIGIN.set, member.runtime.untracked)  # or it would pass for a bare task

        async def run_once() -> None:
            item = self._new(fn, args, {})
            item.periodic = True
            try:
                await self._run(item)
            except Exception as error:
                # The last run may be turned away by the shutdown, and a drain reports its error.
                excused = isinstance(error, Rejected) or (member and member.runtime.stop)
                if not (stop.requested and excused):
                    raise

        series = Periodic(
            model.name, run_once, (), context, period, delay, stop, engine.clock, fixed_delay
        )
        return cast(F, context.run(engine.start_timed, series.run()))

    async def _run(self, item: Item) -> Any:
        return await (await self._admit(item))

    async def _admit(
        self, item: Item, on_full: OnFull | None = None, *, patient: bool = False
    ) -> asyncio.Future[Any]:
        """Returns its future. A `patient` one waits for room as long as it takes."""
        engine = self._engine
        on_full = "wait" if patient else on_full or engine.options.on_full
        if engine.offer(item, on_full):
            return engine.awaitable(item)
        if on_full == "wait":
            with engine.waiting_for_room(item) as room:
                await room.sleep(None if patient else engine.options.wait_timeout)
        elif not callable(on_full):
            await self._run_by_caller(item)
        else:
            chosen = None
            try:
                chosen = self._policy(item, await awaited(on_full(item.submission)))
            finally:
                if not chosen:
                    engine.drop(item, engine.reject(item, "is full"))
            if chosen:
                return await self._admit(item, chosen)
        return engine.awaitable(item)

    async def _run_by_caller(self, item: Item) -> None:
        engine = self._engine
        engine.run_apart(item)
        running = engine.awaitable(item)
        try:
            await asyncio.wait([running])
        finally:
            running.cancel()
        if running is not item.future and not running.cancelled():
            running.exception()  # this copy's; the submitter reads the future's own

    def _policy(self, item: Item, answer: object) -> PolicyName | None:
        """The one that the user's `on_full` answered with, or None if it dealt with `item`."""
        if answer is None or item.future.done():
            return None
        return self._engine.options.policy_named(answer)

    def _stream(
        self,
        fn: Callable[..., Any],
        iterables: tuple[Any, ...],
        buffersize: int | None,
        *,
        ordered: bool,
    ) -> AsyncIterator[Any]:
        def submit(args: tuple[Any, ...], patient: bool) -> Awaitable[asyncio.Future[Any]]:
            return self._admit(self._new(fn, args, {}), patient=patient)

        ahead = 2 * self._engine.options.max_workers if buffersize is None else buffersize
        return stream(submit, iterables, integer("buffersize", ahead), ordered=ordered)

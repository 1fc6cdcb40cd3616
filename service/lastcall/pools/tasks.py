"""The pool for coroutines.

A task cannot change its context, so each submission gets a task of its own, and a worker is only
the right to run one. An idle worker costs nothing, and is retired when somebody next looks.
"""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, Unpack, cast

from lastcall.core.calls import require_callable
from lastcall.core.context import ORIGIN
from lastcall.core.errors import Rejected
from lastcall.core.events import logger
from lastcall.core.internals import has_unread_error, running_loop
from lastcall.core.waiting import hidden_task
from lastcall.pools.engine import Engine
from lastcall.pools.membership import join
from lastcall.pools.options import Keywords, Options
from lastcall.pools.pool import Pool, awaited
from lastcall.pools.statistics import Stats
from lastcall.pools.submission import Item, for_asyncio

T = TypeVar("T")


class TaskPool(Pool[asyncio.Future[Any]]):
    """Runs coroutine functions, a bounded number at a time, on one event loop."""

    def __init__(
        self, core: int | None = None, max_workers: int | None = None, **options: Unpack[Keywords]
    ) -> None:
        self._engine = _Tasks(Options(core, max_workers, options, size=100, name="tasks"))
        join(self._engine, owned=True)

    async def submit(
        self, fn: Callable[..., Awaitable[T]], /, *args: Any, **kwargs: Any
    ) -> asyncio.Future[T]:
        """Returns once the work is admitted. Cancelling the future cancels the work.

        Raises `Rejected` if the pool is shut down, or is full and `on_full` says so. Raises
        `RuntimeError` outside the thread of the pool's event loop.
        """
        return await self._admit(self._new(fn, args, kwargs))

    async def run(self, fn: Callable[..., Awaitable[T]], /, *args: Any, **kwargs: Any) -> T:
        """Submit, and wait for the result. Cancelling the caller cancels the work.

        Raises `Rejected` if the pool is shut down, or is full and `on_full` says so.
        """
        return cast(T, await self._run(self._new(fn, args, kwargs)))

    def map(
        self,
        fn: Callable[..., Awaitable[T]],
        *iterables: Iterable[Any] | AsyncIterable[Any],
        buffersize: int | None = None,
    ) -> AsyncIterator[T]:
        """Results in the order of the items, with at most `buffersize` of them unread.

        Raises `Rejected` if the pool is shut down, or is full and `on_full` says so.
        """
        return self._stream(fn, iterables, buffersize, ordered=True)

    def shutdown(self) -> None:
        """Take nothing new, and finish the queue. Returns at once."""
        self._engine.shutdown()


class _TaskFuture(asyncio.Future[Any]):
    """Like a task, it is done only once the work that was cancelled has unwound."""

    __slots__ = ("engine", "item")
    engine: Engine
    item: Item | None  # until it has ended
    has_unread_error = property(has_unread_error)

    def cancel(self, msg: object = None) -> bool:
        item = self.item
        if self.done() or not item:
            return False
        if not item.waiting:
            item.dismiss()
            if item.thread:
                # Nothing unwinds, and the thread's result would swallow the caller's cancellation.
                super().cancel()
        elif self.engine.withdraw(item):
            self.engine.drop(item, None)
        else:
            return super().cancel()
        return True


class _Tasks(Engine):
    loop: asyncio.AbstractEventLoop | None = None

    def new_future(self, item: Item) -> _TaskFuture:
        if (loop := running_loop()) is not self.loop or not loop:
            loop = self._bind(loop)
        require_callable(item.fn)
        if self.workers > self.options.core:
            self.retire()
        future = _TaskFuture(loop=loop)
        future.engine, future.item = self, item
        return future

    def _bind(self, loop: asyncio.AbstractEventLoop | None) -> asyncio.AbstractEventLoop:
        """An idle pool follows its user to another loop, as one made at import does in tests."""
        if not loop and self.member and not self.member.runtime.loop.is_running():
            loop = self.member.runtime.loop  # the app is being imported
        if not loop:
            raise RuntimeError(f"{self.label} is a TaskPool, so use it in its event loop's thread")
        self.forget_closed_loop()
        with self.lock:
            if self.pending and self.loop not in (None, loop):
                raise RuntimeError(f"{self.label} is in use on another event loop")
            self.loop = loop
            self.clock = self.member.runtime.clock if self.member else loop.time
        return loop

    def forget_closed_loop(self) -> None:
        with self.lock:
            if not (self.loop and self.loop.is_closed()):
                return
            # The loop closed on this work, so nobody is left to tell.
            self._counts["cancelled"] += sum(bool(item.future) for item in self.pending)
            self.take_waiting()
            self.pending.clear()
            self.idle.clear()
            self.workers = self._active = 0
            self.loop = None
        self._check_for_end(None)

    def stats(self) -> Stats:
        self.retire()
        return super().stats()

    def timer_loop(self) -> asyncio.AbstractEventLoop:
        assert self.loop
        return self.loop

    def start(self, item: Item, *, as_worker: bool) -> None:
        self.hand_over(object() if as_worker else None, item)

    def hand_over(self, worker: Any, item: Item | None) -> None:
        if item:
            # A task that is cancelled before its first step runs no `finally`, only its callbacks.
            ended = partial(self._ended, worker, item)
            # Not `create_task`: an eager task factory would run the user's code under the lock.
            item.task = asyncio.Task(self._run(item, ended), loop=self.loop, context=item.context)
            item.task.add_done_callback(ended, context=item.context)

    async def _run(self, item: Item, ended: Callable[..., None]) -> None:
        """An error goes to the future alone. Raised here, it would pass for a bare task's."""
        options = self.options
        result = error = None
        if self.origin:
            ORIGIN.set(self.origin)
        try:
            if options.before_run:
                await awaited(options.before_run(item.submission))
            try:
                fn = partial(item.fn, **item.kwargs) if item.kwargs else item.fn
                result = await item.invoke(fn, item.args)
            except BaseException as caught:
                error = caught
                raise
            finally:
                if options.after_run and not isinstance(error, GeneratorExit):
                    await self._call_hook("after_run", item.submission, error)
        except (asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as caught:
            error = for_asyncio(item.name, caught)
            if options.on_error:
                await self._call_hook("on_error", item.submission, error)
        assert item.task
        item.task.remove_done_callback(ended)  # which saves a turn of the loop
        ended(None, result, error)

    async def _call_hook(self, name: str, *args: object) -> None:
        try:
            await awaited(getattr(self.options, name)(*args))
        except (asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException:
            logger.exception("The %s hook of %s failed", name, self.label)

    def _ended(
        self,
        worker: Any,
        item: Item,
        cancelled: asyncio.Task[None] | None,
        result: object = None,
        error: BaseException | None = None,
    ) -> None:
        future = item.future
        outcome = "cancelled" if cancelled else "completed" if error is None else "failed"
        if following := self.finish(worker, outcome):
            self.hand_over(worker, following)
        future.item = item.task = None
        if future.done():
            pass
        elif cancelled:
            asyncio.Future.cancel(future)
        elif error is None:
            future.set_result(result)
        else:
            future.set_exception(error)
            if self.options.on_error:
                future.exception()  # it has been handled, so asyncio need not log it
        self.forget(item)

    def cancel_running(self) -> None:
        # On the next turn, so that work which was not returned as never started does start.
        if loop := self.loop:
            with suppress(RuntimeError):  # the loop has closed
                for item in self.running():
                    loop.call_soon_threadsafe(item.dismiss)

    def fail(self, item: Item, error: Rejected | None) -> None:
        future = item.future
        loop = future.get_loop()
        if loop is not running_loop() and loop.is_running():
            loop.call_soon_threadsafe(self.fail, item, error)
            return
        future.item = None
        if future.done() or loop.is_closed():
            pass
        elif error:
            future.set_exception(error)
            future.exception()  # shedding load is no error for asyncio to log
        else:
            asyncio.Future.cancel(future)
        self.forget(item)

    def run_on_terminated(self, item: Item) -> None:
        async def run() -> None:
            try:
                await self._call_hook("on_terminated")
            finally:
                self.forget(item)

        def start() -> None:
            self._on_terminated_task = hidden_task(asyncio.get_running_loop(), run())

        if self.loop and self.loop.is_running():
            self.loop.call_soon_threadsafe(start)
        elif running_loop():
            start()
        else:
            with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
                runner.run(run())

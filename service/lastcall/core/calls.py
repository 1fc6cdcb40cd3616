"""Runs a user's function, async or plain, so that nothing it does can escape its own task."""

import asyncio
import contextvars
import functools
import inspect
import threading
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from lastcall.core.internals import SharedFuture
from lastcall.core.report import Outcome
from lastcall.core.token import wake_threadsafe
from lastcall.core.work import Work

T = TypeVar("T")


def name_of(fn: Callable[..., object]) -> str:
    """Never a repr, which would show a partial's arguments."""
    while isinstance(fn, functools.partial):
        fn = fn.func
    return getattr(fn, "__qualname__", type(fn).__qualname__)


def require_callable(fn: object) -> None:
    if callable(fn):
        return
    if inspect.iscoroutine(fn):
        fn.close()
        raise TypeError("Pass the function and its arguments, as (fn, x), not the coroutine fn(x)")
    raise TypeError(f"Expected a function, not {type(fn).__name__}")


class Invocation(Work):
    """Work that calls the user's functions in its task, or from there in a thread."""

    dismissed = False  # its owner cancelled it, which is no loss
    _overdue = False

    def cancel(self) -> None:
        self._overdue = True
        self.cut = self._interrupt()

    def dismiss(self) -> None:
        if not self.dismissed and not self._overdue:
            self.dismissed = True
            self._interrupt()

    def _interrupt(self) -> bool:
        # A thread that ends by itself before it is abandoned has lost nothing.
        return bool(self.task and not self.thread and self.task.cancel())

    async def invoke(self, fn: Callable[..., Any], args: tuple[object, ...]) -> Any:
        """Call `fn` as part of this work: a plain function in a thread, then what it returns."""
        is_async = inspect.iscoroutinefunction
        try:
            if is_async(fn) or is_async(type(fn).__call__):
                self._stop_if_unwanted()
                return await fn(*args)
            result = await self._in_thread(fn, args)
            if not inspect.isawaitable(result):
                return result
            if self._unwanted and inspect.iscoroutine(result):
                result.close()
            self._stop_if_unwanted()
            return await result
        except (SystemExit, KeyboardInterrupt) as error:
            # Either would escape the event loop, and again from whoever awaits the result.
            if isinstance(error, SystemExit) and error.code in (0, None):
                return None
            raise RuntimeError(f"{self.name} raised {error!r}") from error

    @property
    def _unwanted(self) -> bool:
        return self._overdue or self.dismissed

    def _stop_if_unwanted(self) -> None:
        if self._unwanted:
            self.cut = self.cut or not self.dismissed
            raise asyncio.CancelledError

    async def _in_thread(self, fn: Callable[..., Any], args: tuple[object, ...]) -> Any:
        self._stop_if_unwanted()
        ended = asyncio.get_running_loop().create_future()
        results: list[Any] = []
        errors: list[BaseException] = []

        def run() -> None:
            try:
                results.append(fn(*args))
            except BaseException as error:
                errors.append(error)
            wake_threadsafe(ended)

        # A daemon, and not an executor's: those are joined at exit, stuck or not.
        context = contextvars.copy_context()
        self.thread = threading.Thread(target=context.run, args=[run], name=self.name, daemon=True)
        try:
            self.thread.start()
            await ended
        finally:
            self.thread = None
        if errors:
            raise errors.pop()
        return results.pop()


class Call(Invocation):
    """One function, in a task of its own."""

    def __init__(
        self,
        name: str,
        fn: Callable[..., Any],
        args: tuple[object, ...],
        context: contextvars.Context,
    ) -> None:
        self.name = name
        self._fn = fn
        self._args = args
        self._context = context

    def start(
        self,
        loop: asyncio.AbstractEventLoop,
        on_end: Callable[[Outcome, BaseException | None], None],
    ) -> asyncio.Task[Any]:
        self.task = loop.create_task(self._enter(), name=self.name, context=self._context)
        self.task.add_done_callback(lambda task: on_end(*self.outcome(task)))
        return self.task

    async def _enter(self) -> Any:
        if self.task is None:  # an eager task factory is running this before `start` has returned
            await asyncio.sleep(0)
        return await self.run()

    async def run(self) -> Any:
        return await self.invoke(self._fn, self._args)

    def outcome(self, task: asyncio.Task[Any]) -> tuple[Outcome, BaseException | None]:
        error: BaseException | None
        try:
            error = task.exception()
        except asyncio.CancelledError as cancellation:
            error = None if self.cut or self.dismissed else cancellation
        if self.cut:
            return Outcome.CANCELLED, error
        if error is not None:
            return Outcome.FAILED, error
        return Outcome.CLOSED if task.cancelled() else Outcome.COMPLETED, None


class Spawned(SharedFuture, asyncio.Future[T]):  # type: ignore[override]
    """The result of spawned work. Cancelling a task that awaits it leaves the work running."""

    def __init__(self, call: Call, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(loop=loop)
        self._call = call
        self._ended = threading.Event()

    def __await__(self) -> Generator[Any, None, T]:
        if not self.done():
            yield from asyncio.wait([self]).__await__()
        return self.result()

    __iter__ = __await__

    def cancel(self, msg: object = None) -> bool:
        """Ask the work to stop, from any thread. The future is done once it has."""
        if self.done():
            return False
        self.get_loop().call_soon_threadsafe(self._call.dismiss)
        return True

    def result_sync(self, timeout: float | None = None) -> T:
        """Wait for the result in a thread other than the event loop's."""
        if not self._ended.wait(timeout):
            raise TimeoutError(f"{self._call.name} is still running")
        return self.result()

    def _follow(self, task: asyncio.Task[T]) -> None:
        if task.cancelled():
            super().cancel()
        elif (error := task.exception()) is not None:
            self.set_exception(error)
            self.exception()  # it has been logged; asyncio need not do so again
        else:
            self.set_result(task.result())
        self._ended.set()

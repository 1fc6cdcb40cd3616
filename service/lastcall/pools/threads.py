"""The pool for blocking code. Its threads are daemons, so a stuck one cannot hold the process."""

import concurrent.futures
import inspect
import os
import threading
import time
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, TypeVar, Unpack, cast

from lastcall.core.arguments import integer
from lastcall.core.calls import require_callable
from lastcall.core.errors import Rejected
from lastcall.core.internals import running_loop
from lastcall.pools.engine import State
from lastcall.pools.membership import join
from lastcall.pools.options import Keywords, OnFull, Options
from lastcall.pools.pool import Pool
from lastcall.pools.submission import Item, Submission
from lastcall.pools.thread_engine import ThreadEngine

T = TypeVar("T")
Future = concurrent.futures.Future


class ThreadPool(Pool[Future[Any]], concurrent.futures.ThreadPoolExecutor):
    """Runs plain functions in a bounded number of threads. Every method is safe in any thread.

    It shares no code with `ThreadPoolExecutor`, but `loop.set_default_executor` takes only those.
    """

    _engine: ThreadEngine

    def __init__(
        self,
        core: int | None = None,
        max_workers: int | None = None,
        *,
        thread_factory: Callable[..., threading.Thread] = threading.Thread,
        thread_name_prefix: str = "",
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        **options: Unpack[Keywords],
    ) -> None:
        """`thread_factory(target=, name=)` returns a thread that has not been started."""
        size = min(32, (os.cpu_count() or 1) + 4)
        read = Options(core, max_workers, options, size, thread_name_prefix or "threads")
        for name, hook in {**options, "initializer": initializer}.items():
            if inspect.iscoroutinefunction(hook):
                raise TypeError(f"A ThreadPool's {name} must be a plain function, not async")
        require_callable(thread_factory)
        initialize = (lambda: None) if initializer is None else partial(initializer, *initargs)
        self._engine = ThreadEngine(read, thread_factory, thread_name_prefix, initialize)
        join(self._engine, owned=True)

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """On an event loop's thread, raises `Rejected` where `on_full` would block it.

        Also raises it if the pool is shut down, or is full and `on_full` says so. Raises
        `BrokenThreadPool` if the initializer has failed.
        """
        item, options = self._new(fn, args, kwargs), self._engine.options
        self._admit_blocking(item, options.on_full, options.wait_timeout)
        return cast("Future[T]", item.future)

    async def run(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Submit and wait for the result, never blocking the loop, whatever `on_full` says.

        Raises `Rejected` if the pool is shut down, or is full and `on_full` says so.
        """
        return cast(T, await self._run(self._new(fn, args, kwargs)))

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """The standard one: it submits every item, or stays `buffersize` ahead of its reader.

        Raises as `submit` does, and `TimeoutError` for a result that is not there by `timeout`.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        ahead = None if buffersize is None else integer("buffersize", buffersize)
        calls, unread = zip(*iterables, strict=False), deque[Future[T]]()

        def left() -> float | None:
            return None if deadline is None else max(0.0, deadline - time.monotonic())

        def submit(count: int | None) -> None:
            for args in islice(calls, count):
                item = self._new(fn, args, {})
                try:
                    self._admit_blocking(item, "wait", left())
                except Rejected:
                    if timeout is None or self.state is not State.RUNNING or running_loop():
                        raise
                    raise TimeoutError from None
                unread.append(item.future)

        def cancel() -> None:
            for future in reversed(unread):
                future.cancel()

        def results() -> Iterator[T]:
            try:
                while unread:
                    unread[0].result(left())
                    submit(1)
                    yield unread.popleft().result()  # no variable keeps it from being freed
            finally:
                cancel()

        unread.extend(self.submit(fn, *args) for args in islice(calls, 1))  # `on_full` decides
        try:
            submit(ahead and ahead - 1)
        except BaseException:
            cancel()
            raise
        return results()

    def amap(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any] | AsyncIterable[Any],
        buffersize: int | None = None,
    ) -> AsyncIterator[T]:
        """`map` for `async for`, with at most `buffersize` results unread.

        Raises `Rejected` if the pool is shut down, or is full and `on_full` says so.
        """
        return self._stream(fn, iterables, buffersize, ordered=True)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """The standard one, except that it does not wait for work that a drain has abandoned.

        Raises `RuntimeError` if one of the pool's own threads asks to wait.
        """
        engine = self._engine
        engine.shutdown(now=cancel_futures, cancel=True)
        if not wait or engine.abandoned:
            return
        with engine.lock:
            threads = [*engine.threads]
        inside = [*threads, *(item.thread for item in engine.pending.copy())]
        if threading.current_thread() in inside:
            raise RuntimeError(f"{engine.label} cannot wait for itself; use shutdown(wait=False)")
        engine.terminated.wait_sync()
        for thread in threads:
            thread.join()

    def _admit_blocking(self, item: Item, on_full: OnFull, timeout: float | None) -> None:
        """`_admit`, for a caller that has a thread to itself."""
        engine = self._engine
        if on_full in ("wait", "caller_runs") and running_loop():
            on_full = partial(self._refuse_to_block, on_full)
        if engine.offer(item, on_full):
            return
        if on_full == "wait":
            with engine.waiting_for_room(item) as room:
                room.wait_sync(timeout)
        elif not callable(on_full):
            engine.execute(None, item)
            # Through the base class, as this look does not count as reading the error.
            error = None if item.future.cancelled() else Future.exception(item.future)
            if isinstance(error, KeyboardInterrupt):
                raise error  # it was meant for the caller
        else:
            chosen = None
            try:
                chosen = self._policy(item, on_full(item.submission))
            finally:
                if not chosen:
                    engine.drop(item, engine.reject(item, "is full"))
            if chosen:
                self._admit_blocking(item, chosen, timeout)

    def _refuse_to_block(self, policy: object, call: Submission) -> None:
        raise Rejected(
            f"{call.name} was not started: pool {self.name} is full, and {policy!r} would "
            "block the event loop. Use `await pool.run(...)` or `pool.amap(...)` there"
        )

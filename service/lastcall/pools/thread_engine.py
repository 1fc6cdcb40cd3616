"""A ThreadPool's threads and futures."""

import asyncio
import atexit
import gc
import inspect
import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor, Future
from concurrent.futures.thread import BrokenThreadPool
from contextlib import suppress
from functools import cache, partial
from itertools import count
from typing import Any

from lastcall.core.calls import require_callable
from lastcall.core.context import ORIGIN
from lastcall.core.errors import Rejected
from lastcall.core.events import logger
from lastcall.core.internals import running_loop
from lastcall.core.own_threads import OwnThread
from lastcall.core.token import set_token
from lastcall.pools.engine import Engine
from lastcall.pools.options import Options
from lastcall.pools.submission import Item, for_asyncio


class ThreadFuture(Future[Any]):
    """The standard one, which also tells its pool when it is cancelled or its error is read."""

    has_unread_error = False

    def __init__(self, engine: Engine, item: Item) -> None:
        super().__init__()
        self._engine = engine
        self._item: Item | None = item  # until it starts or is dropped

    def cancel(self) -> bool:
        if (item := self._item) and self._engine.withdraw(item):
            self._engine.drop(item, None)
        return super().cancel()

    def result(self, timeout: float | None = None) -> Any:
        try:
            return super().result(timeout)
        finally:
            if self.has_unread_error and self.done():
                self.has_unread_error = False
            del self  # or the error's traceback would lead back to the error

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        self.has_unread_error = False
        return error


class Inbox:
    """Holds a worker's next work. Before Python 3.13, `SimpleQueue.get` can miss its timeout."""

    def __init__(self, item: Item) -> None:
        self.item: Item | None = item
        self.empty = threading.Lock()


_engines: "weakref.WeakSet[ThreadEngine]" = weakref.WeakSet()
os.register_at_fork(after_in_child=_engines.clear)  # A child has none of their threads.


@atexit.register
def _finish_at_exit() -> None:
    """Wait for the work that no drain accounts for, as `ThreadPoolExecutor` does for its own."""
    # Work in one pool may still submit to another, so none is shut down.
    while busy := [e for e in _engines if e.pending and not (e.member and e.member.accounts())]:
        for engine in busy:
            set_token(engine.end_of_series, "the exit")
            if late := [item for item in engine.delayed.copy() if engine.withdraw(item)]:
                logger.warning("The exit drops %d delayed calls of %s", len(late), engine.label)
                for item in late:
                    engine.drop(item, None)
        time.sleep(0.005)


_starting_timers = threading.Lock()


@cache
def _timer_loop(pid: int) -> asyncio.AbstractEventLoop:
    """Keeps time for every ThreadPool, which may have no event loop of the user's to rely on."""
    loop = asyncio.SelectorEventLoop()
    OwnThread(target=loop.run_forever, name="lastcall-timers", daemon=True).start()
    return loop


class ThreadEngine(Engine):
    def __init__(
        self,
        options: Options,
        factory: Callable[..., threading.Thread],
        prefix: str,
        initialize: Callable[[], object],
    ) -> None:
        self.threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self._factory = factory
        self._prefix = prefix
        self._initialize = initialize
        self._serials = count()
        self._broken = False
        super().__init__(options)
        _engines.add(self)

    def new_future(self, item: Item) -> ThreadFuture:
        require_callable(item.fn)
        self._require_unbroken()
        if inspect.iscoroutinefunction(item.fn):
            raise TypeError(f"{item.name} is async, so give it to a TaskPool, not a ThreadPool")
        return ThreadFuture(self, item)

    def timer_loop(self) -> asyncio.AbstractEventLoop:
        with _starting_timers:
            return _timer_loop(os.getpid())

    def start_timed(self, series: Coroutine[Any, Any, None]) -> Future[None]:
        return asyncio.run_coroutine_threadsafe(series, self.timer_loop())

    def awaitable(self, item: Item) -> asyncio.Future[Any]:
        """Unlike `asyncio.wrap_future`, it is safe with whatever the work may raise."""
        loop, name = asyncio.get_running_loop(), item.name
        copy = loop.create_future()

        # A future keeps its callbacks, so these do not refer to it: that would be a cycle.
        def settle(source: Future[Any]) -> None:
            if copy.done():
                return
            if source.cancelled():
                copy.cancel()
            elif (error := source.exception()) is not None:
                copy.set_exception(for_asyncio(name, error))
            else:
                copy.set_result(source.result())

        def ended(source: Future[Any]) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(settle, source)

        copy.add_done_callback(lambda _: copy.cancelled() and item.future.cancel())
        item.future.add_done_callback(ended)
        return copy

    def start(self, item: Item, *, as_worker: bool) -> None:
        work = partial(self._work, Inbox(item)) if as_worker else partial(self.execute, None, item)

        def run() -> None:
            try:
                self._initialize()
            except BaseException:
                self._broken = True  # the thread lives on, to fail the work that waits
                log = logging.getLogger("concurrent.futures")
                log.critical("The initializer of %s failed", self.label, exc_info=True)
            work()

        prefix, serial = self._prefix, next(self._serials)
        name = f"{prefix}_{serial}" if prefix else f"{self.options.name}-{serial + 1}"
        thread = self._factory(target=run, name=name)
        thread.daemon = True
        with self.lock:
            thread.start()
            self.threads.add(thread)

    def _require_unbroken(self) -> None:
        if self._broken:
            raise BrokenThreadPool(f"{self.label} runs nothing more, since its initializer failed")

    def is_default_executor(self, loop: asyncio.AbstractEventLoop) -> bool:
        """No loop says which it has, and uvloop's keeps it where only the collector sees it."""
        held = [*gc.get_referents(loop), *getattr(loop, "__dict__", {}).values()]
        return any(vars(each).get("_engine") is self for each in held if isinstance(each, Executor))

    def hand_over(self, worker: Inbox, item: Item | None) -> None:
        worker.item = item
        worker.empty.release()

    def _work(self, inbox: Inbox) -> None:
        while True:
            spare = self.workers > self.options.core
            if not inbox.empty.acquire(True, self.options.keep_alive if spare else -1):
                self.retire()
                continue
            item, inbox.item = inbox.item, None
            if not item:
                return
            while item:
                item = self.execute(inbox, item)

    def execute(self, worker: Inbox | None, item: Item) -> Item | None:
        """Returns what `worker` is to run next."""
        future = item.future
        future._item = None
        if not future.set_running_or_notify_cancel():
            item.dismissed = True
            following = self.finish(worker, "cancelled")
            self.forget(item)
            return following
        item.thread = threading.current_thread()
        if (origin := self.origin) and item.context.get(ORIGIN) is not origin:
            item.context.run(ORIGIN.set, origin)
        try:
            self._require_unbroken()
            result = item.context.run(self._call_with_hooks, item)
        except BaseException as error:
            item.context.run(self._call_hook, "on_error", item.submission, error)
            following = self.finish(worker, "failed")
            future.has_unread_error = not self.options.on_error
            self._deliver(item, future.set_exception, error)
            del item, future  # the error's traceback holds this frame
        else:
            following = self.finish(worker, "completed")
            self._deliver(item, future.set_result, result)
        return following

    def _deliver(self, item: Item, settle: Callable[[Any], None], value: object) -> None:
        try:
            # The future's callbacks are part of the work, and may submit more during a drain.
            item.context.run(settle, value)
        except BaseException:
            logger.exception("A callback of %s failed", item.name)
        self.forget(item)

    def _call_with_hooks(self, item: Item) -> Any:
        if self.options.before_run:
            self.options.before_run(item.submission)
        try:
            result = item.fn(*item.args, **item.kwargs)
        except BaseException as error:
            self._call_hook("after_run", item.submission, error)
            raise
        if self.options.after_run:
            self._call_hook("after_run", item.submission, None)
        return result

    def _call_hook(self, name: str, *args: object) -> None:
        try:
            if hook := getattr(self.options, name):
                hook(*args)
        except BaseException:
            logger.exception("The %s hook of %s failed", name, self.label)

    def fail(self, item: Item, error: Rejected | None) -> None:
        future = item.future
        future._item, item.thread = None, threading.current_thread()
        try:
            if not error:
                future.cancel()
            # Only this call tells `concurrent.futures.wait` of a cancellation.
            if (future.cancelled() or not future.done()) and future.set_running_or_notify_cancel():
                future.set_exception(error)
        finally:
            self.forget(item)

    def run_on_terminated(self, item: Item) -> None:
        def run() -> None:
            item.thread = threading.current_thread()
            self._call_hook("on_terminated")
            self.forget(item)

        if running_loop():
            threading.Thread(target=run, name=f"{self.options.name}-end", daemon=True).start()
        else:
            run()

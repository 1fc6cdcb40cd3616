"""A lifecycle on the test's own event loop. It takes no signals and leaves logging alone."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from lastcall.asgi.probes import ProbePaths
from lastcall.census.census import Census
from lastcall.core.budget import UNWIND
from lastcall.core.context import ONLOOKERS, ORIGIN, origin_of
from lastcall.core.errors import SettingsError
from lastcall.core.events import Event, PhaseBegan
from lastcall.core.lifecycle import Lifecycle
from lastcall.core.report import Report
from lastcall.core.runtime import Runtime
from lastcall.core.waiting import own_task
from lastcall.parent.settings import Settings
from lastcall.server.config import Config
from lastcall.server.guest import Guest
from lastcall.server.http import HttpServer
from lastcall.server.parents import alone
from lastcall.server.resolve import resolve


class Running:
    """A lifecycle under test."""

    def __init__(self, runtime: Runtime, main: Coroutine[Any, Any, Report]) -> None:
        self.life = runtime.part(Lifecycle)
        self.url = ""  # set by `serving`
        self._runtime = runtime
        self._main = own_task(main, runtime.untracked.context())
        self._seen = False

    async def stop(self, reason: str = "test") -> Report:
        """Drain as SIGTERM would, and return the report."""
        self.life.request_stop(reason)
        return await self.wait()

    async def wait(self) -> Report:
        """Wait for a drain that something else begins, and return the report."""
        self._seen = True
        ONLOOKERS.add(task := asyncio.current_task())
        try:
            return await asyncio.shield(self._main)
        finally:
            ONLOOKERS.discard(task)

    async def _close(self, error: type[BaseException] | None, *_: object) -> None:
        """If the block raised an `error`, that is the one to show."""
        seen, runtime = self._seen, self._runtime
        report = await self.stop()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        own = [task for task in tasks if origin_of(task) in (runtime.tracked, runtime.untracked)]
        idle = set(own).difference(*(ledger.abandoned for ledger in runtime.ledgers.values()))
        if idle := {task for task in idle if task.cancel()}:
            await asyncio.wait(idle, timeout=UNWIND)
        if not (seen or error or report.clean):
            raise AssertionError(str(report))


@asynccontextmanager
async def running(**settings: object) -> AsyncIterator[Running]:
    """A lifecycle with no server, which `lastcall.current()` gives inside the block.

    Leaving the block drains it, and fails if that is not clean and the test never saw the report.
    """
    own = Settings.load(settings, notice=0)
    guest = Guest(own, alone(own, "127.0.0.1"), asyncio.get_running_loop())
    runtime = guest.runtime
    runtime.part(ProbePaths).follow(own)
    runtime.ready()
    handle = Running(runtime, guest.drain(Census(runtime, own)))
    async with AsyncExitStack() as stack:
        stack.push_async_exit(handle._close)
        stack.callback(ORIGIN.reset, ORIGIN.set(runtime.untracked))
        yield handle


@asynccontextmanager
async def serving(app: Callable[..., Any] | str, **settings: Any) -> AsyncIterator[Running]:
    """Serve `app` on a free loopback port, with the keywords of `lastcall.serve`.

    Leaving the block drains it, and fails if that is not clean and the test never saw the report.
    Raises `RuntimeError` if the app's start-up fails.
    """
    own, keywords = resolve({"port": 0, **settings}, http=True)
    if settings.get("reload") or (settings.get("workers") and keywords["workers"] > 1):
        raise SettingsError("workers need processes of their own; use lastcall.testing.Process")
    config = Config(app, **{"log_config": None, **keywords, "workers": 1, "reload": False})
    guest = Guest(own, alone(own, config.host), asyncio.get_running_loop())
    runtime, server, started = guest.runtime, HttpServer(config, guest), asyncio.Event()

    def on_event(event: Event) -> None:
        if isinstance(event, PhaseBegan):
            started.set()

    runtime.listeners.append(on_event)
    handle = Running(runtime, server.run())
    handle._main.add_done_callback(lambda _: started.set())
    async with AsyncExitStack() as stack:
        stack.push_async_exit(handle._close)
        await started.wait()
        if (error := runtime.startup_error) is not None:
            await handle.wait()
            raise RuntimeError(f"Start-up failed: {error}") from error
        handle.url = server.url
        yield handle

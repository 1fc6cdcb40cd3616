"""One run of a `lastcall.Server`, on a loop and in a program that are somebody else's."""

import asyncio
import atexit
import signal
import socket
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set
from typing import Any

import uvicorn

from lastcall.asgi import sse_starlette
from lastcall.core.context import APP_PACKAGES, ONLOOKERS
from lastcall.core.events import Event, PhaseBegan, logger
from lastcall.core.internals import hide
from lastcall.core.phases import Phase
from lastcall.core.report import ExitCode
from lastcall.core.runtime import Runtime
from lastcall.core.token import wake
from lastcall.core.waiting import first_of, own_task
from lastcall.logs.setup import follow_server_logger
from lastcall.logs.streams import protect_streams, wait_for_reader_of_data
from lastcall.parent.settings import Settings
from lastcall.server import internals
from lastcall.server.guest import Guest
from lastcall.server.http import HttpServer
from lastcall.server.options import ALIASES
from lastcall.server.parents import Parent, alone, join

_TICK = 0.1  # as uvicorn's, which subclasses count on


def read_settings(
    config: uvicorn.Config, given: Mapping[str, object], parent: Parent | None
) -> Settings:
    aliased = {name: float(getattr(config, alias, 0) or 0) for alias, name in ALIASES.items()}
    parents = parent.settings if parent else None
    return Settings.load(given, parents, **{k: v for k, v in aliased.items() if v})


class Embedded(HttpServer):
    def __init__(
        self,
        server: Any,
        given: Mapping[str, object],
        starter: str | None,
        sockets: list[socket.socket] | None,
        *,
        is_driven: bool,
    ) -> None:
        """`is_driven` says that `serve` is running, and so will call `shutdown` at a stop."""
        config, loop = server.config, asyncio.get_running_loop()
        module = config.app.partition(":")[0] if isinstance(config.app, str) else ""
        APP_PACKAGES.update(filter(None, (starter, module.partition(".")[0])))
        follow_server_logger()
        parent = join()
        settings = read_settings(config, given, parent)
        if parent:
            protect_streams(data=("stdout", "stderr"))  # they are the program's, until a stop
            atexit.register(wait_for_reader_of_data)
            parent.link.send("sidecars", getattr(sys.modules.get("lastcall_boot"), "SIDECARS", []))
        shared = [getattr(each, "sock", each) for each in sockets or ()]  # gunicorn wraps them
        guest = Guest(settings, parent or alone(settings, config.host), loop, shared)
        if parent:
            atexit.register(guest.say_exiting)
        super().__init__(config, guest, own_queue=True)
        self._server, self._is_driven = server, is_driven
        self._app_state = getattr(getattr(server, "lifespan", None), "state", self._app_state)
        self._began: asyncio.Future[None] = loop.create_future()
        self._shut_down: asyncio.Future[None] = loop.create_future()
        server.server_state.connections = _Connections(self._open_connections)
        self.runtime.listeners.append(self._tell_server)
        self._onlookers = {asyncio.current_task(), threading.current_thread()}
        ONLOOKERS.update(self._onlookers)
        hide(task := own_task(self.run(), self.runtime.untracked.context()))
        self._task = task

    async def start(self) -> list[socket.socket]:
        """Returns the sockets that it has opened. Exits, as uvicorn does, if it cannot start."""
        server = self._server
        self._task.add_done_callback(lambda _: wake(self._began))
        await asyncio.shield(self._began)
        server.servers = [_Listening(self)]
        server.started = bool(self.listeners)
        if not server.started:
            await self.stop()
            server.should_exit = True
            if self.runtime.startup_error is not None:
                sys.exit(ExitCode.STARTUP_FAILED)
            server.started = True  # or `uvicorn.run` would take a stop for a failure
            return []
        logger.info("Application startup complete.")  # which people's tools wait for
        return [] if self._given else self.sockets

    async def tick(self) -> bool:
        """Returns whether a stop has begun."""
        if self._connections:
            self._server.server_state.total_requests = self._connections.service.answered
        return await self.runtime.tokens[Phase.NOTICE].sleep(_TICK)

    async def stop(self) -> None:
        """A cancellation waits for the drain, and is then passed on."""
        server, runtime, cancelled = self._server, self.runtime, None
        self._onlookers.add(asyncio.current_task())
        signum = internals.captured_signal(server)  # a program's own handler gave it
        runtime.request_stop(signal.Signals(signum).name if signum else "should_exit", signum)
        wake(self._shut_down)
        while not self._task.done():
            ONLOOKERS.update(self._onlookers)  # again, if a server beside it has ended
            if server.force_exit:
                runtime.hurry()
            try:
                await uvicorn.Server.on_tick(server, 0)  # gunicorn's heartbeat is in it
                await asyncio.wait([self._task], timeout=_TICK)
            except asyncio.CancelledError as error:
                cancelled = error
        ONLOOKERS.difference_update(self._onlookers)
        server.report = self._task.result()
        if cancelled:
            raise cancelled

    def _open_connections(self) -> list[Collection[object]]:
        """None once it is to exit, or a subclass would wait for what only the drain closes."""
        if self._server.should_exit or not self._connections:
            return []
        return [self._connections.service.members, self._websockets.open]

    def _tell_server(self, event: Event) -> None:
        if isinstance(event, PhaseBegan):
            wake(self._began)
            if event.phase is Phase.NOTICE:
                sse_starlette.keep_streams_open()
                self._server.should_exit = True

    async def serve_notice(self, runtime: Runtime) -> None:
        """What a subclass does before it calls `shutdown` may count on the server's being up."""
        await super().serve_notice(runtime)
        assert runtime.stop
        latest = runtime.stop.at + runtime.budget.cancel_by(Phase.REQUESTS) / 2
        if self._is_driven:
            await first_of(runtime.clock, latest, self._shut_down, runtime.hurried)

    def handle_exit(self) -> None:
        if self.guest.ending and not internals.captured_signal(self._server):
            self._server.handle_exit(signal.SIGTERM, None)


class _Connections(Set[object]):
    """Stands for `server_state.connections`, which programs count."""

    def __init__(self, parts: Callable[[], list[Collection[object]]]) -> None:
        self._parts = parts

    def __len__(self) -> int:
        return sum(map(len, self._parts()))

    def __iter__(self) -> Iterator[object]:
        return iter([each for part in self._parts() for each in part])

    def __contains__(self, connection: object) -> bool:
        return any(connection in part for part in self._parts())

    def copy(self) -> set[object]:
        return set(self)

    @classmethod
    def _from_iterable(cls, connections: Iterable[Any]) -> set[Any]:
        """What `-`, `|` and `&` give."""
        return set(connections)


class _Listening:
    """Stands for asyncio's `Server` in `servers`."""

    def __init__(self, run: Embedded) -> None:
        self._run = run

    @property
    def sockets(self) -> tuple[socket.socket, ...]:
        return tuple(each for each in self._run.sockets if each.fileno() != -1)

    def get_loop(self) -> asyncio.AbstractEventLoop:
        return self._run.runtime.loop

    def is_serving(self) -> bool:
        return bool(self.sockets)

    def close(self) -> None:
        self._closing = own_task(self._run.stop_listening())

    async def wait_closed(self) -> None:
        while self.sockets:
            await asyncio.sleep(_TICK / 10)

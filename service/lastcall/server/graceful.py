"""The lifecycle under a server that is not lastcall's: plain uvicorn, another, or a TestClient."""

import asyncio
import logging
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from types import MethodType
from typing import Any

from lastcall.asgi import sse_starlette
from lastcall.asgi.exchange import AGAIN
from lastcall.asgi.gate import Gate
from lastcall.asgi.lifespan import Lifespan, LifespanError
from lastcall.asgi.settings import AsgiSettings
from lastcall.asgi.types import App, Message, Receive, Scope, Send
from lastcall.asgi.websocket import WebSocket
from lastcall.census.census import Census
from lastcall.core.context import ORIGIN
from lastcall.core.drain import Drain, Intake
from lastcall.core.errors import SettingsError
from lastcall.core.events import logger
from lastcall.core.report import Report, Verdict
from lastcall.core.runtime import Runtime, find_runtime
from lastcall.core.waiting import own_task
from lastcall.logs.setup import follow_server_logger
from lastcall.parent.publisher import Publisher
from lastcall.parent.settings import Settings
from lastcall.server.guest import Guest
from lastcall.server.parents import join

_OF_THE_MIDDLEWARE = {each.name for each in fields(AsgiSettings)} - {"exit_code"} | {"report_url"}
_NEED_OUR_SERVER = {each.name for each in fields(Settings)} - _OF_THE_MIDDLEWARE
_SERVER_REACTION = 0.25  # uvicorn looks at its exit flag every 0.1 s


class Graceful:
    """Pure ASGI middleware. Keywords are the drain's settings, such as `tasks_timeout=10`.

    Inside `lastcall serve`, or inside another `Graceful`, it passes everything through. Raises
    `SettingsError` for a bad keyword, or one that only `lastcall serve` can honour.
    """

    def __init__(self, app: App, **settings: object) -> None:
        for name in sorted(settings.keys() & _NEED_OUR_SERVER):
            raise SettingsError(f"Graceful cannot honour {name}; that needs `lastcall serve`")
        self.app = app
        self._given = settings
        # Under another lifecycle the environment is that one's to read, together with its flags.
        self._settings = Settings() if find_runtime() else Settings.load(settings)
        self._runs: dict[asyncio.AbstractEventLoop, tuple[Runtime, Gate]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        loop = asyncio.get_running_loop()
        outer, own = find_runtime(), self._runs.get(loop)
        # A server can leak one request's context to the next, so `outer` may be this one's own.
        if outer and not (own and own[0] is outer):
            if self._given and scope["type"] == "lifespan":
                logger.warning(
                    "Graceful's settings (%s) are not used: the outer lifecycle's apply",
                    ", ".join(sorted(self._given)),
                )
            return await self.app(scope, receive, send)

        # A lifecycle stops once, so each start-up gets a new one, as does each event loop.
        guest, settings = None, self._settings
        if not own or scope["type"] == "lifespan":
            if scope["type"] == "lifespan" and (parent := join()):
                settings = Settings.load(self._given, parent.settings)
                guest = Guest(settings, parent, loop)
            runtime = guest.runtime if guest else Runtime(settings, loop)
            own = runtime, Gate(self.app, runtime, settings, raise_when_cut=True)
            alive = {key: each for key, each in self._runs.items() if not key.is_closed()}
            self._runs = {**alive, loop: own}
        runtime, gate = own
        token = ORIGIN.set(runtime.untracked)
        try:
            if scope["type"] == "lifespan":
                return await self._lifespan(runtime, guest, scope, receive, send)
            runtime.ready()
            return await gate(scope, receive, _closing_at_stop(scope, send, runtime))
        finally:
            ORIGIN.reset(token)

    async def _lifespan(
        self, runtime: Runtime, guest: Guest | None, scope: Scope, receive: Receive, send: Send
    ) -> None:
        lifespan = Lifespan(runtime)
        census = Census(runtime, guest.settings if guest else self._settings)
        drain = partial(guest.drain, census) if guest else partial(self._drain, runtime, census)
        if logging.getLogger("uvicorn").handlers and not logger.handlers:
            follow_server_logger()  # without a handler, Python would drop a clean stop's report
        await receive()
        try:
            await lifespan.start(self.app, scope)
        except (LifespanError, asyncio.CancelledError) as error:
            runtime.fail_startup(error)
            await drain()
            if isinstance(error, LifespanError):
                await send({"type": "lifespan.startup.failed", "message": "Start-up failed"})
                if isinstance(own := lifespan.error, Exception):
                    raise own from own.__cause__  # an app's tests expect the app's own error
            raise
        host = _HostServer(runtime)
        if host.has_signals:
            census.include_older_threads()
        draining = own_task(drain(host))
        runtime.ready()
        try:
            await send({"type": "lifespan.startup.complete"})
            await receive()
        finally:
            host.release()
            runtime.request_stop("lifespan shutdown", notice=False)
            report = await draining
        if report.verdict is Verdict.LOST:
            await send({"type": "lifespan.shutdown.failed", "message": "The stop lost work"})
            raise LifespanError(str(replace(report, exit_code=None)))
        await send({"type": "lifespan.shutdown.complete"})

    async def _drain(self, runtime: Runtime, census: Census, host: Intake | None = None) -> Report:
        """The exit code is the other server's to choose, so the report gives none."""
        report = replace(await Drain(runtime, census, host).run(), exit_code=None)
        Publisher(self._settings).publish(report, time.monotonic() + 1)
        return report


def _closing_at_stop(scope: Scope, send: Send, runtime: Runtime) -> Send:
    async def closing(message: Message) -> None:
        if (runtime.stop or runtime.cordoned) and message["type"] == "http.response.start":
            headers = [pair for pair in message.get("headers", ()) if pair[0] != b"connection"]
            message = {**message, "headers": [*headers, (b"connection", b"close")]}
        await send(message)

    return closing if scope.get("http_version", "1.1") == "1.1" else send


class _HostServer(Intake):
    """Takes the server's stop signals, and gives it one when `notice` is over.

    A server sends the lifespan's shutdown only after its requests have ended, which is too late
    for the stop token and for anything that ends a request.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._handlers: dict[int, Callable[..., Any]] = {}
        in_main_thread = threading.current_thread() is threading.main_thread()
        if not in_main_thread or not callable(signal.getsignal(signal.SIGTERM)):
            return  # no server is listening for signals here
        for signum in (signal.SIGTERM, signal.SIGINT):
            if callable(handler := signal.getsignal(signum)):
                self._handlers[signum] = handler
                # sse-starlette finds the server through the handler's `__self__`.
                owner = getattr(handler, "__self__", self)
                signal.signal(signum, MethodType(self._on_signal, owner))

    @property
    def has_signals(self) -> bool:
        return bool(self._handlers)

    def _on_signal(self, owner: object, signum: int, frame: object) -> None:
        if self._runtime.stop and signum == signal.SIGINT:
            self._runtime.hurry()
        name = signal.Signals(signum).name
        self._runtime.loop.call_soon_threadsafe(self._runtime.request_stop, name, signum)

    def release(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    async def finish(self) -> None:
        if not self._handlers:
            return
        # A server that hears of the stop closes its WebSockets at once, so they are closed first.
        active = self._runtime.requests.active
        for socket in [each for each in active if isinstance(each, WebSocket)]:
            while socket.is_open and socket in active:
                await asyncio.sleep(AGAIN)
        self.hang_up()
        # Until it has acted on that the server accepts, and those requests must be served.
        await asyncio.sleep(_SERVER_REACTION)

    def hang_up(self) -> None:
        assert self._runtime.stop
        if self._handlers:
            self.release()
            sse_starlette.keep_streams_open()
            signal.raise_signal(self._runtime.stop.signum or signal.SIGTERM)

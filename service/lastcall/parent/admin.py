"""The admin port: probes, metrics and status, all read-only.

It opens before the app starts, closes after the drain, and has a thread and a loop of its own.
"""

import asyncio
import json
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from socket import socket

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from lastcall.asgi.probes import phase_response, readiness_response
from lastcall.asgi.responses import Response, problem
from lastcall.asgi.types import Receive, Scope, Send
from lastcall.core.checks import results_from
from lastcall.core.events import logger
from lastcall.core.own_threads import in_thread
from lastcall.http.connections import Connections
from lastcall.http.listener import Listener, bind_tcp, url_of
from lastcall.http.service import Options
from lastcall.parent.guests import Guests
from lastcall.parent.metrics import Page
from lastcall.parent.overview import ask_all, ask_any, status

_PROBE = 5.0

Headers = list[tuple[str, str]]


class AdminPort:
    def __init__(self, host: str, port: int, guests: Guests) -> None:
        """Raises `StartupError` if it cannot listen."""
        self._guests = guests
        self._page = Page(guests)
        self._closed: Future[None] = Future()
        settings = guests.settings
        self._routes: dict[str, Callable[[Headers], Response]] = {
            settings.livez_path or "/livez": self._liveness,
            settings.readyz_path or "/readyz": self._readiness,
            "/metrics": self._metrics,
            "/status": self._status,
        }
        sockets = bind_tcp(host, port, 128)
        for sock in sockets:
            logger.info("Admin port on %s", url_of(sock, tls=False))
        self._thread = in_thread(self._run, sockets)

    def _run(self, sockets: list[socket]) -> None:
        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            runner.run(self._serve(sockets))

    def close(self) -> None:
        self._closed.set_result(None)
        self._thread.join(0.1)

    async def _serve(self, sockets: list[socket]) -> None:
        connections = Connections(Options(app=self._app, is_probe=lambda scope: True))
        listeners = [Listener(sock, connections.accepted, shared=False) for sock in sockets]
        await asyncio.wrap_future(self._closed)
        for listener in listeners:
            listener.close()
        connections.abort()
        await asyncio.sleep(0)

    async def _app(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] not in self._routes:
            response = problem(404, f"The admin port serves {', '.join(self._routes)}")
        elif scope["method"] not in ("GET", "HEAD"):
            response = problem(405, "The admin port is read-only", headers={"allow": "GET, HEAD"})
        else:
            headers = [(name.decode(), value.decode("latin-1")) for name, value in scope["headers"]]
            answer: Future[Response] = Future()
            answer.set_running_or_notify_cancel()
            in_thread(self._answer, partial(self._routes[scope["path"]], headers), answer)
            response = await asyncio.wrap_future(answer)
        await response.send_to(send)

    def _answer(self, route: Callable[[], Response], answer: Future[Response]) -> None:
        try:
            with self._guests.lock:
                answer.set_result(route())
        except Exception as error:
            answer.set_exception(error)

    def _liveness(self, headers: Headers) -> Response:
        """While they run, the guests are well if the event loop of any of them turns."""
        well = ask_any(self._guests, "ping", None, _PROBE) or not self._guests.serving
        return phase_response(self._guests.phase, 200 if well else 503)

    def _readiness(self, headers: Headers) -> Response:
        """The first guest to answer says what the app's own route does."""
        guests = self._guests

        def response(own: int) -> Response:
            checks = results_from(guests.checks)
            return readiness_response(guests.phase, guests.cordoned, checks, own)

        if response(200).status != 200:
            return response(503)
        return response(ask_any(guests, "ready", headers, _PROBE) or 503)

    def _metrics(self, headers: Headers) -> Response:
        ask_all(self._guests, "metrics")
        return Response(200, generate_latest(self._page), CONTENT_TYPE_LATEST)

    def _status(self, headers: Headers) -> Response:
        return Response(200, json.dumps(status(self._guests, "status"), indent=2).encode())

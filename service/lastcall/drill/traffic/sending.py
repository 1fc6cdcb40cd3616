"""Sends a load. Each request is due at a set time, and its latency counts from then."""

import asyncio
import itertools
import secrets
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

from lastcall.drill.clients.client import Client, Fate, Outcome
from lastcall.drill.clients.connection import Router
from lastcall.drill.clients.request import UNIQUE
from lastcall.drill.clients.websocket import WebSocket
from lastcall.drill.errors import DrillError
from lastcall.drill.traffic.load import Kind, Load, Route
from lastcall.drill.traffic.tally import Receipt, Tally
from lastcall.drill.traffic.templates import Unfilled

GOOD_CLOSES = (1000, 1001, 1012)
_STREAMS = 4  # clients to a connection of HTTP/2
_PAUSE = 0.1  # between a socket's messages, and at least between two tries to connect


async def set_up(load: Load, router: Router) -> None:
    with closing(load.client(router)) as client:
        for request in load.setup:
            outcome = await client.send(request, secrets.token_hex(4))
            if not load.succeeded(outcome):
                why = outcome.detail or f"status {outcome.status}"
                raise DrillError(f"--setup {request} failed ({why})", outcome.text[:1000])


class Traffic:
    def __init__(self, tally: Tally, router: Router) -> None:
        self._tally = tally
        self._load = tally.load
        self._router = router
        run = secrets.token_hex(4)
        # Of one length, so that a search for one value never finds another.
        self._uniques = (f"{run}-{number:06x}" for number in itertools.count())
        self._turns = itertools.count()
        self._resting: set[asyncio.Task[Any]] = set()
        self._stopping = False
        self._echoing: set[Route] = set()  # WebSockets whose answers repeat a message's {unique}

    @asynccontextmanager
    async def flowing(self) -> AsyncIterator[None]:
        """Sends while the block runs. Its end waits for the requests and messages in flight."""
        load, tally = self._load, self._tally
        mix = [each for each in load.routes if each.kind is Kind.HTTP for _ in range(each.weight)]
        takers = range(load.connections if mix else 0)
        streams = _STREAMS if load.http2 else 1
        shared = [load.client(self._router) for _ in takers[::streams]]
        try:
            # A client that crashes would leave requests uncounted, so it ends the drill.
            async with asyncio.TaskGroup() as clients:
                for number in takers:
                    clients.create_task(self._take_turns(mix, shared[number // streams]))
                for route in (each for each in load.routes if each.kind is not Kind.HTTP):
                    for number in range(load.sockets):
                        clients.create_task(self._stay_connected(route, number / load.sockets))
                yield
                self._stopping = True
                tally.ended = time.monotonic()
                for client in self._resting:
                    client.cancel()
        finally:
            for each in shared:
                each.close()

    @contextmanager
    def _at_rest(self) -> Iterator[None]:
        """Nothing is in flight in the block, so the end of the load may cancel it."""
        if self._stopping:
            raise asyncio.CancelledError
        task = asyncio.current_task()
        assert task
        self._resting.add(task)
        try:
            yield
        finally:
            self._resting.remove(task)

    async def _rest_until(self, moment: float) -> None:
        with self._at_rest():
            await asyncio.sleep(max(0, moment - time.monotonic()))

    def _count(
        self, route: Route, outcome: Outcome, sent: float, unique: str = "", due: float = 0
    ) -> None:
        now = time.monotonic()
        self._tally.add(route, due or sent, sent, now, outcome)
        if unique and (route.template or route.listed) and self._load.acknowledged(outcome):
            path = None
            try:
                if route.template:
                    path = route.template.fill(route.request, unique, outcome)
            except Unfilled as error:
                self._tally.routes[route].unfilled[str(error)] += 1
            self._tally.receipts.append(Receipt(route, now, unique, path))

    async def _take_turns(self, mix: list[Route], client: Client) -> None:
        for turn in self._turns:
            due = self._tally.began + turn / self._load.rate
            await self._rest_until(due)
            route, unique, sent = mix[turn % len(mix)], next(self._uniques), time.monotonic()
            outcome = await client.send(route.request, unique)
            judged = outcome.fate is Fate.ANSWERED and outcome.status not in self._load.expect
            if judged and not route.matches(outcome):
                outcome.fate, outcome.detail = Fate.TRUNCATED, "no match for --expect-body"
            self._count(route, outcome, sent, unique, due)

    async def _stay_connected(self, route: Route, offset: float) -> None:
        watch = _Watch(self._tally, route)
        due = self._tally.began + offset * _PAUSE  # or all would send at the same moments
        while True:
            await self._rest_until(due)
            due = time.monotonic() + _PAUSE
            if route.kind is Kind.WEBSOCKET:
                with closing(WebSocket(self._router, timeout=self._load.timeout)) as socket:
                    await self._converse(route, socket, watch)
            else:
                with closing(self._load.client(self._router)) as client:
                    await self._subscribe(route, client, watch)
            watch.ended()

    async def _subscribe(self, route: Route, client: Client, watch: "_Watch") -> None:
        sent = time.monotonic()
        with self._at_rest():
            outcome = await client.send(route.request, next(self._uniques), watch.heard)
        if watch.is_open:
            fate = Fate.CLOSED if outcome.fate is Fate.ANSWERED else Fate.DROPPED
            detail = "ended cleanly" if fate is Fate.CLOSED else "broken off"
            outcome, sent = Outcome(fate, detail=detail, port=outcome.port), time.monotonic()
        self._count(route, outcome, sent)

    async def _converse(self, route: Route, socket: WebSocket, watch: "_Watch") -> None:
        sent = time.monotonic()
        handshake = await socket.send(route.request, next(self._uniques))
        if handshake.status != 101:
            self._count(route, handshake, sent)
            return
        watch.opened()
        while socket.close_code is None:
            # What comes unasked, such as a greeting, must not pass for the next answer.
            with self._at_rest(), suppress(TimeoutError):
                async with asyncio.timeout(None if route.request.body is None else _PAUSE):
                    while await socket.receive() is not None:
                        pass
            if socket.close_code is None:
                unique, sent = next(self._uniques), time.monotonic()
                try:
                    async with asyncio.timeout(self._load.timeout):
                        outcome = await self._ask(route, socket, unique)
                except TimeoutError:
                    self._count(route, Outcome(Fate.UNANSWERED, detail="no answer in time"), sent)
                    return  # A late answer would pass for that of the next message.
                self._count(route, replace(outcome, port=handshake.port), sent, unique)
        fate = Fate.CLOSED if socket.close_code in GOOD_CLOSES else Fate.DROPPED
        end = Outcome(fate, detail=f"close code {socket.close_code}", port=handshake.port)
        self._count(route, end, time.monotonic())

    async def _ask(self, route: Route, socket: WebSocket, unique: str) -> Outcome:
        socket.say((route.request.body or b"").decode().replace(UNIQUE, unique))
        while (reply := await socket.receive()) is not None:
            if unique.encode() in reply:
                self._echoing.add(route)
            elif route in self._echoing:
                continue  # It is about something else, such as another client's message.
            if route.matches(answer := Outcome(body=bytearray(reply))):
                return answer
        if socket.was_read or socket.close_code not in GOOD_CLOSES:
            return Outcome(Fate.UNANSWERED, detail="closed before its answer")
        return Outcome(Fate.CROSSED)


class _Watch:
    """Times the gaps that one client of a WebSocket or a subscription sees."""

    def __init__(self, tally: Tally, route: Route) -> None:
        self.is_open = False
        self._own = tally.routes[route]
        self._ended: float | None = None
        self._heard: float | None = None

    def opened(self) -> None:
        self.is_open = True
        self._own.successes += 1
        if self._ended:
            gap = time.monotonic() - self._ended
            self._own.longest_gap = max(self._own.longest_gap or 0, gap)

    def heard(self) -> None:
        if not self.is_open:
            self.opened()
            return
        now = time.monotonic()
        if self._heard:
            self._own.longest_silence = max(self._own.longest_silence or 0, now - self._heard)
        self._heard = now

    def ended(self) -> None:
        if self.is_open:
            self.is_open, self._ended = False, time.monotonic()

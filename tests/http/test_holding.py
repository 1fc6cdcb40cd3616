"""Under a heavy load whole responses are held for a moment, which must cost no client anything."""

import asyncio
import ssl
from contextlib import contextmanager
from random import Random

import pytest

from lastcall.http.connection import Connection
from lastcall.http.timeouts import TICK
from tests.core.virtual_time import in_virtual_time
from tests.http import traffic
from tests.http.rig import Wire, answer, connected, echo, settle
from tests.server.wire import request


@contextmanager
def crowd(app, count, *, rate, **options):
    """Wires to one server, which has lately answered `rate` requests a second."""
    with connected(app, **options) as first:
        service, sock = first.service, first.protocol.socket
        service.holding.tick(TICK, round(rate * TICK))
        yield [first, *(Wire(Connection(service, sock, None, None)) for _ in range(count - 1))]


async def written_as_each_app_returns(count, *, rate, prepare=lambda service: None, **options):
    written = []

    async def app(scope, receive, send):
        await answer(send)
        written.append(sum(bool(wire.writes) for wire in wires))

    with crowd(app, count, rate=rate, **options) as wires:
        prepare(wires[0].service)
        for wire in wires:
            wire.put(request("/"))
        await settle()
        assert [wire.statuses() for wire in wires] == [[200]] * count
    return written


@pytest.mark.parametrize(
    ("count", "rate", "written"),
    [(5, 3_500, [0, 0, 3, 3, 5]), (3, 1_500, [1, 2, 3]), (1, 50_000, [1])],
    ids=["a millisecond's worth", "a slower app", "a request that came alone"],
)
@in_virtual_time
async def test_how_many_are_held_follows_the_rate(count, rate, written):
    assert await written_as_each_app_returns(count, rate=rate) == written


@in_virtual_time
async def test_none_is_held_in_a_drain_or_over_tls_or_soon_after_the_loop_was_blocked():
    def drain(service):
        service.keep_alive = False

    def block(service):
        service.holding.tick(0.2, 2_000)
        service.holding.tick(TICK, 3_000)

    for prepare in (drain, block):
        assert await written_as_each_app_returns(3, rate=20_000, prepare=prepare) == [1, 2, 3]
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    assert await written_as_each_app_returns(3, rate=20_000, tls=tls) == [1, 2, 3]


@pytest.mark.parametrize("closes", [[], ["Connection: close"]], ids=["keep-alive", "close"])
@pytest.mark.parametrize("event", ["nothing", "eof", "abort", "drain", "request", "lost"])
@in_virtual_time
async def test_a_held_response_survives_whatever_comes_before_its_write(event, closes):
    async def app(scope, receive, send):
        if scope["path"] == "/":
            return await answer(send)
        assert not held.writes
        {
            "nothing": lambda: None,
            "eof": held.protocol.eof_received,
            "abort": held.protocol.abort,
            "drain": held.protocol.drain,
            "request": lambda: held.put(request("/")),
            "lost": lambda: held.protocol.connection_lost(None),
        }[event]()
        await asyncio.sleep(1)
        return await answer(send)

    with crowd(app, 2, rate=20_000) as (held, slow):
        held.put(request("/", headers=closes))
        slow.put(request("/slow"))
        await settle()
        expected = {"lost": 0, "request": 1 if closes else 2}.get(event, 1)
        assert (held.statuses(), held.losses) == ([200] * expected, [])
        await asyncio.sleep(2)
        assert slow.statuses() == [200]


@in_virtual_time
async def test_every_client_gets_the_same_bytes_whether_or_not_responses_are_held():
    async def received(seed, rate):
        random = Random(seed)
        with crowd(echo, 6, rate=rate) as wires:
            scripts = [traffic.split(random, traffic.stream(random)) for _ in wires]
            for step in range(max(map(len, scripts))):
                for wire, pieces in zip(wires, scripts, strict=True):
                    for piece in pieces[step : step + 1]:
                        wire.put(piece)
                await settle()
            return [(wire.received, wire.ended) for wire in wires]

    for seed in range(60):
        assert await received(seed, 50_000) == await received(seed, 0), seed

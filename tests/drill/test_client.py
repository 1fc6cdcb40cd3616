"""Each fate, from a server that misbehaves on purpose."""

import asyncio
import socket
import ssl
import struct
from contextlib import asynccontextmanager, closing, suppress

import pytest
import trustme
import uvloop

from lastcall.drill.clients.client import Fate
from lastcall.drill.clients.connection import LOOPBACK, Address
from lastcall.drill.clients.http1 import Http1Client as Client
from lastcall.drill.clients.request import Request
from lastcall.drill.options.platform import target_from
from lastcall.drill.replicas.child import reserved_port
from tests.drill.support import watched
from tests.polling import until

OK = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok"


@asynccontextmanager
async def answering(*answers, delay=0.0, tls=None):
    """Each connection gets `answers` in turn, one for each request, and is then closed."""
    seen, handlers = [], []

    async def handle(reader, writer):
        handlers.append(asyncio.current_task())
        with closing(writer), suppress(asyncio.IncompleteReadError, OSError):
            for answer in answers:
                seen.append(await reader.readuntil(b"\r\n\r\n"))
                await asyncio.sleep(delay)
                writer.write(answer)

    async with await asyncio.start_server(handle, LOOPBACK, 0, ssl=tls) as server:
        yield Address(*server.sockets[0].getsockname()), seen
        await asyncio.gather(*handlers)


@pytest.mark.parametrize(
    ("method", "answer", "fate"),
    [
        ("GET", OK, Fate.ANSWERED),
        ("GET", b"HTTP/1.1 103 Early Hints\r\n\r\n" + OK, Fate.ANSWERED),
        ("GET", b"HTTP/1.0 200 OK\r\n\r\nuntil the end", Fate.ANSWERED),
        ("HEAD", OK[:-2], Fate.ANSWERED),
        ("GET", OK.replace(b"200", b"503"), Fate.SERVER_ERROR),
        ("GET", OK.replace(b"200", b"503") + OK, Fate.SERVER_ERROR),
        ("GET", b"", Fate.RESET),
        ("GET", OK[:-1], Fate.RESET),
        ("GET", b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n", Fate.RESET),
        ("GET", b"nonsense", Fate.RESET),
    ],
)
async def test_fates(method, answer, fate):
    async with answering(answer) as (address, seen):
        with closing(Client(lambda: address, timeout=60)) as client:
            assert (await client.send(Request(method))).fate is fate
    assert len(seen) == 1


async def test_a_request_on_a_closing_connection_is_lost_and_not_sent_again():
    async with answering(OK, b"") as (address, seen):
        with closing(Client(lambda: address, timeout=60)) as client:
            first, second = await client.send(Request()), await client.send(Request())
    assert (first.fate, second.fate, len(seen)) == (Fate.ANSWERED, Fate.RESET, 2)
    assert second.reused


async def test_a_close_that_a_busy_loop_has_not_read_loses_nothing():
    loop = asyncio.get_running_loop()

    async def answer():
        connection, _ = await loop.sock_accept(listener)
        await loop.sock_recv(connection, 4096)
        connection.send(OK)
        return connection

    with socket.create_server((LOOPBACK, 0)) as listener:
        listener.setblocking(False)
        with closing(Client(lambda: Address(*listener.getsockname()), timeout=60)) as client:
            for _ in range(2):
                server = asyncio.create_task(answer())
                assert (await client.send(Request())).fate is Fate.ANSWERED
                server.result().close()


@pytest.mark.parametrize("turns", range(8))
def test_a_reset_at_any_turn_of_the_loop_is_a_fate(turns):
    async def send(listener):
        with closing(Client(lambda: Address(*listener.getsockname()), timeout=60)) as client:
            sending = asyncio.create_task(client.send(Request()))
            for _ in range(turns + 1):
                await asyncio.sleep(0)
            with listener.accept()[0] as connection:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            return await sending

    with socket.create_server((LOOPBACK, 0)) as listener:
        assert uvloop.run(send(listener)).fate is Fate.RESET


async def test_both_ends_of_a_long_body_are_kept():
    body = b"first" + b"." * 10_000_000 + b"last"
    async with answering(b"HTTP/1.0 200 OK\r\n\r\n" + body) as (address, _):
        with closing(Client(lambda: address, timeout=60)) as client:
            kept = (await client.send(Request())).body
    assert (kept[:5], kept[-4:]) == (b"first", b"last")
    assert len(kept) < 4_000_000


async def test_refused_and_timed_out():
    with reserved_port() as port:
        assert (await Client(lambda: Address(LOOPBACK, port)).send(Request())).fate is Fate.REFUSED
    async with answering(b"", OK) as (address, _):
        outcome = await Client(lambda: address, timeout=0.2).send(Request())
    assert outcome.fate is Fate.TIMED_OUT


async def test_latency_includes_queueing_and_a_missed_rate_is_told():
    flags = ["--path", "/{unique}", "--rate", "1000", "--connections", "1"]
    async with answering(*[OK] * 1000, delay=0.05) as (address, seen):
        result = await watched(address, *flags, enough=lambda: len(seen) >= 12)
    assert result.sent == len(set(seen))
    assert result.latency_ms["max"] > 500
    assert "did not keep its rate" in result.warnings[0]


@pytest.mark.parametrize(("status", "code"), [(b"200", 0), (b"401", 1), (b"500", 1)])
async def test_url_only_sends_and_counts(drill, status, code):
    async with answering(*[OK.replace(b"200", status)] * 1000) as (address, seen):
        url = f"http://{address}/orders?key=opensesame"
        drill.start("--url", url, "--timeout", "1m", "--connections", "60", ulimit="-Sn 40")
        await until(lambda: len(seen) >= 60 or drill.process.poll() is not None)
        drill.process.terminate()
        assert await asyncio.to_thread(drill.wait) == code, drill.output
    assert seen[0].startswith(b"GET /orders?key=opensesame HTTP/1.1\r\n")
    assert (drill.runs[0]["sent"], drill.runs[0]["request"]) == (len(seen), "GET /orders")


def test_more_connections_than_the_system_allows_are_bad_usage(drill):
    drill.start("shop:app", "--connections", "500", ulimit="-n 256")
    assert drill.wait() == 2
    assert "ulimit -Hn" in drill.output


async def test_https_checks_the_certificate():
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(LOOPBACK).configure_cert(tls)
    async with answering(OK, tls=tls) as (plain, _):
        address, _ = target_from(f"https://{plain}")
        with closing(Client(lambda: address, timeout=60)) as client:
            assert (await client.send(Request())).detail.startswith("TLS failed")
            authority.configure_trust(address.tls)
            assert (await client.send(Request())).body == b"ok"

"""WebSockets and subscriptions, against servers that end them in each way."""

import asyncio
from contextlib import closing, suppress

import pytest
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

from lastcall.drill.clients.client import Fate
from lastcall.drill.clients.connection import LOOPBACK, Address
from tests.drill.support import watched


async def drilled(handle, *flags, **settings):
    """`handle` serves the first connection. The drill ends once a second has been answered."""
    seen = []

    async def handler(socket):
        seen.append("connection")
        with suppress(ConnectionClosed):
            if len(seen) == 1:
                await handle(socket)
                return
            async for message in socket:
                seen.append("message")
                await socket.send(f"saved {message}")

    async with serve(handler, LOOPBACK, 0, close_timeout=0.1, **settings) as server:
        address = Address(*server.sockets[0].getsockname())
        flags = ["--websocket", "/", "--message", "{unique}", "--sockets", "1", *flags]
        result = await watched(address, *flags, enough=lambda: "message" in seen)
    return {fate: count for fate, count in result.fates.items() if count and fate != "answered"}


@pytest.mark.parametrize(
    ("code", "fate"),
    [(1000, "closed"), (1001, "closed"), (1012, "closed"), (1011, "dropped"), (None, "dropped")],
)
async def test_close_codes(code, fate):
    async def handle(socket):
        await socket.send(await socket.recv())
        await socket.close(code) if code else socket.transport.abort()

    assert await drilled(handle) == {fate: 1}


async def read_with_its_ping(socket):
    message = await socket.recv()
    await (await socket.ping())
    return message


async def test_a_message_that_was_read_and_not_answered_is_lost():
    async def handle(socket):
        await read_with_its_ping(socket)
        await socket.close(1012)

    assert await drilled(handle) == {"unanswered": 1, "closed": 1}


async def test_a_message_that_crosses_the_close_is_counted_apart():
    async def handle(socket):
        socket.transport.pause_reading()
        arrived = asyncio.Event()
        with socket.transport.get_extra_info("socket").dup() as unread:
            asyncio.get_running_loop().add_reader(unread, arrived.set)
            await arrived.wait()
            asyncio.get_running_loop().remove_reader(unread)
        await socket.close(1012)

    assert await drilled(handle) == {"crossed": 1, "closed": 1}


@pytest.mark.parametrize("flags", [[], ["--expect-body", "^saved"]])
async def test_another_message_does_not_pass_for_the_answer(flags):
    async def handle(socket):
        if not flags:  # The drill learns from this that an answer repeats {unique}.
            await socket.send(await socket.recv())
        await read_with_its_ping(socket)
        await socket.send("someone has joined")
        await socket.close(1012)

    assert await drilled(handle, *flags) == {"unanswered": 1, "closed": 1}


async def test_headers_and_subprotocols_reach_the_server():
    seen = []

    async def handle(socket):
        seen.extend([socket.subprotocol, socket.request.headers["x-key"]])

    headers = ["-H", "X-Key: swordfish", "-H", "Sec-WebSocket-Protocol: chat"]
    await drilled(handle, *headers, subprotocols=["chat"])
    assert seen == ["chat", "swordfish"]


HEAD = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n6\r\n:tick\n\r\n"


@pytest.mark.parametrize(
    ("option", "answer", "fate", "passed"),
    [
        ("--subscribe", HEAD + b"0\r\n\r\n", Fate.CLOSED, True),
        ("--subscribe", HEAD, Fate.DROPPED, False),
        ("--subscribe", b"HTTP/1.1 204 No Content\r\n\r\n", Fate.ANSWERED, False),
        ("--subscribe", b"HTTP/1.0 503 Away\r\n\r\n", Fate.SERVER_ERROR, False),
        ("--websocket", HEAD, Fate.ANSWERED, False),
        ("--websocket", b"HTTP/1.0 403 No\r\n\r\n", Fate.ANSWERED, False),
        ("--websocket", b"nonsense\r\n\r\n", Fate.RESET, False),
        ("--websocket", b"", Fate.RESET, False),
    ],
)
async def test_what_a_connection_comes_to(option, answer, fate, passed):
    seen = []

    async def handle(reader, writer):
        with closing(writer), suppress(asyncio.IncompleteReadError, OSError):
            seen.append(await reader.readuntil(b"\r\n\r\n"))
            writer.write(answer)

    async with await asyncio.start_server(handle, LOOPBACK, 0) as server:
        address = Address(*server.sockets[0].getsockname())
        result = await watched(address, option, "/", "--sockets", "1", enough=lambda: seen[2:])
    assert result.fates[fate] == result.sent >= 2
    assert result.passed is passed
    assert (result.routes[0].longest_gap is not None) is (fate in (Fate.CLOSED, Fate.DROPPED))

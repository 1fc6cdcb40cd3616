"""The verdict on a stream or a WebSocket whose close and whose deadline come together."""

import asyncio

import pytest

from lastcall.asgi.exchange import Exchange
from lastcall.asgi.nesting import Nesting
from lastcall.asgi.websocket import WebSocket
from lastcall.core.report import Outcome


async def send(message):
    pass


@pytest.mark.parametrize("ended", [True, False])
async def test_a_subscription_is_cut_only_until_its_client_has_had_a_clean_end(ended):
    exchange = Exchange({"method": "GET", "path": "/events"}, send, Nesting())
    exchange.task = asyncio.create_task(asyncio.Event().wait())
    await exchange.send({"type": "http.response.start", "status": 200})
    exchange.outcome, exchange.muted = Outcome.CLOSED, True
    if ended:
        await exchange.conclude()
    exchange.cancel()
    assert exchange.cut is not ended
    exchange.task.cancel()


@pytest.mark.parametrize("late", [True, False])
async def test_a_message_that_is_taken_after_the_close_and_never_answered_is_a_loss(late):
    async def receive():
        return {"type": "websocket.receive", "text": "an order"}

    async def handler():
        if late:
            await socket.receive()
        await asyncio.Event().wait()

    socket = WebSocket({"path": "/orders"}, receive, send, Nesting())
    await socket.send({"type": "websocket.accept"})
    socket.outcome = Outcome.CLOSED
    socket.task = asyncio.create_task(handler())
    await asyncio.sleep(0)
    socket.task.cancel()
    await socket.conclude()
    assert socket.cut is late

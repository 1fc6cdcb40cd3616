"""`--http2`: what its client calls a loss, and rollouts that have none."""

import asyncio
from contextlib import asynccontextmanager, closing

import ngh2
import pytest

from lastcall.drill.clients.client import Fate
from lastcall.drill.clients.connection import LOOPBACK, Address
from lastcall.drill.clients.http2 import Http2Client
from lastcall.drill.clients.request import Request
from tests.programs import need


def answers(session, id, end=True):
    session.send_response(id, [(b":status", b"200")])
    session.send_data(id, b"ok", end_stream=end)


@asynccontextmanager
async def serving(act):
    """A server that takes one stream at a time. It hangs up if `act(session, id)` is true."""
    handlers = []

    async def handle(reader, writer):
        handlers.append(asyncio.current_task())
        session, hang_up = ngh2.Connection(ngh2.Role.SERVER), False
        session.initiate_connection({ngh2.Setting.MAX_CONCURRENT_STREAMS: 1})
        with closing(writer):
            while not hang_up and session.want_read and (data := await reader.read(65536)):
                session.receive_data(data)
                for event in session.events():
                    if isinstance(event, ngh2.RequestReceived):
                        hang_up = act(session, event.stream_id)
                writer.write(session.data_to_send())

    async with await asyncio.start_server(handle, LOOPBACK, 0) as server:
        with closing(Http2Client(lambda: Address(*server.sockets[0].getsockname()))) as client:
            yield client, handlers
        await asyncio.gather(*handlers, return_exceptions=True)


@pytest.mark.parametrize(
    ("act", "fate", "detail"),
    [
        (answers, Fate.ANSWERED, ""),
        (lambda session, id: session.reset_stream(id), Fate.RESET, "its stream was reset before"),
        (lambda session, id: session.send_goaway(last_stream_id=0), Fate.REFUSED, "its stream was"),
        (lambda session, id: answers(session, id, False) or True, Fate.RESET, "closed in mid-"),
    ],
)
async def test_each_fate_of_a_stream(act, fate, detail):
    async with serving(act) as (client, handlers):
        outcome = await client.send(Request())
    assert (outcome.fate, len(handlers)) == (fate, 1)
    assert outcome.detail.startswith(detail)


async def test_a_request_that_a_goaway_kept_back_is_sent_on_a_new_connection():
    def act(session, id):
        if id == 3:
            session.send_shutdown_notice()
        answers(session, id)

    async with serving(act) as (client, handlers):
        await client.send(Request())  # so the client knows of the limit on streams
        outcomes = await asyncio.gather(client.send(Request()), client.send(Request()))
    assert ([each.body for each in outcomes], len(handlers)) == ([b"ok", b"ok"], 2)


@pytest.mark.parametrize("routing", ["--lag 0 --notice 500ms", "--balancer haproxy --notice 3s"])
def test_a_rollout_loses_no_order_subscription_or_websocket(drill, routing):
    need("haproxy")
    orders = ["--path", "POST /orders {unique}", "--verify-path", "{location}"]
    lasting = ["--subscribe", "/events", "--websocket", "/chat", "--sockets", "2"]
    code = drill("cafe:app", "--http2", *routing.split(), *orders, *lasting)
    assert code == 0, drill.output
    assert drill.runs[0]["lost"] == 0 and "--http2" in drill.runs[0]["command"]

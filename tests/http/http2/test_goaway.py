"""How a connection is retired, and what is counted when it has to be dropped."""

import asyncio

import pytest
from hyperframe.frame import GoAwayFrame, SettingsFrame

from lastcall.http.http2.session import MOST_STREAMS
from lastcall.http.service import Loss
from lastcall.http.timeouts import ECHO, LINGER_QUIET, TICK
from tests.core.virtual_time import in_virtual_time
from tests.http.http2.peer import CANCEL, HIGHEST, connected
from tests.http.rig import answer, echo, wait
from tests.polling import until

ANNOUNCED = [HIGHEST, "ping"]


async def slow(scope, receive, send):
    await asyncio.sleep(1)
    await answer(send)


@pytest.mark.parametrize(
    "retire",
    [lambda connections: connections.keep_alive(False), lambda connections: connections.drain(1)],
    ids=["a notice or a cordon", "the drain"],
)
@in_virtual_time
async def test_a_stream_that_crosses_the_first_goaway_is_answered(retire):
    with connected(slow) as peer:
        running = await peer.get()
        retire(peer.connections)
        crossing = await peer.get()
        assert peer.farewell == ANNOUNCED
        peer.echo()
        too_late = await peer.get()
        assert peer.farewell == [*ANNOUNCED, 3] and not peer.wire.ended
        await asyncio.sleep(1)
        await peer.listen()
        assert (running.body, crossing.body, too_late.statuses) == (b"ok", b"ok", [])
        assert peer.wire.ended and not peer.losses


@pytest.mark.parametrize("whose", ["the server's", "the client's"])
@in_virtual_time
async def test_nothing_is_lost_if_a_frame_comes_just_behind_the_last_answer(whose, caplog):
    async def app(scope, receive, send):
        await slow(scope, receive, send)
        peer.connections.drain(1)
        peer.credit(0, len(b"ok"))

    with connected(app) as peer:
        running = await peer.get()
        if whose == "the client's":
            peer.say(GoAwayFrame())
        else:
            peer.connections.drain(1)
            await peer.listen()
            peer.echo()
        await asyncio.sleep(1)
        await peer.listen()
        assert running.body == b"ok" and peer.wire.ended and not peer.losses
        assert not caplog.records


@in_virtual_time
async def test_a_peer_that_never_echoes_has_only_the_idle_grace():
    with connected(echo) as peer:
        await peer.get()
        peer.connections.drain(0.2)
        await wait(peer.wire, 0.2 + 2 * TICK)
        await peer.listen()
        assert peer.farewell == [*ANNOUNCED, 1]
        assert not peer.connections.service.members


@in_virtual_time
async def test_an_upload_that_has_its_answer_holds_no_drain():
    with connected(lambda scope, receive, send: answer(send, status=413)) as peer:
        await peer.get(method="PUT", end=False)
        peer.connections.drain(1)
        await peer.listen()
        peer.echo()
        await wait(peer.wire, LINGER_QUIET + 2 * TICK)
        assert not (peer.connections.service.members or peer.losses)


@in_virtual_time
async def test_a_connection_that_is_too_old_is_retired_by_its_next_answer():
    with connected(echo, limit_connection_max_age=0) as peer:
        await peer.listen()
        assert not peer.farewell
        assert (await peer.get()).ended
        assert peer.farewell == ANNOUNCED


async def test_a_connection_that_is_made_under_a_cordon_is_served_and_then_retired():
    async def farewell():
        await peer.listen()
        return peer.farewell[:2]

    with connected(echo, keep_alive=False, timeout_keep_alive=1000) as peer:
        reply = await peer.get()
        await until(farewell, equals=ANNOUNCED)
        assert reply.ended


@in_virtual_time
async def test_an_idle_connection_is_retired_in_the_same_way():
    with connected(echo, timeout_keep_alive=2) as peer:
        await peer.get()
        await wait(peer.wire, 1.9)
        await peer.listen()
        assert not peer.farewell
        await wait(peer.wire, 0.2 + ECHO + 2 * TICK)
        await peer.listen()
        assert peer.farewell == [*ANNOUNCED, 1] and peer.wire.closed


@in_virtual_time
async def test_a_clients_own_goaway_lets_its_streams_finish():
    with connected(slow) as peer:
        reply = await peer.get()
        peer.say(GoAwayFrame())
        await asyncio.sleep(1)
        await peer.listen()
        assert reply.ended and peer.wire.ended and not peer.losses


@pytest.mark.parametrize("stalled", ["the stream", "the socket"])
@in_virtual_time
async def test_an_answer_that_is_not_read_holds_the_drain_and_is_counted(stalled):
    app = lambda scope, receive, send: answer(send)  # noqa: E731
    with connected(app, window=0 if stalled == "the stream" else 10) as peer:
        peer.wire.unsent = 1000 if stalled == "the socket" else 0
        reply = await peer.get()
        peer.connections.drain(0)
        await wait(peer.wire, 10)
        assert peer.connections.service.members
        peer.connections.abort()
        await peer.listen()
        assert peer.losses == [Loss.UNSENT] and peer.wire.closed
        assert reply.reset == (CANCEL if stalled == "the stream" else None)


@in_virtual_time
async def test_a_stream_that_never_got_a_place_is_counted():
    with connected(slow) as peer:
        for _ in range(MOST_STREAMS):
            peer.reset(peer.request())
        reply = await peer.get()
        peer.connections.abort()
        await peer.listen()
        assert (peer.losses, reply.reset) == ([Loss.UNREAD], CANCEL)


@in_virtual_time
async def test_the_wait_for_the_echo_begins_when_the_ping_has_left():
    with connected(echo) as peer:
        peer.wire.unsent = 1000
        await peer.get()
        peer.connections.keep_alive(False)
        await wait(peer.wire, 3 * ECHO)
        assert (await peer.get()).ended
        assert peer.farewell == ANNOUNCED


@pytest.mark.parametrize("stuck", ["the first GOAWAY", "the final GOAWAY"])
@in_virtual_time
async def test_an_idle_client_that_has_vanished_holds_no_drain(stuck):
    with connected(echo) as peer:
        peer.wire.unsent = 10  # the answer leaves a moment after it is written
        await peer.get()
        peer.wire.unsent = 0
        peer.connections.drain(1)
        if stuck == "the final GOAWAY":
            await wait(peer.wire, 1 - TICK)
        peer.wire.unsent = 100  # more than was written since, as with TLS
        await wait(peer.wire, 1 + LINGER_QUIET + 4 * TICK)
        assert peer.wire.closed and not peer.losses


@in_virtual_time
async def test_a_new_connection_may_send_its_first_request_before_it_is_sent_away():
    with connected(echo) as peer:
        peer.connections.drain(1)
        await peer.listen()
        assert not peer.farewell
        assert (await peer.get()).ended
        assert peer.farewell == ANNOUNCED


@pytest.mark.parametrize("hold", [0, 1000], ids=["too long a wait", "in time"])
@in_virtual_time
async def test_httpx_gets_one_goaway_once_nothing_runs_and_it_has_read_all(hold, monkeypatch):
    monkeypatch.setattr("lastcall.http.http2.connection._LONGEST_HOLD", hold)
    with connected(slow) as peer:
        peer.say(SettingsFrame(settings={1: 4096, 3: 100, 5: 16384, 6: 65536}))
        running = await peer.get()
        peer.connections.keep_alive(False)
        later = await peer.get()
        await wait(peer.wire, 3 * TICK)
        await asyncio.sleep(0.9)
        await peer.listen()
        assert not peer.farewell
        await asyncio.sleep(0.3)
        await wait(peer.wire, 3 * TICK)
        await peer.listen()
        if hold:
            assert set(peer.farewell) == {"ping"}
            peer.echo()
            await peer.listen()
        goaways = [each for each in peer.farewell if each != "ping"]
        assert (running.body, later.body, goaways) == (
            (b"ok", b"", [1]) if hold else (b"ok", b"ok", [3])
        )

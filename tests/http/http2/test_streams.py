"""Requests and responses on streams, and the bounds on what a client can make the server hold."""

import asyncio
import random
from array import array
from contextlib import nullcontext
from functools import partial

import pytest
from hyperframe.frame import PingFrame, SettingsFrame

from lastcall.http.http2.session import MOST_STREAMS, STREAM_WINDOW
from lastcall.http.request import HIGH_WATER
from lastcall.http.service import Loss
from lastcall.http.timeouts import TICK
from tests.core.virtual_time import in_virtual_time
from tests.eager import eager_tasks
from tests.http.http2.peer import INTERNAL_ERROR, connected
from tests.http.rig import answer, echo, read_body, wait

START = {"type": "http.response.start", "status": 200}


def piece(body, more=True):
    return {"type": "http.response.body", "body": body, "more_body": more}


@in_virtual_time
async def test_the_app_gets_the_scope_that_it_would_over_http1():
    scopes = []

    async def proxied(scope, receive, send):
        scopes.append(scope)
        await answer(send)

    with connected(None, proxied_app=proxied) as peer:
        headers = [("cookie", "a=1"), ("host", "other"), ("forwarded", "by=x"), ("cookie", "b=2")]
        assert (await peer.get("/caf%C3%A9?q=1", *headers)).body == b"ok"
    (scope,) = scopes
    assert (scope["http_version"], scope["path"], scope["query_string"]) == ("2", "/café", b"q=1")
    assert scope["headers"] == [
        (b"host", b"shop"),
        (b"forwarded", b"by=x"),
        (b"cookie", b"a=1; b=2"),
    ]


@in_virtual_time
async def test_headers_of_http1_are_left_out_and_so_is_the_body_of_an_answer_to_head():
    async def app(scope, receive, send):
        headers = [(b"Connection", b"close"), (b"keep-alive", b"5"), (b"X-Name", b" a: b ")]
        await answer(send, headers=[*headers, (b"content-length", b"2")])

    with connected(app, date_header=False, headers=((b"server", b"ours"),)) as peer:
        for method, body in (("GET", b"ok"), ("HEAD", b"")):
            reply = await peer.get(method=method)
            assert reply.headers == {"server": "ours", "x-name": "a: b", "content-length": "2"}
            assert (reply.body, reply.ended) == (body, True)


@pytest.mark.parametrize("buffer", [bytearray, type("Html", (bytes,), {}), partial(array, "B")])
@in_virtual_time
async def test_a_body_may_be_any_buffer(buffer):
    async def app(scope, receive, send):
        for message in (START, piece(None), piece(buffer(b"ok"), False)):
            await send(message)

    with connected(app) as peer:
        reply = await peer.get()
        assert (reply.body, reply.ended) == (b"ok", True)


@in_virtual_time
async def test_a_responses_headers_may_fill_many_frames():
    headers = {f"x-{number}": "a" * 8000 for number in range(40)}

    async def app(scope, receive, send):
        await answer(send, headers=[(key.encode(), text.encode()) for key, text in headers.items()])

    with connected(app) as peer:
        reply = await peer.get()
    assert reply.headers.items() >= headers.items()
    assert (reply.body, reply.ended) == (b"ok", True)


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([], ([500], True, None)),
        ([{**START, "status": 101}], ([500], True, None)),
        ([{**START, "headers": [(b"a", b"b\r\nc: d")]}], ([500], True, None)),
        ([START, piece(b"half")], ([200], False, INTERNAL_ERROR)),
        (
            [{**START, "headers": [(b"content-length", b"9")]}, piece(b"half", more=False)],
            ([200], False, INTERNAL_ERROR),
        ),
        ([{**START, "headers": [(b"a", b"b" * 2**20)]}, piece(b"")], ([], False, INTERNAL_ERROR)),
    ],
)
@in_virtual_time
async def test_an_apps_mistake_costs_only_its_own_stream(messages, expected):
    async def app(scope, receive, send):
        if scope["path"] == "/":
            return await answer(send)
        for message in messages:
            await send(message)
        return None

    with connected(app) as peer:
        reply = await peer.get("/mistake")
        assert (reply.statuses, reply.ended, reply.reset) == expected
        assert (await peer.get()).body == b"ok"


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [("/", [("a", "b" * 9000)], 431), ("/" + "a" * 9000, [], 414), ("/é", [], 400)],
    ids=["headers", "path", "not ASCII"],
)
@in_virtual_time
async def test_a_refused_request_costs_only_its_own_stream(path, headers, status):
    with connected(echo, limit_header_size=8192) as peer:
        assert (await peer.get(path, *headers)).statuses == [status]
        assert (await peer.get("/", ("a", "b" * 7000))).statuses == [200]
        assert peer.settings[SettingsFrame.MAX_HEADER_LIST_SIZE] == 8192


@pytest.mark.parametrize(
    "breach",
    [
        lambda peer: peer.request("/", *[("a", "b" * 4000)] * 40),
        lambda peer: peer.wire.put(b"\x00\x00\x01\x06\x00\x00\x00\x00\x00x"),
        lambda peer: peer.say(*[PingFrame(0)] * 2000),
    ],
    ids=["huge headers", "a short PING", "a flood of PINGs"],
)
@in_virtual_time
async def test_a_breach_ends_the_connection_and_its_streams_count_as_lost(breach):
    heard = []

    async def app(scope, receive, send):
        heard.append(await receive())

    with connected(app) as peer:
        await peer.get(method="POST", end=False)
        breach(peer)
        await peer.listen()
        assert peer.wire.ended
        assert (heard, peer.losses) == ([{"type": "http.disconnect"}], [Loss.BROKEN])


@in_virtual_time
async def test_an_upload_is_asked_for_and_may_end_with_trailers():
    with connected(echo) as peer:
        reply = await peer.get("/", ("expect", "100-continue"), method="POST", end=False)
        assert reply.statuses == [100]
        for _ in range(1000):
            peer.upload(1, b"ab")
        peer.trailers(1)
        await peer.listen()
        assert (reply.statuses, reply.body) == ([100, 200], b"ab" * 1000)


@in_virtual_time
async def test_an_upload_gets_credit_only_as_it_is_read_and_starves_no_other():
    may_read = asyncio.Event()

    async def app(scope, receive, send):
        if scope["path"] == "/late":
            await may_read.wait()
        await answer(send, b"%d" % len(await read_body(receive)))

    with connected(app) as peer:
        await peer.listen()
        assert peer.settings[SettingsFrame.INITIAL_WINDOW_SIZE] == STREAM_WINDOW
        assert peer.replies[0].credit > MOST_STREAMS * STREAM_WINDOW
        peer.say(SettingsFrame(flags=["ACK"]))
        late, prompt = (peer.request(path, method="PUT", end=False) for path in ("/late", "/"))
        for id in (late, prompt):
            peer.upload(id, bytes(STREAM_WINDOW))
        await peer.listen()
        assert (peer.replies[late].credit, peer.replies[prompt].credit) == (0, STREAM_WINDOW)
        may_read.set()
        await peer.listen()
        peer.upload(late, b"x", end=True)
        await peer.listen()
        assert int(peer.replies[late].body) == STREAM_WINDOW + 1


@in_virtual_time
async def test_an_upload_that_was_answered_early_is_dropped_and_can_run_to_its_end():
    with connected(lambda scope, receive, send: answer(send, status=413)) as peer:
        peer.say(SettingsFrame(flags=["ACK"]))
        reply = await peer.get(method="PUT", end=False)
        peer.upload(1, bytes(STREAM_WINDOW))
        await peer.listen()
        assert (reply.statuses, reply.ended, reply.reset) == ([413], True, None)
        assert reply.credit == STREAM_WINDOW


@pytest.mark.parametrize("stalled", ["the stream", "the socket"])
@in_virtual_time
async def test_send_waits_for_a_reader_that_has_stalled(stalled):
    sent = 0

    async def app(scope, receive, send):
        nonlocal sent
        await send(START)
        for _ in range(100):
            await send(piece(bytes(10000)))
            sent += 10000
        await send(piece(b"", more=False))

    with connected(app, window=0 if stalled == "the stream" else 10**7) as peer:
        if stalled == "the socket":
            peer.wire.protocol.pause_writing()
        reply = await peer.get()
        assert HIGH_WATER < sent <= HIGH_WATER + 10000
        peer.credit(1, 10**7)
        peer.wire.protocol.resume_writing()
        await peer.listen()
        assert (len(reply.body), reply.ended) == (10**6, True)


@in_virtual_time
async def test_a_client_that_only_writes_is_no_longer_read():
    with connected(echo) as peer:
        peer.wire.protocol.pause_writing()
        for _ in range(30):
            peer.request("/", ("a", "b" * 50000))
        assert peer.wire.paused
        peer.wire.protocol.resume_writing()
        await peer.listen()
        assert sum(reply.ended for reply in peer.replies.values()) == 30


@in_virtual_time
async def test_a_stream_that_was_reset_keeps_its_place_until_its_app_returns():
    began, may_end = [], asyncio.Event()

    async def app(scope, receive, send):
        began.append(scope["path"])
        await may_end.wait()
        await answer(send)

    with connected(app) as peer:
        for _ in range(3 * MOST_STREAMS):
            peer.reset(peer.request())
            await peer.listen()
        reply = await peer.get("/wanted")
        assert began == ["/"] * MOST_STREAMS
        may_end.set()
        await peer.listen()
        assert (began[MOST_STREAMS:], reply.body) == (["/wanted"], b"ok")
        assert peer.settings[SettingsFrame.MAX_CONCURRENT_STREAMS] == MOST_STREAMS


@in_virtual_time
async def test_work_after_a_response_holds_no_place():
    async def app(scope, receive, send):
        await answer(send)
        await asyncio.sleep(1000)

    with connected(app) as peer:
        for _ in range(MOST_STREAMS + 1):
            assert (await peer.get()).ended


@in_virtual_time
async def test_the_limit_on_concurrency_counts_streams():
    async def app(scope, receive, send):
        await asyncio.sleep(1000)

    with connected(app, limit_concurrency=3) as peer:
        ids = [peer.request() for _ in range(4)]
        await peer.listen()
        assert [peer.replies[id].statuses for id in ids] == [[], [], [], [503]]


@pytest.mark.parametrize("seed", range(20))
@in_virtual_time
async def test_no_order_of_events_breaks_the_server_or_leaves_it_waiting(seed, caplog):
    chance = random.Random(seed)

    async def app(scope, receive, send):
        if chance.random() < 0.5 and await read_body(receive) is None:
            return
        await send(START)
        for _ in range(chance.randrange(3)):
            await send(piece(bytes(chance.choice([1, 70000]))))
            await asyncio.sleep(chance.choice([0, 0.003]))
        await send(piece(b"", more=False))

    with connected(app, window=1000) as peer, eager_tasks() if seed % 2 else nullcontext():
        server, ids, uploading = peer.wire.protocol, [peer.request()], set()

        def begin():
            ids.append(peer.request(method="PUT", end=False))
            uploading.add(ids[-1])

        def upload():
            if uploading:
                peer.upload(uploading.pop(), b"tea", end=True)

        def reset():
            peer.reset(id := chance.choice(ids))
            uploading.discard(id)

        steps = [begin, begin, upload, reset, server.pause_writing, server.resume_writing]
        steps += [
            lambda: ids.append(peer.request()),
            lambda: peer.credit(chance.choice(ids), 50000),
        ]
        for step in range(100):
            chance.choice(steps)()
            if step == 50 + seed:
                peer.connections.drain(0)
            if chance.random() < 0.5:
                await wait(peer.wire, TICK)
        server.resume_writing()
        for id in ids:
            peer.reset(id)
        for _ in range(3):
            await wait(peer.wire, 2)
        await asyncio.sleep(1)
        assert not (peer.connections.service.members or peer.connections.service.running)
    assert not caplog.records


@in_virtual_time
async def test_an_answer_is_written_before_any_other_handler_runs():
    written = []

    async def app(scope, receive, send):
        written.append(peer.wire.received.count(b"an answer"))
        await answer(send, b"an answer")

    with connected(app) as peer:
        for _ in range(10):
            peer.request()
        await peer.listen()
        assert written == [*range(10)]

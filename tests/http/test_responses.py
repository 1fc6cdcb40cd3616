"""What an app sends, what goes on the wire, and what an app's mistakes cost its client."""

import asyncio
import http.client
from types import MappingProxyType

import pytest

from tests.core.virtual_time import in_virtual_time
from tests.http.rig import another, answer, connected, settle
from tests.server.wire import request

START = {"type": "http.response.start", "status": 200}


def piece(body, more=True):
    return {"type": "http.response.body", "body": body, "more_body": more}


def sends(*messages):
    async def app(scope, receive, send):
        for message in messages:
            await send(message)

    return app


def with_headers(*headers, status=200):
    return {**START, "status": status, "headers": headers}


@in_virtual_time
async def test_a_head_shares_a_write_with_its_body_but_never_waits_for_it():
    with connected(lambda scope, receive, send: answer(send)) as wire:
        await wire.send(request("/"))
        assert wire.writes == [b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok"]

    async def silent_stream(scope, receive, send):
        await send(START)
        await asyncio.sleep(60)

    with connected(silent_stream) as wire:
        await wire.send(request("/"))
        assert wire.writes == [b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"]


@pytest.mark.parametrize(
    "start",
    [
        with_headers((b"x", b"a\r\nset-cookie: b")),
        with_headers((b"x", b"a\0")),
        with_headers((b"x: y", b"a")),
        with_headers((b"", b"a")),
        with_headers(("x", "text")),
        with_headers((b"content-length", b"-1")),
        with_headers((b"content-length", b"1"), (b"Content-Length", b"2")),
        with_headers((b"transfer-encoding", b"gzip, chunked")),
        with_headers(status=99),
        piece(b"no start"),
    ],
)
@in_virtual_time
async def test_a_response_that_cannot_be_sent_becomes_a_500(start, caplog):
    with connected(sends(start, piece(b"x", False))) as wire:
        await wire.send(request("/"))
        assert (wire.statuses(), wire.ended) == ([500], True)
        assert "Exception in ASGI application" in caplog.text


@pytest.mark.parametrize(
    ("messages", "logged"),
    [
        ([with_headers((b"content-length", b"2")), piece(b"abc", False)], "longer than"),
        ([with_headers((b"content-length", b"2")), piece(b"a", False)], "shorter than"),
        ([START, piece(b"a")], "without completing"),
        ([START, START], "Expected ASGI message 'http.response.body'"),
    ],
)
@in_virtual_time
async def test_a_broken_response_cannot_pass_for_whole(messages, logged, caplog):
    with connected(sends(*messages)) as wire:
        await wire.send(request("/") * 2)
        assert wire.ended and logged in caplog.text
        with pytest.raises(http.client.IncompleteRead):
            wire.responses()


@in_virtual_time
async def test_http_1_0_gets_no_chunks_and_a_reset_if_the_body_is_broken_off():
    for last, reset in [([piece(b"", False)], False), ([], True)]:
        with connected(sends(START, piece(b"a"), *last)) as wire:
            await wire.send(request("/", version="1.0"))
            assert wire.received == b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\na"
            assert (wire.closed, wire.aborted) == (True, reset)


async def head_and_rest(start, data, body=b"", **options):
    with connected(sends(start, piece(body, False)), **options) as wire:
        await wire.send(data)
        head, _, rest = wire.received.partition(b"\r\n\r\n")
        return head.decode().split("\r\n")[1:], rest


@pytest.mark.parametrize(
    ("method", "status", "lines"),
    [
        ("HEAD", 200, ["content-length: 4"]),
        ("GET", 304, ["content-length: 4"]),
        ("GET", 204, []),
        ("HEAD", 204, []),
        ("GET", 205, ["content-length: 0"]),
        ("GET", 103, ["connection: close"]),
    ],
)
@pytest.mark.parametrize("body", [b"", b"null"])
@in_virtual_time
async def test_a_response_that_has_no_body_is_sent_none(method, status, lines, body):
    start = with_headers((b"content-length", b"4"), status=status)
    assert await head_and_rest(start, request("/", method=method), body) == (lines, b"")


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (request("/"), 204),
        (request("/"), 304),
        (request("/", method="HEAD"), 200),
        (request("/", method="CONNECT"), 200),
        (request("/", version="1.0"), 200),
        (request("/", version="1.0", headers=["Connection: keep-alive"]), 200),
        (request("/", version="1.0", headers=["Proxy-Connection: keep-alive"]), 200),
    ],
)
@in_virtual_time
async def test_chunks_are_announced_only_where_they_may_be(data, status):
    start = with_headers((b"Transfer-Encoding", b"chunked"), status=status)
    assert await head_and_rest(start, data) in (([], b""), (["connection: close"], b""))


@in_virtual_time
async def test_http_1_0_gets_no_interim_response():
    with connected(sends(with_headers(status=103), piece(b"", False))) as wire:
        await wire.send(request("/", version="1.0"))
        assert wire.statuses() == [500]


@pytest.mark.parametrize(
    ("said", "retiring", "lines"),
    [
        ([b"keep-alive"], False, []),
        ([b"Keep-Alive"], True, ["connection: close"]),
        ([b"close", b"keep-alive, Close"], True, ["connection: close"]),
        ([b"keep-alive", b"close"], False, ["connection: close"]),
        ([b"Upgrade"], False, ["connection: upgrade"]),
        ([b"keep-alive, Upgrade"], True, ["connection: close, upgrade"]),
    ],
)
@in_virtual_time
async def test_the_connection_speaks_for_itself_in_one_header(said, retiring, lines):
    headers = [(b"Connection", value) for value in said]
    headers += [(b"Keep-Alive", b"timeout=900"), (b"Proxy-Connection", b"keep-alive")]
    with connected(sends(with_headers(*headers, status=204), piece(b"", False))) as wire:
        wire.service.keep_alive = not retiring
        await wire.send(request("/"))
        assert wire.received.decode().split("\r\n")[1:-2] == lines
        assert wire.ended == ("close" in "".join(lines))


@in_virtual_time
async def test_an_apps_date_and_server_take_the_place_of_ours():
    start = with_headers((b"Date", b"then"), (b"Server", b"shop"), status=204)
    with connected(sends(start, piece(b"", False))) as wire:
        wire.service.default_lines = b"date: now\r\nserver: uvicorn\r\nx-server: kept\r\n"
        await wire.send(request("/"))
        assert wire.received.endswith(b"t\r\nx-server: kept\r\ndate: then\r\nserver: shop\r\n\r\n")


@in_virtual_time
async def test_headers_that_a_proxying_app_has_copied_leave_one_framing():
    headers = [b"Transfer-Encoding", b"chunked"], [bytearray(b"content-length"), bytearray(b"9")]
    with connected(sends(with_headers(*headers), piece(memoryview(b"a"), False))) as wire:
        await wire.send(request("/"))
        assert wire.received.endswith(
            b"OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n"
        )


@pytest.mark.parametrize("buffer", [bytes, bytearray, memoryview])
@pytest.mark.parametrize("length", [[], [[b"content-length", b"2"]]], ids=["chunked", "stated"])
@in_virtual_time
async def test_an_app_may_send_look_alikes_of_the_types_that_asgi_names(buffer, length):
    """Compiled code would refuse them, if it were told the exact types."""
    start = MappingProxyType({**START, "status": http.HTTPStatus.CREATED, "headers": iter(length)})
    with connected(sends(start, piece(buffer(b"o"), 1), piece(buffer(b"k"), None))) as wire:
        await wire.send(request("/"))
        assert [(each.status, each.body) for each in wire.responses()] == [(201, b"ok")]


@in_virtual_time
async def test_a_mistake_after_a_whole_response_does_not_cost_the_next_request(caplog):
    with connected(sends(START, piece(b"a", False), piece(b"b"))) as wire:
        await wire.send(request("/"), request("/"))
        assert [each.body for each in wire.responses()] == [b"a", b"a"]
        assert "after response already completed" in caplog.text


@in_virtual_time
async def test_an_app_waits_while_its_client_does_not_read():
    with connected(sends(START, piece(b"a"), piece(b"b", False))) as wire:
        wire.protocol.pause_writing()
        await wire.send(request("/"))
        assert not wire.writes
        wire.protocol.resume_writing()
        await settle()
        assert wire.responses()[0].body == b"ab"


@in_virtual_time
async def test_an_app_that_only_sends_lets_others_run():
    async def app(scope, receive, send):
        asyncio.get_running_loop().call_soon(seen.append, "another")
        await sends(START, *[piece(b"a")] * 1000, piece(b"", False))(scope, receive, send)
        seen.append("the end")

    seen = []
    with connected(app) as wire:
        await wire.send(request("/"))
        assert seen == ["another", "the end"]


@in_virtual_time
async def test_an_answer_is_written_before_any_other_handler_runs():
    written = []

    async def app(scope, receive, send):
        written.append(sum(bool(wire.writes) for wire in wires))
        await answer(send)

    with connected(app) as first:
        wires = [first, *(another(first) for _ in range(9))]
        for wire in wires:
            wire.put(request("/"))
        await settle()
        assert written == [*range(10)]

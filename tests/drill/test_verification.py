"""Verification and what a pass claims, against a shop whose answers each test chooses."""

import asyncio
import json
import shlex
import sys
from contextlib import asynccontextmanager, closing, suppress

import pytest

from lastcall.drill.clients.client import Fate, Outcome
from lastcall.drill.clients.connection import LOOPBACK, Address
from lastcall.drill.clients.request import Request
from lastcall.drill.errors import DrillError
from lastcall.drill.traffic.templates import Template, Unfilled
from tests.drill.support import watched

ORDER = ["--path", "POST /orders/{unique}", "--connections", "2"]


class Shop:
    """Answers an order with 202. `finds(number, looks)` gives the status of a look for one."""

    def __init__(self, finds=lambda number, looks: 200, paid=lambda number, looks: True):
        self._paid = paid
        self.orders, self.heads = [], []
        self._finds, self._looks = finds, []

    async def drill(self, *flags):
        async with self._serving() as address:
            return await watched(address, *flags, enough=lambda: len(self.orders) >= 20)

    @asynccontextmanager
    async def _serving(self):
        async with await asyncio.start_server(self._handle, LOOPBACK, 0) as server:
            yield Address(*server.sockets[0].getsockname())

    async def _handle(self, reader, writer):
        with closing(writer), suppress(asyncio.IncompleteReadError, OSError):
            while True:
                self.heads.append(head := (await reader.readuntil(b"\r\n\r\n")).decode())
                method, path, *_ = head.split()
                name, status, paid = path.rpartition("/")[2], 202, False
                if method == "POST":
                    self.orders.append(name)
                else:
                    self._looks.append(name)
                    number = self.orders.index(name) if name in self.orders else None
                    status = self._finds(number, self._looks.count(name))
                    paid = number is not None and self._paid(number, self._looks.count(name))
                if not status:
                    await reader.read()
                    return
                body = json.dumps({"id": name, "paid": paid})
                writer.write(
                    f"HTTP/1.1 {status} OK\r\nlocation: /orders/{name}\r\n"
                    f"content-length: {len(body)}\r\n\r\n{body}".encode()
                )


@pytest.mark.parametrize("template", ["/orders/{unique}", "/orders/{json.id}", "{location}"])
async def test_each_miss_is_forgotten(template):
    shop = Shop(lambda number, _: 404 if number in (None, 3, 7) else 200)
    result = await shop.drill(*ORDER, "--verify-path", template, "-H", "X-Key: swordfish")
    assert (result.passed, result.lost, result.fates[Fate.FORGOTTEN]) == (False, 2, 2)
    assert result.routes[0].verified == len(shop.orders) - 2 == result.fates[Fate.ANSWERED]
    assert all("X-Key: swordfish" in head for head in shop.heads)


async def test_work_that_is_still_under_way_is_not_forgotten():
    shop = Shop(lambda number, looks: 404 if number is None or looks < 2 else 200)
    result = await shop.drill(*ORDER, "--verify-path", "/orders/{unique}", "--verify-timeout", "1m")
    assert result.passed
    assert f"All {len(shop.orders)} that POST /orders/{{unique}} acknowledged" in result.checked[1]


PAID = ["--verify-path", "/orders/{unique}", "--verify-body", '"{unique}", "paid": true']


async def test_a_row_that_is_there_but_never_paid_is_forgotten():
    result = await Shop(paid=lambda number, _: number >= 14).drill(*ORDER, *PAID)
    assert result.losses == {"forgotten: no match for --verify-body": 14}
    assert not result.passed
    assert "acknowledged them before they were saved" in result.advice[0]


async def test_a_row_that_is_paid_late_is_waited_for():
    shop = Shop(paid=lambda _, looks: looks > 1)
    result = await shop.drill(*ORDER, *PAID, "--verify-timeout", "1m")
    assert result.passed
    assert result.checked[1].endswith("Each matched --verify-body.")


@pytest.mark.parametrize("template", ["/orders/{unique}", "/orders/{json.id}"])
async def test_a_path_that_finds_anything_is_not_called_a_check(template):
    result = await Shop().drill(*ORDER, "--verify-path", template)
    assert len(result.checked) == 1
    assert "also succeeds for a value that was never sent" in result.unchecked[0]


async def test_a_path_that_finds_nothing_is_blamed_first():
    result = await Shop(lambda *_: 401).drill(*ORDER, "--verify-path", "{location}")
    assert "found nothing at all (status 401). Check --verify-path" in result.advice[0]


async def test_answers_that_lack_the_member_fail_the_drill():
    shop = Shop()
    result = await shop.drill(*ORDER, "--verify-path", "/orders/{json.number}")
    assert (result.passed, result.lost) == (False, 0)
    assert result.problems[0].startswith(
        f"{len(shop.orders)} answers of POST /orders/{{unique}} had no"
    )


async def test_a_server_that_stops_answering_ends_the_verification():
    shop = Shop(lambda *_: None)
    result = await shop.drill(*ORDER, "--verify-path", "{location}", "--timeout", "1s")
    assert "The verification was given up: nothing answers" in result.problems[-1]
    assert result.fates[Fate.FORGOTTEN] == 0


async def test_a_202_that_nobody_checked_is_told():
    result = await Shop().drill(*ORDER)
    assert result.passed
    assert "nobody checked the work: add --verify-path or --verify." in result.unchecked[0]


async def test_one_route_of_404s_is_not_hidden_by_the_others():
    result = await Shop(lambda *_: 404).drill(*ORDER, *ORDER, "--path", "/missing")
    assert [each.statuses.keys() for each in result.routes] == [{202}, {404}]
    assert "answers of GET /missing were a success" in result.problems[0]


async def test_a_setup_that_fails_sends_no_load():
    shop = Shop(lambda *_: 403)
    with pytest.raises(DrillError, match=r"--setup GET /login failed \(status 403\)"):
        await shop.drill(*ORDER, "--setup", "/login")
    assert shop.orders == []


async def test_the_command_gets_the_values_in_a_file_and_no_shell(tmp_path):
    copy = "import shutil, sys; shutil.copy(sys.argv[2], sys.argv[1])"
    command = shlex.join([sys.executable, "-c", copy]) + f" {tmp_path}/$NAME*"
    shop = Shop()
    result = await shop.drill(*ORDER, "--verify", command)
    assert result.passed
    assert sorted((tmp_path / "$NAME*").read_text().split()) == sorted(shop.orders)


async def test_a_command_that_fails_fails_the_drill_and_keeps_secrets():
    command = shlex.join([sys.executable, "-c", "exit('3 are missing for swordfish')"])
    result = await Shop().drill(*ORDER, "--verify", command, "-H", "X-Key: swordfish")
    assert not result.passed
    assert "exited with code 1" in result.problems[0]
    assert result.problems[0].endswith('It said: "3 are missing for ***"')


def fill(template, body=b"", location=""):
    outcome = Outcome(Fate.ANSWERED, 201, body=body, headers={b"location": location.encode()})
    return Template(template).fill(Request("POST", "/v1/orders/"), "u-1", outcome)


@pytest.mark.parametrize(
    ("template", "answer", "path"),
    [
        (
            "/o/{unique}?n={json.n}",
            {"body": b'{"n": 12345678901234567890}'},
            "/o/u-1?n=12345678901234567890",
        ),
        ("/o/{json.items.1.id}", {"body": b'\xef\xbb\xbf{"items": [{}, {"id": 0}]}'}, "/o/0"),
        (
            "/o/{json.id}",
            {"body": b'{"id": "../a?b \\r\\n{unique}"}'},
            "/o/..%2Fa%3Fb%20%0D%0A%7Bunique%7D",
        ),
        ("{json.url}/state", {"body": b'{"url": "https://shop.invalid/o/7"}'}, "/o/7/state"),
        ("{location}", {"location": "//shop.invalid:9/o/7?v=2#top"}, "/o/7?v=2"),
        ("{location}", {"location": "7"}, "/v1/orders/7"),
    ],
)
def test_an_answers_text_stays_within_the_path(template, answer, path):
    assert fill(template, **answer) == path


@pytest.mark.parametrize(
    "body",
    [b"", b"<p>", b"[]", b'"id"', b'{"id": null}', b'{"id": ""}', b'{"id": {}}', b"[" * 10**5],
    ids=lambda body: body[:12],
)
def test_an_answer_without_the_member(body):
    with pytest.raises(Unfilled):
        fill("/o/{json.id}", body)

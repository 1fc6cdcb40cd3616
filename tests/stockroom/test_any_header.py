"""Properties of the header values that stockroom reads."""

import json
import random
import re

from hypothesis import example, given
from hypothesis import strategies as st
from starlette.requests import Request

from lastcall.guards import refusal as guards
from lastcall.guards.keys import read_key
from stockroom.api import access
from stockroom.api.errors import Refusal
from stockroom.api.openapi import get_openapi
from tests.guards.test_parsers import seeded
from tests.stockroom.shop import detail, events

KEYS = ("first", "s3cond=")


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=7).map(b"".join)


@seeded
@given(
    st.sampled_from([b"Bearer ", b"bEARER", b"Basic ", b""]),
    made_of(b" ", b"\t", b"\xa0", b"\xff", b",", b"FIRST", *map(str.encode, KEYS)) | st.binary(),
)
@example(b"bEARER", b"  s3cond= ")
def test_only_a_bearer_of_an_exact_key_is_let_in_and_under_that_name(scheme, rest):
    request = Request({"type": "http", "headers": [(b"authorization", scheme + rest)]})
    expected = re.fullmatch(rb"(?i:bearer) +(first|s3cond=) *", scheme + rest)
    try:
        access.require_key(request, KEYS)
    except Refusal as refusal:
        assert refusal.response.status == 401 and not expected
    else:
        assert expected and access.token(request) == expected[1]


async def test_the_document_and_the_server_agree_on_what_an_idempotency_key_may_be():
    document = json.loads((await get_openapi(None)).body)
    (parameter,) = document["paths"]["/orders"]["post"]["parameters"]
    pattern = re.compile(parameter["schema"]["pattern"].encode())
    text = made_of(b"a", b"a" * 127, b" ", b",", b'"', b"\\", b'\\"', b"\xe9")
    parameters = made_of(b";", b";a", b";a=", b"1", b'"b"', b"%", b" ", b"\xe9")

    @seeded
    @given(text | st.builds(lambda key, rest: b'"%b"%b' % (key, rest), text, parameters))
    def agree(value):
        try:
            accepted = bool(read_key([(b"idempotency-key", value)]))
        except guards.Refusal:
            accepted = False
        assert accepted == bool(pattern.fullmatch(value))

    agree()


async def test_no_content_type_or_last_event_id_changes_what_is_read(shop):
    rng = random.Random(1)
    pieces = [
        b"text/csv",
        b"multi",
        b";",
        b"charset=",
        b"utf-16",
        b'"',
        b"\xff",
        b"done",
        b"-",
        b"1",
    ]
    await shop.ended(job := await shop.accepted("sku,quantity,name,price\ntea,1,Thé,1\n"))
    for _ in range(20):
        value = b"".join(rng.choices(pieces, k=rng.randrange(6)))
        body = '{"name": "Thé", "price": "1", "stock": 1}'
        put = await shop.put("/products/tea", content=body, headers={b"Content-Type": value})
        assert put.json()["name"] == "Thé"
        sent = await shop.deliver("sku,quantity\ntea,é\n", headers={b"Content-Type": value})
        assert "'é' is not a number" in detail(sent, 422)
        stream = await shop.get(f"{job}/events", headers={b"Last-Event-ID": value})
        assert len(events(stream.text)) == (value != b"done-1")

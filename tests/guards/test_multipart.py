"""A form that is encoded again, under a new boundary, is the same request."""

import io

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.responses import Response

from lastcall.guards.keys import hash_of
from lastcall.guards.upload import read_boundary, swap_boundary
from tests.guards.support import call, guarded


def form(boundary, *parts):
    line = b"--" + boundary
    return b"".join(line + b"\r\n\r\n" + each + b"\r\n" for each in parts) + line + b"--\r\n"


async def created(request):
    return Response(status_code=201)


async def test_a_clients_retry_is_replayed_and_another_file_is_refused(db):
    transport = httpx2.ASGITransport(guarded(db, created))
    async with httpx2.AsyncClient(transport=transport, headers={"idempotency-key": "k"}) as client:
        first, retry, other = [
            await client.post("http://shop/notes", data={"by": "ann"}, files={"file": content})
            for content in (b"tea;5", b"tea;5", b"tea;6")
        ]
    assert first.request.headers["content-type"] != retry.request.headers["content-type"]
    assert [each.status_code for each in (first, retry, other)] == [201, 201, 422]
    assert dict(retry.headers) == {**first.headers, "idempotent-replayed": "true"}


async def test_the_fingerprint_is_the_one_that_earlier_releases_store_and_compare(db):
    body, headers = form(b"one", b"tea"), [("content-type", "multipart/form-data; boundary=one")]
    await call(guarded(db, created), body=body, headers=headers)
    expected = hash_of(b"POST", b"/notes", b"")
    expected.update(body)
    forget = "UPDATE lastcall_idempotency_keys SET headers = '{}' RETURNING fingerprint"
    assert await db.fetchval(forget) == expected.digest()
    assert (await call(guarded(db, created), body=body, headers=headers)).replayed


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.sampled_from([b"", b"x--a", b"\r\n--", b"\n", b"a"])), st.integers(1, 20))
def test_only_delimiters_are_swapped_wherever_the_body_is_split(parts, size):
    swapped = swap_boundary(io.BytesIO(form(b"a", *parts)), b"a", b"longer", size)
    assert b"".join(swapped) == form(b"longer", *parts)


@pytest.mark.parametrize(
    ("content_type", "boundary"),
    [
        (b"multipart/form-data; boundary=----x1", b"----x1"),
        (b'Multipart/Mixed;charset=utf-8; BOUNDARY="a b;c"', b"a b;c"),
        (b"multipart/form-data; boundary=\xff", b"\xff"),
        (b"multipart/form-data", b""),
        (b"multipart/form-data; boundary*=a; boundary*0=b", b""),
        (b"multipart/form-data; boundary=" + b"x" * 2000, b""),
        (b"text/plain; boundary=x", b""),
    ],
    ids=range(7),
)
def test_the_boundary_is_read_from_the_content_type(content_type, boundary):
    assert read_boundary([(b"content-type", content_type)]) == boundary

"""Properties of what the guards read: keys, forwarded addresses and limits."""

import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from lastcall.guards.address import client_address
from lastcall.guards.keys import read_key
from lastcall.guards.quota import parse_quota
from lastcall.guards.refusal import Refusal

seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=["too_slow"]
)
printable = st.text(st.characters(min_codepoint=32, max_codepoint=126), min_size=1, max_size=255)
hop = st.builds(
    str.format,
    st.sampled_from(["{}", "{}:{}", "[{}]", "[{}]:{}", "[{}]x:{}", "[{}:{}", " {} :{}"]),
    st.ip_addresses().map(str) | st.text("1.:[] x", max_size=6),
    st.sampled_from(["80", "0", "+80", " 80", "8_0", "-1", "x", ""]),
)


def key_of(*values):
    return read_key([(b"idempotency-key", value) for value in values])


@seeded
@given(printable, st.sampled_from(["", ";a", ';a=1; b="x;y"', ";c=?0"]))
def test_any_printable_key_can_be_quoted(key, parameters):
    escaped = re.sub(r'(["\\])', r"\\\1", key)
    assert key_of(f' "{escaped}"{parameters}\t'.encode()) == key.encode()
    if not set(key) & set(' ",'):
        assert key_of(key.encode()) == key.encode()


@seeded
@given(st.binary() | st.text('"\\ ,;=a\n\xe9').map(str.encode))
def test_any_value_is_a_printable_key_or_is_refused(value):
    with suppress(Refusal):
        assert re.fullmatch(rb"[ -~]{1,255}", key_of(value))


def test_bad_keys():
    for value in b"", b'""', b'"a', b'"a"b', b'"\\a"', b"a,b", b'"a", "b"', b"a\n", b"a" * 256:
        with pytest.raises(Refusal, match="Idempotency-Key must"):
            key_of(value)
    with pytest.raises(Refusal, match="not several"):
        key_of(b"a", b"a")


def test_a_long_value_is_refused_by_its_size():
    longest = b'"%b";' % (b"\\\\" * 255) + b"p" * 511
    assert (len(longest), key_of(longest)) == (1024, b"\\" * 255)
    with pytest.raises(Refusal, match="1024 at most"):
        key_of(longest + b"p")


def address(peer, forwarded=None, *, trusted="127.0.0.1", proxies=0):
    """As it comes out behind uvicorn's own reading of the header."""

    async def app(scope, receive, send):
        counted, fix = client_address(scope, proxies)
        return None if fix else counted

    headers = [] if forwarded is None else [(b"x-forwarded-for", forwarded.encode())]
    scope = {"type": "http", "client": peer and (peer, 40000), "headers": headers}
    with pytest.raises(StopIteration) as end:
        ProxyHeadersMiddleware(app, trusted)(scope, None, None).send(None)
    return end.value.value


@seeded
@given(st.lists(hop, min_size=1, max_size=3).map(",".join), st.sampled_from(["127.0.0.1", "*"]))
def test_nothing_that_a_client_writes_gives_it_an_address_of_its_choice(forged, trusted):
    assert address("127.0.0.1", forged, trusted=trusted) in (None, "127.0.0.1")
    assert address("198.51.100.1", forged, proxies=1) in (None, "198.51.100.1")
    assert address("10.0.0.1", f"{forged}, 198.51.100.1", proxies=1) == "198.51.100.1"
    relayed = address("127.0.0.1", f"{forged}, 198.51.100.1", trusted=trusted, proxies=1)
    assert relayed in (None, "127.0.0.1", "198.51.100.1")  # the shared count, or its own
    assert address("127.0.0.1", f"{forged}, 198.51.100.1", proxies=1) == "198.51.100.1"


def test_addresses():
    assert address("2001:db8::1") == address("2001:db8::ffff:2") == "2001:db8::/64"
    assert address("2001:db8:0:1::1") == "2001:db8:0:1::/64"
    assert address("::ffff:192.0.2.1") == "192.0.2.1"
    assert address("::1") == address(None) == "127.0.0.1"
    assert address(None, "192.0.2.1", proxies=1) == "192.0.2.1"
    assert address("127.0.0.1", "192.0.2.1:5000", proxies=1) == "192.0.2.1"
    assert address("127.0.0.1", "forged, 192.0.2.1, 10.0.0.1", proxies=2) == "192.0.2.1"
    assert address("127.0.0.1", "192.0.2.1", proxies=2) is None
    assert address("192.0.2.1", "192.0.2.1:40000, 192.0.2.9", proxies=1) is None


UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}


@seeded
@given(
    st.integers(1, 10**12 - 1),
    st.integers(1, 10**6 - 1),
    st.sampled_from(sorted(UNITS)),
    st.sampled_from(["{}/{}{}", " {} per {} {}s ", "{} / {} {}"]),
    st.sampled_from([str.lower, str.upper]),
)
def test_any_limit_can_be_written(amount, count, unit, form, case):
    assert parse_quota(case(form.format(amount, count, unit))) == (amount, count * UNITS[unit])


@seeded
@given(
    st.tuples(
        st.text("019-. \u0663", max_size=14),
        st.sampled_from(["/", "per", "//", ""]),
        st.text("019-. ", max_size=2),
        st.sampled_from(["hour", "\u017fecond", "days\n", ""]),
    ).map("".join)
    | st.text()
)
def test_any_text_is_a_limit_above_zero_or_is_refused(text):
    try:
        quota = parse_quota(text)
    except ValueError as error:
        assert "not a rate limit" in str(error)
    else:
        assert min(quota) > 0 and text.isascii() and not set(text) & set("-.")


def test_limits():
    assert parse_quota("100/minute") == (100, 60)
    assert parse_quota(" 5 per 10 Seconds ") == (5, 10)
    assert parse_quota("1/2days") == (1, 172800)
    for text in "", "0/second", "1/0 seconds", "-1/hour", "1.5/hour", "1/week", "1/hour;2/day":
        with pytest.raises(ValueError, match="not a rate limit"):
            parse_quota(text)

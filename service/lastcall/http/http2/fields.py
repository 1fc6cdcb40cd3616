"""Between HTTP/2's header fields and the heads that both versions of HTTP share."""

from functools import lru_cache
from typing import Final

from lastcall.http.head import Head, Header, Refused

_FIELD_OVERHEAD: Final = 32  # what HTTP/2 counts for a field, beside its name and value
_HTTP1_ONLY = (b"te", b"upgrade")  # a client must treat a response that has one as malformed


def read_head(fields: tuple[Header, ...], has_body: bool, limit: int) -> Head:
    """The library has checked the fields' characters, and that the pseudo-fields come first."""
    method, target, size = "", b"", 0
    headers: list[Header] = []
    cookies: list[bytes] = []
    has_authority = False
    for name, value in fields:
        size += _FIELD_OVERHEAD + len(name) + len(value)
        if name == b":method":
            method = value.decode()
        elif name == b":path":
            target = value
        elif name == b":authority":
            headers.append((b"host", value))
            has_authority = True
        elif name == b"cookie":
            cookies.append(value)
        elif name != b":scheme" and not (has_authority and name == b"host"):
            headers.append((name, value))
    if not target:  # CONNECT
        raise Refused
    if len(target) > limit:
        raise Refused(414, f"The request's path is over {limit} bytes.")
    if size > limit:
        raise Refused(431, f"The request's headers are over {limit} bytes.")
    if cookies:  # clients split it to compress it, and apps expect one
        headers.append((b"cookie", b"; ".join(cookies)))
    head = Head(method, target, "2", headers)
    head.length = None if has_body else 0
    return head


def response_fields(status: int, lines: bytes) -> tuple[Header, ...]:
    """From the lines of `encode_headers`, which has checked them."""
    return (_short_fields if len(lines) < 1024 else _fields)(status, lines)


def _fields(status: int, lines: bytes) -> tuple[Header, ...]:
    fields = [(b":status", b"%d" % status)]
    for line in lines.splitlines():
        name, _, value = line.partition(b":")
        if name not in _HTTP1_ONLY:
            fields.append((name, value.strip()))
    return tuple(fields)


# Most are the same from one response to the next.
_short_fields: Final = lru_cache(maxsize=256)(_fields)

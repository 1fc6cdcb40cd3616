"""A response's status line and headers as bytes, checked so that an app cannot split a response."""

import re
from functools import lru_cache
from http import HTTPStatus
from typing import Any, Final

from lastcall.asgi.types import Message
from lastcall.http.head import tokens

# Compiled code checks each type that it is told of. So what an app gives is `Any`: a body may be
# any buffer, and a header any pair of them.
Body = Any

_PHRASES = {status.value: status.phrase for status in HTTPStatus}
STATUS_LINES: Final = {
    status: f"HTTP/1.1 {status} {_PHRASES.get(status, '')}\r\n".encode()
    for status in range(100, 1000)
}
_NAME = re.compile(rb"[-!#$%&'*+./?^_`|~0-9A-Za-z]+")
_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")

PLAIN_TEXT = b"text/plain; charset=utf-8"
CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
# The connection says these itself, in one voice, whatever an app has copied or set.
_HOP_BY_HOP = frozenset(b"connection keep-alive proxy-connection transfer-encoding".split())
_IMPLIED = (b"keep-alive", b"")
_SINGLE = (b"date", b"server")  # an app's own takes the place of the server's


def encode_headers(
    headers: Any, defaults: bytes = b""
) -> tuple[bytes, int | None, tuple[bytes, ...]]:
    """Their lines behind the `defaults`, their length, and the options of their `Connection`.

    The lines have nothing about the framing or the connection.
    """
    lines = b""
    length = None
    options: tuple[bytes, ...] = ()
    chunked = False
    for name, value in headers:
        try:
            line, meaning = (_encode_short if len(value) < 256 else _encode)(name, value)
        except TypeError:  # a bytearray cannot be a key
            line, meaning = _encode(b"" + name, b"" + value)
        if meaning is None:
            lines += line
        elif type(meaning) is int:
            if length is not None and length != meaning:
                raise RuntimeError("The response states two different Content-Lengths.")
            length = meaning
        elif meaning in _SINGLE:
            lines += line
            defaults = re.sub(rb"(?m)^%b:.*\n" % meaning, b"", defaults)
        elif meaning == b"connection":
            options += tuple(each for each in tokens(bytes(value)) if each not in _IMPLIED)
        elif meaning == b"transfer-encoding":
            chunked |= b"chunked" in tokens(bytes(value))
    return defaults + lines, None if chunked else length, options


def _encode(name: Any, value: Any) -> tuple[bytes, Any]:
    """The header's line, and what it means to the server: a length, a name, or None."""
    if not _NAME.fullmatch(name):
        raise RuntimeError("Invalid HTTP header name.")
    if _CONTROL.search(value):
        raise RuntimeError("Invalid HTTP header value.")
    name, value = bytes(name).lower(), bytes(value)
    line = b"%b: %b\r\n" % (name, value)
    if name == b"content-length":
        if not value.strip().isdigit():
            raise RuntimeError(f"Invalid Content-Length {value!r}.")
        return line, int(value)
    if name == b"transfer-encoding" and {*tokens(value)} - {b"chunked", b"identity", b""}:
        raise RuntimeError(f"Invalid Transfer-Encoding {value!r}. Use Content-Encoding.")
    return line, name if name in _HOP_BY_HOP or name in _SINGLE else None


# Most are the same from one response to the next.
_encode_short: Final = lru_cache(maxsize=1024)(_encode)


def plain_text(status: int, text: str, default_headers: bytes) -> bytes:
    """A whole response, of the server's own, that ends the connection."""
    form = b"%b%bcontent-type: %b\r\ncontent-length: %d\r\nconnection: close\r\n\r\n%b"
    return form % (STATUS_LINES[status], default_headers, PLAIN_TEXT, len(text), text.encode())


def plain_messages(status: int, text: bytes) -> list[Message]:
    """The same, for a request that has been admitted."""
    headers = [
        (b"content-type", PLAIN_TEXT),
        (b"content-length", b"%d" % len(text)),
        (b"connection", b"close"),
    ]
    return [
        {"type": "http.response.start", "status": status, "headers": headers},
        {"type": "http.response.body", "body": text},
    ]

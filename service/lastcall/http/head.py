"""A request's line and headers, and what they mean for the connection."""

import re
from functools import lru_cache
from typing import Final

Header = tuple[bytes, bytes]

_FROM_A_PROXY = frozenset(
    b"forwarded x-forwarded-for x-forwarded-proto x-forwarded-host x-forwarded-port".split()
)
_FRAMING: Final = (b"content-length", b"transfer-encoding")
_CONNECTION: Final = (b"connection", b"proxy-connection")  # httptools takes them for one
# The rest are never looked at twice.
_NOTABLE: Final = _FROM_A_PROXY | {*_FRAMING, *_CONNECTION, b"expect", b"host", b"upgrade"}
_HOST = re.compile(rb"(\[[-\w.~%:]+\]|[-\w.~%!$&'()*+,;=]*)(:\d*)?")  # RFC 3986, section 3.2.2
BAD_HOST = "The request needs one valid Host header."
is_host: Final = lru_cache(maxsize=32)(_HOST.fullmatch)


class Refused(Exception):
    """A request that the app must not see. Its text is the body of the answer."""

    def __init__(self, status: int = 400, text: str = "Invalid HTTP request received.") -> None:
        super().__init__(text)
        self.status = status


class Head:
    def __init__(self, method: str, target: bytes, version: str, headers: list[Header]) -> None:
        self.method = method
        self.target = target
        self.version = version
        self.headers = headers
        self.keep_alive = version == "1.1" and method != "CONNECT"
        self.length: int | None = 0  # of the body; None if it is chunked
        self.expects_continue = self.proxied = self.has_host = False
        framed = upgrade = websocket = False
        for name, value in headers:
            if name not in _NOTABLE:
                continue
            if name == b"host":
                if self.has_host or not is_host(value):
                    raise Refused(400, BAD_HOST)
                self.has_host = True
            elif name in _CONNECTION:
                options = _connection_options(value)
                self.keep_alive &= b"close" not in options
                upgrade |= b"upgrade" in options
            elif name in _FRAMING:
                # A proxy that read such a request otherwise would let another be smuggled in it.
                if framed:
                    raise Refused
                framed = True
                self.length = self._length_from(name, value)
            elif name == b"expect":
                self.expects_continue |= value.lower() == b"100-continue" and version != "1.0"
            elif name == b"upgrade":
                websocket = value.lower() == b"websocket"
            else:
                self.proxied = True
        self.wants_websocket = upgrade and websocket

    def _length_from(self, name: bytes, value: bytes) -> int | None:
        if name == b"content-length" and value.isdigit() and len(value) <= 20:
            return int(value)
        if name == b"transfer-encoding" and value.lower() == b"chunked" and self.version == "1.1":
            return None
        raise Refused

    def __bytes__(self) -> bytes:
        line = b"%s %s HTTP/%s" % (self.method.encode(), self.target, self.version.encode())
        return b"\r\n".join([line, *map(b": ".join, self.headers), b"", b""])


def tokens(value: bytes) -> list[bytes]:
    return [*map(bytes.strip, value.lower().split(b","))]


_connection_options = lru_cache(maxsize=32)(tokens)

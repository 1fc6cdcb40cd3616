"""Bytes in, one request at a time out. A subclass gives the parsing itself to a library."""

import re
from collections.abc import Iterable
from typing import Final

from lastcall.http.head import Head, Header, Refused

BLANK_LINE: Final = b"\r\n\r\n"
_EMPTY_LINES = re.compile(rb"[\r\n]*")


class Parser:
    """Call `head` until it gives one, then `body` while `in_body`. Either may raise `Refused`."""

    def __init__(self, limit: int) -> None:
        self.in_body = False
        self.head_size = 0  # how much has been parsed of a head that is not whole yet
        self.data = b""  # empty unless some of it is still to be parsed
        self._at = 0  # where that part begins
        self._limit = limit
        self._line_ended = False

    def feed(self, data: bytes) -> None:
        if self.data:
            data = self.data[self._at :] + data
        self.data, self._at = data, 0
        if data[0] <= 0x0D:  # perhaps a line break
            self._consume(0)

    def feed_when_idle(self, data: bytes) -> Head | None:
        """Like `feed`, between requests. If `data` is exactly one head, it may return that."""
        self.feed(data)
        return None

    def head(self) -> Head | None:
        raise NotImplementedError

    def body(self) -> bytes:
        """All of the body that has come since the last call."""
        raise NotImplementedError

    def holds_a_head(self) -> bool:
        return not self.in_body and self.data.find(BLANK_LINE, self._at) >= 0

    def unparsed(self) -> bytes:
        return self.data[self._at :]

    def close(self) -> None:
        self.data = b""

    def _consume(self, up_to: int) -> None:
        if up_to < len(self.data) and not (self.in_body or self.head_size):
            # Some clients end a body with a line break. It does not begin another request.
            up_to = _EMPTY_LINES.match(self.data, up_to).end()  # type: ignore[union-attr]
        if up_to < len(self.data):
            self._at = up_to
        else:
            self.data, self._at = b"", 0

    def _count_head(self, piece: bytes) -> None:
        room = self._limit - self.head_size
        self._line_ended = (self.head_size > 0 and self._line_ended) or b"\n" in piece[:room]
        if len(piece) > room:
            if self._line_ended:
                raise Refused(431, f"The request's headers are over {self._limit} bytes.")
            raise Refused(414, f"The request line is over {self._limit} bytes.")
        self.head_size += len(piece)

    def _check_trailers(self, trailers: Iterable[Header], unfinished: int = 0) -> None:
        size = sum(len(name) + len(value) + len(b": \r\n") for name, value in trailers)
        if max(size, unfinished) > self._limit:
            raise Refused(431, f"The request's trailers are over {self._limit} bytes.")

"""The default parser.

httptools parses all that it is given and cannot be paused. So it is given no more than can belong
to the current request: a stated length, or else up to a blank line, which is how a head and a
chunked body both end.
"""

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from lastcall.http.head import Head, Header, Refused
from lastcall.http.parser import BLANK_LINE, Parser

_CLOSED = HttpRequestParser(None)


class HttptoolsParser(Parser):
    def __init__(self, limit: int) -> None:
        Parser.__init__(self, limit)
        self._head: Head | None = None
        self._target = b""
        self._headers: list[Header] = []  # or, in a body, its trailers
        self._chunks: list[bytes] = []
        self._left: int | None = 0  # of a body with a stated length
        self._since_chunk = 0  # bytes of a chunked body that have come since any of its content
        self._tail = b""  # the end of the last piece, in which a blank line may have begun
        self._parser = HttpRequestParser(self)

    def feed_when_idle(self, data: bytes) -> Head | None:
        is_one_head = self._limit >= len(data) == data.find(BLANK_LINE) + 4 > 4
        if not is_one_head or self.data or data[0] <= 0x0D:
            self.feed(data)
            return None
        if (head := self._parse_head(data)) is None:
            raise Refused
        return head

    def head(self) -> Head | None:
        end = self._end_of_piece()
        piece = self.data[self._at : end]
        self._count_head(piece)
        if head := self._parse_head(piece):
            self.head_size, self._tail = 0, b""
        self._consume(end)
        return head

    def _parse_head(self, piece: bytes) -> Head | None:
        try:
            self._parser.feed_data(piece)
        except HttpParserUpgrade:
            self._resume_after_offer()
        except HttpParserError as error:
            cause = error.__context__
            raise cause if isinstance(cause, Refused) else Refused() from None
        head = self._head
        if head is not None:
            self._head = None
            if self._target or self._chunks or self.in_body is (head.length == 0):
                raise Refused  # it ended at a bare line feed, and more was parsed with it
        return head

    def body(self) -> bytes:
        while self.data and self.in_body:
            if self._left is None:
                end = self._end_of_piece()
            else:
                end = min(len(self.data), self._at + self._left)
                self._left -= end - self._at
            self._since_chunk += end - self._at
            try:
                self._parser.feed_data(self.data[self._at : end])
            except HttpParserError:
                raise Refused from None
            if self._head or self._target:  # its last line did not end as it must
                raise Refused
            self._check_trailers([] if self.in_body else self._headers, self._since_chunk)
            self._consume(end)
        if not self.in_body:
            self._headers, self._since_chunk, self._tail = [], 0, b""
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)

    def close(self) -> None:
        self.data = b""
        self._parser = _CLOSED  # the one that it had refers back to this object

    def _end_of_piece(self) -> int:
        data, at, tail = self.data, self._at, self._tail
        if (found := (tail + data[at : at + 3]).find(BLANK_LINE)) >= 0:
            end = at + found + 4 - len(tail)
        elif (found := data.find(BLANK_LINE, at)) >= 0:
            end = found + 4
        else:
            end = len(data)
        self._tail = (tail + data[max(at, end - 3) : end])[-3:]
        return end

    def _resume_after_offer(self) -> None:
        """httptools skips the body of a request that offers an upgrade, though we may decline."""
        head = self._head
        if not head:
            raise Refused
        self._parser = HttpRequestParser(self)
        if head.length != 0:
            framing = f"content-length: {head.length}"
            if head.length is None:
                framing = "transfer-encoding: chunked"
            self._head = None
            try:
                self._parser.feed_data(f"POST / HTTP/1.1\r\n{framing}\r\n\r\n".encode())
            except HttpParserError:
                raise Refused from None
            self._head = head

    # What httptools calls. It turns an error in any of these into an `HttpParserError`.

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        if self._head is not None:  # the last one ended without a proper blank line
            raise Refused
        parser = self._parser
        method, version = parser.get_method().decode(), parser.get_http_version()
        self._head = head = Head(method, self._target, version, self._headers)
        self._target, self._headers, self._left = b"", [], head.length
        self.in_body = True

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        self._since_chunk = 0

    def on_message_complete(self) -> None:
        self.in_body = False

"""The drill's HTTP/1.1 client."""

import httptools

from lastcall.drill.clients.client import Client, Outcome
from lastcall.drill.clients.connection import Broken
from lastcall.drill.clients.request import Request


class Http1Client(Client):
    """One connection at a time. The `on_` methods are the parser's callbacks.

    Like any real client, it drops a connection whose close has arrived. A request that crosses
    the close is lost, and counts as lost.
    """

    async def _exchange(self, request: Request, unique: str, outcome: Outcome) -> None:
        outcome.reused = bool(self._connection and self._connection.is_quiet())
        connection = await self._connect(outcome)
        self._outcome, self._is_head = outcome, request.method == "HEAD"
        self._parser = httptools.HttpResponseParser(self)
        self._ended = self._reusable = False
        try:
            connection.write(request.encode(str(connection.address), unique, self._keep_alive))
            while not self._ended and (data := await connection.read()):
                self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._reusable = False
            if not self._ended:
                raise Broken("stopped being HTTP") from None
        finally:
            if not (self._keep_alive and self._reusable):
                self.close()
        # A body with no stated length ends when its connection does.
        framed = outcome.headers.keys() & {b"content-length", b"transfer-encoding"}
        if not self._ended and (framed or not outcome.status):
            raise Broken("closed")

    def on_message_begin(self) -> None:
        if self._ended:  # Nothing was asked, so this would pass for the next answer.
            raise Broken("answered twice")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._outcome.status:  # not a trailer
            self._outcome.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self._outcome.begin(status)
            if self._is_head:
                self.on_message_complete()

    def on_body(self, body: bytes) -> None:
        self._outcome.take(body)

    def on_message_complete(self) -> None:
        if self._outcome.status:  # not an interim answer, such as 103
            self._reusable = self._parser.should_keep_alive() and not self._ended
            self._ended = True

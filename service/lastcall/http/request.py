"""One request as ASGI's messages: those that its app receives, and those that it sends.

A subclass for each version of HTTP puts the response on the wire.
"""

import asyncio
from typing import Any, Final, Generic, TypeVar

from lastcall.asgi.types import Message, Scope
from lastcall.http.head import Head
from lastcall.http.response import STATUS_LINES, Body, encode_headers, plain_messages
from lastcall.http.service import Service, access_logger, logger

HIGH_WATER: Final = 65536  # reading pauses while the app has this much of a body still to take
_PIECES_PER_TURN: Final = 64

Carrier = TypeVar("Carrier")  # what it needs of its connection


class Request(Generic[Carrier]):
    __slots__ = (
        "_bodiless",
        "_carrier",
        "_chunks",
        "_end_received",
        "_feeds",
        "_heard_hang_up",
        "_left",
        "_more_body",
        "_pieces",
        "_waiters",
        "called",
        "ended",
        "gone",
        "head",
        "hung_up",
        "paused",
        "scope",
        "service",
        "started",
        "task",
        "unread",
    )
    task: asyncio.Task[None]  # the loop holds it only weakly

    def __init__(self, carrier: Carrier, service: Service, scope: Scope, head: Head) -> None:
        self.scope = scope
        self.service = service
        self.head = head
        self._carrier = carrier
        self._more_body = head.length != 0
        self._waiters: list[asyncio.Future[None]] | None = None
        self.called = False  # the app has been
        self.started = self.ended = False  # the response has
        self._bodiless = head.method == "HEAD"
        self._left: int | None = None  # of the response's length, if that is known
        self.paused = False  # `send` waits, because the client is not reading
        self.gone = False  # nothing more can reach the client
        self.hung_up = False  # the client has gone, or else has only closed its own half
        self.unread = 0  # bytes of the body that wait for `receive`
        self._chunks: list[bytes] | None = None
        self._end_received = self._heard_hang_up = False
        self._feeds = self._pieces = 0  # how many parts have come, and gone

    # From the connection

    def feed(self, chunk: bytes, more: bool) -> None:
        self._more_body = more
        self._feeds += 1
        if chunk:
            self.unread += len(chunk)
            if self._chunks is None:
                self._chunks = []
            self._chunks.append(chunk)
        self.wake()

    def disconnect(self) -> None:
        self.gone = True
        self.wake()

    def progress(self) -> object:
        """A response that goes on counts too: its app may be listening only for a disconnect."""
        waits = any(not waiter.done() for waiter in self._waiters or ())
        if waits and self._more_body and not (self.paused or self.gone or self.ended):
            return self._feeds, self._pieces
        return None

    def wake(self) -> None:
        waiters, self._waiters = self._waiters, None
        for waiter in waiters or ():
            if not waiter.done():
                waiter.set_result(None)

    # From the app

    def changed(self) -> asyncio.Future[None]:
        waiter = self.service.loop.create_future()
        # Those of cancelled calls are dropped: an app may poll for a disconnect for hours.
        self._waiters = [each for each in self._waiters or () if not each.done()]
        self._waiters.append(waiter)
        return waiter

    def next_message(self) -> Message | None:
        """None if there is none until something has `changed`."""
        if self.head.expects_continue and not (self.started or self.gone):
            self.head.expects_continue = False
            self._ask_for_body()
        if not (self.gone or self.ended):
            if self._chunks or not (self._more_body or self._end_received):
                body = b"".join(self._chunks or ())
                self._chunks, self.unread = None, 0
                self._end_received = not self._more_body
                self._took(len(body))
                return {"type": "http.request", "body": body, "more_body": self._more_body}
            if not self.hung_up:
                if self._more_body:
                    self.service.timeouts.stalls.watch(self)
                return None
            self._heard_hang_up = True
        return {"type": "http.disconnect"}

    def take(self, message: Message) -> bool:
        """Returns whether the app may go on at once, or should let others have a turn."""
        kind = message["type"]
        if self.gone:
            return False
        if self.ended:
            raise RuntimeError(
                f"Unexpected ASGI message '{kind}' sent, after response already completed."
            )
        expected = "http.response.body" if self.started else "http.response.start"
        if kind != expected:
            raise RuntimeError(f"Expected ASGI message '{expected}', but got '{kind}'.")
        if not self.started:
            self._start(message["status"], message.get("headers", ()))
            return True
        body = b"" if self._bodiless else message.get("body") or b""
        self._send_body(body, bool(message.get("more_body")))
        return self.ended or self._pieces % _PIECES_PER_TURN != 0

    def left_unanswered(self) -> None:
        """Its app has returned before the end of the response."""
        if self.hung_up and not self.gone:  # it has given up on its client
            self.break_off()
        if not (self.gone or self.service.time_is_up or self.scope.get("lastcall.broken_off")):
            missing = "completing" if self.started else "starting"
            logger.error("ASGI callable returned without %s response.", missing)
        self.fail()

    def fail(self) -> None:
        if self.gone or self.ended:
            return
        if self.started:
            self.break_off()
        else:
            for message in plain_messages(500, b"Internal Server Error"):
                self.take(message)

    def _start(self, stated: Any, headers: object) -> None:
        if stated not in STATUS_LINES:
            raise RuntimeError(f"Invalid HTTP status {stated!r}.")
        status = int(stated)
        lines, length, options = encode_headers(headers, self.service.default_lines)
        if status < 200 or status in (204, 205, 304):
            if status < 200 and self.head.version != "1.1":
                raise RuntimeError(f"HTTP/{self.head.version} cannot end with status {status}.")
            self._bodiless, length = True, {205: 0, 304: length}.get(status)
        self._left = 0 if self._bodiless else length
        self._write_head(status, lines, length, options)
        self.started = True
        if self.service.access_log:
            _log_access(self.scope, status)

    def _send_body(self, body: Body, more: bool) -> None:
        if (left := self._left) is not None:
            if (left := left - len(body)) < 0:
                raise RuntimeError("Response content longer than Content-Length")
            self._left = left
        elif self._heard_hang_up and not more and (self._pieces or not body):
            self.break_off()  # middleware ends a stream that gave up at the disconnect
            return
        self._write(body, more)
        if more:
            self._pieces += 1
        elif left:
            raise RuntimeError("Response content shorter than Content-Length")
        else:
            self.ended = True
            if self._waiters is not None:
                self.wake()
            self.service.answered += 1
            self._end()

    # What each version of HTTP does in its own way

    def break_off(self) -> None:
        """End a response that has begun, so that it cannot pass for whole."""
        raise NotImplementedError

    def stalled(self) -> None:
        raise NotImplementedError

    def _ask_for_body(self) -> None:
        """Send `100 Continue`."""
        raise NotImplementedError

    def _took(self, size: int) -> None:
        """The app has taken this much of the body, so the client may send more."""
        raise NotImplementedError

    def _write_head(
        self, status: int, lines: bytes, length: int | None, options: tuple[bytes, ...]
    ) -> None:
        """The last three are as `encode_headers` gives them."""
        raise NotImplementedError

    def _write(self, body: Body, more: bool) -> None:
        raise NotImplementedError

    def _end(self) -> None:
        """The response is whole."""
        raise NotImplementedError


def _log_access(scope: Scope, status: int) -> None:
    """With the five arguments that uvicorn's formatter, and filters written for it, expect."""
    client, query = scope.get("client"), scope["query_string"]
    target = scope["raw_path"] + b"?" + query if query else scope["raw_path"]
    access_logger.info(
        '%s - "%s %s HTTP/%s" %d',
        f"{client[0]}:{client[1]}" if client else "",
        scope["method"],
        target.decode("ascii", "backslashreplace").replace('"', "%22"),
        scope["http_version"],
        status,
    )

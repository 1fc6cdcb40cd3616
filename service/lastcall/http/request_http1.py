"""A request over HTTP/1.1: how its response is framed, and whether the connection goes on."""

from typing import Final, Protocol

from lastcall.http.head import Refused
from lastcall.http.request import Request
from lastcall.http.response import CONTINUE, STATUS_LINES, Body
from lastcall.http.service import Loss

_WORTH_JOINING: Final = 32768  # a larger body costs more to copy than to write apart from its head


class Carrier(Protocol):
    """What a request needs of its connection."""

    def write(self, data: Body) -> None: ...
    def read_on(self) -> None: ...
    def can_reset(self) -> bool: ...
    def owes_another_answer(self) -> bool: ...
    def refuse(self, refusal: Refused) -> None: ...
    def response_ended(self, keep_alive: bool) -> None: ...
    def response_broken(self, *, reset: bool) -> None: ...


class Http1Request(Request[Carrier]):
    __slots__ = ("_by_chunks", "_by_close", "_held", "_keep_alive")
    # These are set once the response has started.
    _held: bytes  # its head, until the body comes or the app pauses
    _by_chunks: bool  # how the client can tell where the body ends, if not by its length
    _by_close: bool
    _keep_alive: bool

    def break_off(self) -> None:
        if self.started:
            self._flush()
        at_once = self.service.time_is_up or bool(self.scope.get("lastcall.broken_off"))
        self._carrier.response_broken(reset=at_once or (self.started and self._by_close))

    def hang_up(self) -> None:
        """The app hears of a disconnect, but whatever it still answers is sent."""
        self.hung_up = True
        self._keep_alive = self.head.keep_alive = False
        self.wake()

    def stalled(self) -> None:
        self.service.options.lost(Loss.STOPPED, self.scope)
        self._carrier.refuse(Refused(408, "The request's body stopped coming."))

    def _ask_for_body(self) -> None:
        self._carrier.write(CONTINUE)

    def _took(self, size: int) -> None:
        self._carrier.read_on()

    def _write_head(
        self, status: int, lines: bytes, length: int | None, options: tuple[bytes, ...]
    ) -> None:
        service, head = self.service, self.head
        self._keep_alive = (
            head.keep_alive
            and b"close" not in options
            and status >= 200
            and (service.keep_alive or self._carrier.owes_another_answer())
            # A client that was never told to continue may or may not send its body.
            and not (head.expects_continue and self._more_body)
        )
        if options:
            options = options if self._keep_alive else (b"close", *options)
            lines += b"connection: %b\r\n" % b", ".join(dict.fromkeys(options))
        elif not self._keep_alive:
            lines += b"connection: close\r\n"
        self._by_chunks = self._by_close = False
        is_tunnel = head.method == "CONNECT" and status < 300
        if length is not None and not is_tunnel:
            last = b"content-length: %d\r\n\r\n" % length
        elif self._bodiless:
            last = b"\r\n"
        elif not is_tunnel and (head.version == "1.1" or not self._carrier.can_reset()):
            # HTTP/1.0 ends a body with a close, and so needs a reset to show one that was cut.
            self._by_chunks, last = True, b"transfer-encoding: chunked\r\n\r\n"
        else:
            self._by_close, last = True, b"\r\n"
        self._held = STATUS_LINES[status] + lines + last
        service.pace.soon(self._flush)

    def _write(self, body: Body, more: bool) -> None:
        if self._by_chunks:
            body = b"%x\r\n%b\r\n" % (len(body), body) if body else b""
            if not more:
                body += b"0\r\n\r\n"
        if len(body) > _WORTH_JOINING:
            self._flush()
        elif self._held:
            body, self._held = self._held + body, b""
        if body:
            self._carrier.write(body)

    def _end(self) -> None:
        self._carrier.response_ended(self._keep_alive)

    def _flush(self) -> None:
        if self._held and not self.gone:
            held, self._held = self._held, b""
            self._carrier.write(held)

"""A request over HTTP/1.1: how its response is framed, and whether the connection goes on."""

import asyncio
from typing import Protocol

from lastcall.asgi.types import App, Scope
from lastcall.http.head import Head
from lastcall.http.request import Request
from lastcall.http.response import CHUNKED, CLOSE, CONTINUE, STATUS_LINES
from lastcall.http.service import Service

_WORTH_JOINING = 32768  # a larger body costs more to copy than to write apart from its head

# How the client can tell where a response's body ends.
_BY_LENGTH, _BY_CHUNKS, _BY_CLOSE = "by length", "by chunks", "by close"


class Carrier(Protocol):
    """What a request needs of its connection."""

    transport: asyncio.Transport
    write_paused: bool

    def read_on(self) -> None: ...
    def can_reset(self) -> bool: ...
    def owes_another_answer(self) -> bool: ...
    def response_ended(self, keep_alive: bool) -> None: ...
    def response_broken(self, *, reset: bool) -> None: ...


class Http1Request(Request):
    __slots__ = ("_carrier", "_framing", "_held", "_keep_alive")

    def __init__(
        self, carrier: Carrier, service: Service, app: App, scope: Scope, head: Head
    ) -> None:
        Request.__init__(self, service, app, scope, head)
        self._carrier = carrier
        self._held = b""  # its head, and then perhaps all of it: see `holding.py`
        self.paused = carrier.write_paused

    def break_off(self) -> None:
        self.flush()
        self._carrier.response_broken(reset=self._framing is _BY_CLOSE or self._service.time_is_up)

    def lose(self) -> None:
        """The connection has gone."""
        self._held = b""
        if not self.ended:
            self.disconnect()

    def _ask_for_body(self) -> None:
        self._carrier.transport.write(CONTINUE)

    def _took(self, size: int) -> None:
        self._carrier.read_on()

    def _write_head(self, status: int, lines: bytes, closes: bool) -> None:
        service, head = self._service, self._head
        keep_alive = (
            head.keep_alive
            and not closes
            and status >= 200
            and (service.keep_alive or self._carrier.owes_another_answer())
            # A client that was never told to continue may or may not send its body.
            and not (head.expects_continue and self._more_body)
        )
        if not (keep_alive or closes):
            lines += CLOSE
        if self._left is not None:
            self._framing = _BY_LENGTH
        elif head.version == "1.1" or not self._carrier.can_reset():
            # HTTP/1.0 ends a body with a close, and so needs a reset to show one that was cut.
            self._framing = _BY_CHUNKS
            lines += CHUNKED
        else:
            self._framing = _BY_CLOSE
        self._keep_alive = keep_alive
        self._held = b"".join((STATUS_LINES[status], service.default_lines, lines, b"\r\n"))
        service.holding.add(self)

    def _write(self, body: bytes, more: bool) -> None:
        if self._framing is _BY_CHUNKS:
            body = b"%x\r\n%b\r\n" % (len(body), body) if body else b""
            if not more:
                body += b"0\r\n\r\n"
        if self._held and len(body) <= _WORTH_JOINING:
            self._held += body
            if more or self._left:
                self.flush()
        else:
            self.flush()
            if body:
                self._carrier.transport.write(body)

    def _end(self) -> None:
        service = self._service
        if not self._held:
            self._carrier.response_ended(self._keep_alive)
        elif self._more_body or not service.keep_alive or service.options.tls is not None:
            # Nothing waits in a drain. Over TLS, a client's half-close would drop what did.
            self.flush()
        elif not service.holding.may_wait():
            service.holding.flush()

    def flush(self) -> None:
        held = self._held
        if held and not self.gone:
            self._held = b""
            try:  # noqa: SIM105
                self._carrier.transport.write(held)
            except RuntimeError:
                pass  # uvloop has closed it, and is about to say so
            if self.ended:
                self._carrier.response_ended(self._keep_alive)

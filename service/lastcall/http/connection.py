"""An HTTP/1.1 connection: one request at a time, from its first byte to its response's last."""

import asyncio
import socket
import time
from typing import cast

from lastcall.http import sockets
from lastcall.http.admission import begin, make_scope
from lastcall.http.base import BaseConnection
from lastcall.http.head import Head, Refused
from lastcall.http.provisional import Provisional
from lastcall.http.request import HIGH_WATER
from lastcall.http.request_http1 import Http1Request
from lastcall.http.response import plain_text
from lastcall.http.service import Loss, Service, logger
from lastcall.http.sockets import Address
from lastcall.http.states import (
    ENDED,
    HTTP1,
    IDLE,
    NEW,
    READS_BODY,
    READS_HEAD,
    REQUEST,
    RESPONSE_SENT,
    Event,
    State,
)

_LAST_PIPELINED = 32  # requests that a connection still takes from its pipeline as it retires
_SLOW_READER = 5.0  # its window opens in large steps, so it may seem to pause for this long


class Connection(BaseConnection):
    def __init__(
        self, service: Service, sock: socket.socket, client: Address, server: Address
    ) -> None:
        BaseConnection.__init__(self, service, sock, client, server, HTTP1)
        self._parser = service.options.parser(service.options.limit_header_size)
        self.write_paused = self._read_paused = False
        self._eof_waits = False  # the client has finished sending, behind requests not yet parsed
        self._provisional: Provisional | None = None
        self._request: Http1Request | None = None  # until its response is in the kernel
        self._upgrade: Head | None = None
        self._last_pipelined = _LAST_PIPELINED
        self._client_is_done = False  # it has said that nothing follows the current request
        self._resumes = 0
        self._unsent = 0  # what the kernel held when the connection was last about to close
        self._last_read = 0.0

    # From the transport

    def begin_with(self, data: bytes) -> None:
        """Serve a plain connection's first bytes before the loop has a transport for it."""
        self._provisional = provisional = Provisional(self.socket, self)
        self.transport = cast(asyncio.Transport, provisional)
        self._service.members.add(self)
        self.data_received(data)
        self._service.pace.later(provisional.attach)  # after the request's first step

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        provisional, self._provisional = self._provisional, None
        if not provisional:
            super().connection_made(transport)
            return
        self.transport = cast(asyncio.Transport, transport)
        provisional.pass_on(self.transport)
        if self.state is State.UPGRADING:
            self._hand_over()

    def data_received(self, data: bytes) -> None:
        if self.state is IDLE or self.state is NEW:
            # A short cut for what nearly every request is: a head that comes whole and alone.
            try:
                head = self._parser.feed_when_idle(data)
                if head is None:
                    self._parse()
                elif (request := self._admit(head)) is not None:
                    self._service.pace.start(begin, request)
            except Refused as refusal:
                self.refuse(refusal)
        elif self.state not in ENDED:
            self._parser.feed(data)
            self._parse()
        else:
            self._heard_after_the_end()

    def eof_received(self) -> bool:
        """The client has gone, or has only finished sending. Each whole request gets its answer."""
        if self._tls or self.state in ENDED:  # a TLS transport closes whatever this returns
            self._close()
            return False
        self._eof_waits = bool(self._parser.data)
        if self._eof_waits:
            self._read_paused = True  # so that `read_on` comes back to it
        elif self._request and self.state is State.RESPONDING:
            self._request.hang_up()
        else:
            self._close()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        if self.state is not State.GONE:
            self._leave(Event.LOST)

    def pause_writing(self) -> None:
        self.write_paused = True
        self._service.timeouts.stalls.watch(self)
        if self._request:
            self._request.paused = True

    def resume_writing(self) -> None:
        self.write_paused = False
        self._resumes += 1
        if self._request:
            self._request.paused = False
            self._request.wake()
        if self.state is State.FLUSHING:
            self._service.pace.soon(self._parse)

    # Requests

    def _parse(self) -> None:
        """Take as much of what has come as the state allows."""
        parser, new = self._parser, None
        if self.state is State.FLUSHING and not self._is_backed_up():
            self._sent()
        try:
            while parser.data and self.state in READS_HEAD:
                if head := parser.head():
                    new = self._admit(head)
                else:
                    self._move(Event.PART_OF_HEAD)
            if self.state in READS_BODY:
                self._parse_body()
        except Refused as refusal:
            self.refuse(refusal)
            return
        request = self._request
        is_ahead = self.state is State.RECEIVING and request and request.unread > HIGH_WATER
        if parser.data or is_ahead:
            self._read_paused = True
            self.transport.pause_reading()  # each time, since the transport may be a new one
        elif self._read_paused:
            self.read_on()
        if new:
            self._service.pace.start(begin, new)

    def _parse_body(self) -> None:
        parser, request = self._parser, self._request
        assert request
        chunk = parser.body()
        if self.state is State.RECEIVING:
            request.feed(chunk, parser.in_body)
        else:
            self._restart_timeout()
        if not parser.in_body:
            self._move(Event.BODY_ENDED)
            self._service.timeouts.stalls.forget(request)
            if self.state is State.FLUSHING:
                self._service.pace.soon(self._parse)

    def _admit(self, head: Head) -> Http1Request | None:
        service = self._service
        scope = make_scope(service, head, self.client, self.server)
        if head.wants_websocket and self._takes_websocket(head):
            return None
        self._client_is_done = not head.keep_alive
        if self._retires_at is not None and time.monotonic() >= self._retires_at:
            head.keep_alive = False
        self._move(REQUEST if head.length == 0 else Event.REQUEST_WITH_BODY)
        request = self._request = Http1Request(self, service, scope, head)
        request.paused = self.write_paused
        return request

    def _takes_websocket(self, head: Head) -> bool:
        if not self._service.options.websocket:
            logger.warning("A WebSocket was asked for: install websockets or wsproto, and see --ws")
            return False
        if head.length != 0:  # its body would be read as frames
            raise Refused
        self._upgrade = head
        self._move(Event.WEBSOCKET_REQUEST)
        if not self._provisional:
            self._hand_over()
        return True

    def _hand_over(self) -> None:
        options, transport = self._service.options, self.transport
        assert self._upgrade and options.websocket
        data = bytes(self._upgrade) + self._parser.unparsed()
        self._leave(Event.HANDED_OVER)
        context = options.context.copy()
        self.read_on()
        try:
            protocol = context.run(options.websocket, self._service.default_headers)
            transport.set_protocol(protocol)
            context.run(protocol.connection_made, transport)
            context.run(protocol.data_received, data)
        except Exception:
            logger.exception("A WebSocket's handshake failed")
            transport.abort()

    # From the current request

    def read_on(self) -> None:
        if self._read_paused and not self._parser.data:
            self._read_paused = False
            if self._eof_waits:
                self._service.pace.soon(self.eof_received)
                return
            # asyncio would read in the caller's context from now on, and keep it alive.
            self._service.options.context.copy().run(self.transport.resume_reading)

    def can_reset(self) -> bool:
        return self.socket.family != socket.AF_UNIX

    def owes_another_answer(self) -> bool:
        """Whether a pipelined request has come that is worth keeping a retiring connection for."""
        self._last_pipelined -= 1
        return self._last_pipelined >= 0 and self._parser.holds_a_head()

    def response_ended(self, keep_alive: bool) -> None:
        if not keep_alive:
            self._finish()
            return
        if self._is_backed_up():
            self._move(Event.RESPONSE_BUFFERED)
        else:
            self._sent()
        # An older uvloop keeps every write until the end of the loop's turn.
        if self._parser.data or self.state is State.FLUSHING:
            self._service.pace.soon(self._parse)
        elif self._read_paused:
            self.read_on()

    def response_broken(self, *, reset: bool) -> None:
        if reset:
            self._drop(reset=True)
        else:
            self._finish()

    def _is_backed_up(self) -> bool:
        # A TLS transport does not count what it has passed to the transport beneath it.
        if self.transport.get_write_buffer_size() or (self._tls and sockets.is_full(self.socket)):
            self._service.timeouts.stalls.watch(self)
            return True
        return False

    def _sent(self) -> None:
        self._move(RESPONSE_SENT)
        if self.state in READS_HEAD:
            self._request = None
            if self._service.draining:
                self.drain()

    # Time

    def _has_unparsed_request(self) -> bool:
        waiting = self.state in READS_HEAD
        return waiting and (bool(self._parser.data) or sockets.has_unread(self.socket))

    def timed_out(self) -> None:
        state = self.state
        if state is State.FLUSHING:
            self._parse()
        elif self._has_unparsed_request():
            pass  # it came in time
        elif state is State.HEAD:
            self._service.options.lost(Loss.STALLED, None)
            self._answer(Refused(408, "The request's headers did not come in time."))
            self._close()
        elif self._is_backed_up():
            pass
        elif self._is_still_read():
            self._restart_timeout()
        else:
            self._close()

    def _is_still_read(self) -> bool:
        """In a stop, since what the kernel holds is lost if the network goes with the process."""
        if self._service.keep_alive:
            return False
        before, self._unsent = self._unsent, sockets.unsent(self.socket)
        if self._unsent != before:
            self._last_read = time.monotonic()
        return self._unsent > 0 and time.monotonic() < self._last_read + _SLOW_READER

    def progress(self) -> object:
        if self.state is State.GONE or not (self.write_paused or self._is_backed_up()):
            return None
        buffered = self.transport.get_write_buffer_size()
        return self._resumes, buffered, sockets.undelivered(self.socket)

    def stalled(self) -> None:
        logger.warning("A client stopped reading its response.")
        self._service.options.lost(Loss.STOPPED, self._request.scope if self._request else None)
        self._drop(reset=True)

    def drain(self) -> None:
        if self._can(Event.DRAIN):
            self._move(Event.DRAIN)

    # Endings

    def refuse(self, refusal: Refused) -> None:
        logger.warning("%s", refusal)
        request = self._request
        if not (request and request.started):
            self._answer(refusal)
        elif not request.ended:
            request.break_off()
            return
        self._linger()

    def _answer(self, refusal: Refused) -> None:
        self.write(plain_text(refusal.status, str(refusal), self._service.default_lines))

    def _finish(self) -> None:
        """Close, as soon as that cannot cost the client what it has been sent."""
        # Closing a socket with unread bytes resets it, and a reset can overtake the response.
        sending = self.state is State.RECEIVING or self._parser.data
        if sending or self._is_backed_up() or self._is_still_read():
            self._linger()
        elif self._client_is_done or not sockets.has_unread(self.socket):
            self._close()
        else:
            self._linger()

    def _drop(self, *, reset: bool) -> None:
        super()._drop(reset=reset)
        self._request = None

    def abort(self) -> None:
        request, lost = self._request, self._service.options.lost
        if self.state is State.GONE:
            return
        if request and request.started and not request.ended and not request.gone:
            self._drop(reset=True)  # the app was cut, and is reported as such
            return
        if request and request.ended and self._is_backed_up():
            lost(Loss.UNSENT, request.scope)
            self._drop(reset=True)
            return
        if request and not request.called and not request.gone:
            lost(Loss.UNREAD, request.scope)
        elif self.state in (State.NEW, State.UPGRADING) or self._has_unparsed_request():
            lost(Loss.UNREAD, None)
        elif self.state is State.HEAD:
            lost(Loss.STALLED, None)
        self._drop(reset=False)

    def _end(self, event: Event) -> None:
        self._move(event)
        self._parser.close()
        if self._read_paused and event is Event.LINGER:
            self.read_on()
        elif event is Event.CLOSE:
            self._read_paused = False  # so that nothing resumes a closed transport
        if self._request and not self._request.ended:
            self._request.disconnect()

    def _leave(self, event: Event) -> None:
        self._end(event)
        self._request = None
        self._service.leave(self)

"""An HTTP/2 connection: the library's session on a transport, and how a client is sent away."""

import asyncio
import socket
import time
from typing import cast

from ngh2 import (
    ConnectionClosed,
    DataReceived,
    NGH2Error,
    PingAcknowledged,
    RequestReceived,
    Setting,
    SettingsReceived,
    StreamClosed,
    TrailersReceived,
)
from ngh2 import Event as SessionEvent

from lastcall.http.base import BaseConnection
from lastcall.http.http2.outbox import Outbox
from lastcall.http.http2.session import new_session
from lastcall.http.http2.streams import Streams
from lastcall.http.service import Loss, Service, logger
from lastcall.http.sockets import Address
from lastcall.http.states import ENDED, HTTP2, IDLE, REQUEST, Event, State

_PING = b"lastcall"
_FIRST_REQUEST = 1.0  # a new connection has this long to send one before it is retired
# Python's h2 library, and so httpx, fails every open stream at a GOAWAY. It is known by its
# SETTINGS, which spell out defaults that others leave unsaid.
_PYTHON_H2 = {
    Setting.HEADER_TABLE_SIZE: 4096,
    Setting.MAX_CONCURRENT_STREAMS: 100,
    Setting.MAX_FRAME_SIZE: 16384,
    Setting.MAX_HEADER_LIST_SIZE: 65536,
}
_LONGEST_HOLD = 3.0  # httpx gives up on a response after 5 s


class Http2Connection(BaseConnection):
    def __init__(
        self, service: Service, sock: socket.socket, client: Address, server: Address
    ) -> None:
        super().__init__(service, sock, client, server, HTTP2)
        self._session = new_session(service.options.limit_header_size)
        self._made = time.monotonic()
        self._breaks_at_goaway = False
        self._holds_until = 0.0
        self._echoes = 0  # since its last answer
        self._is_silent = False  # nothing was owed at the first GOAWAY, and nothing has come since

    # From the transport

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._outbox = Outbox(cast(asyncio.Transport, transport), self.socket, tls=self._tls)
        addresses = self.client, self.server
        self._streams = Streams(self._service, self._session, addresses, self._outbox, self._flush)
        self._streams.flush_soon()
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self._is_silent = False
        if self.state in ENDED:
            self._heard_after_the_end()
        else:
            self._outbox.heard(len(data))
            self._flush(data)
            self._streams.start()

    def eof_received(self) -> None:
        self._close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._end(Event.LOST)
        self._service.leave(self)

    def pause_writing(self) -> None:
        self._service.timeouts.stalls.watch(self)
        self._outbox.paused = True

    def resume_writing(self) -> None:
        self._outbox.resume()
        self._streams.flush_soon()

    # The session

    def _flush(self, received: bytes = b"") -> None:
        """Give the session what has come, act on its events, and write what it has to say."""
        session, streams = self._session, self._streams
        try:
            if received:
                session.receive_data(received)
                self._handle(session.events())
            # Writing makes events too, as streams close, and those may give more to write.
            while self.state not in ENDED:
                self._outbox.fill(session)
                if not (events := session.events()):
                    break
                self._handle(events)
        except (NGH2Error, ValueError) as error:
            self._broken(str(error))
        if self.state in ENDED:
            return
        if answered := streams.written():
            self._outbox.ended(answered)
            self._service.timeouts.stalls.watch(self)
            if self.state is State.EMPTYING:
                self._restart_timeout()
        if not streams.owed:
            if self.state is State.RESPONDING:
                self._move(Event.RESPONSE_SENT)
            elif self.state is State.FINISHING and not session.want_write:
                self._linger()
        if answered and self._should_retire():
            self.retire()

    def _handle(self, events: list[SessionEvent]) -> None:
        streams = self._streams
        if events and isinstance(last := events[-1], ConnectionClosed):
            self._session_ended(last, events)
            return
        echoed = False
        for event in events:
            if type(event) is StreamClosed:
                streams.closed(event)
            elif type(event) is RequestReceived:
                if self._can(REQUEST):  # or else the final GOAWAY refuses it
                    self._move(REQUEST)
                    streams.admit(event)
            elif type(event) is DataReceived:
                streams.feed(event.stream_id, event.data, not event.end_stream)
                if self.state is IDLE:  # an upload goes on after its answer
                    self._restart_timeout()
            elif type(event) is TrailersReceived:
                streams.feed(event.stream_id, b"", more=False)
            elif type(event) is PingAcknowledged:
                echoed = True
            elif type(event) is SettingsReceived:
                self._breaks_at_goaway |= _PYTHON_H2.items() <= event.settings.items()
        if echoed and self.state is State.ANNOUNCED:
            self._final_goaway()
        elif echoed and self.state is State.EMPTYING:
            self._echoes += 1
            self._go_on_emptying()

    def _session_ended(self, end: ConnectionClosed, events: list[SessionEvent]) -> None:
        """After a GOAWAY from either side and the last stream, or at a breach of the protocol."""
        self._outbox.ended(self._streams.ended_with(events))
        if end.error_code:
            self._broken(f"error code {end.error_code} {end.debug_data[:200]!r}")
        else:
            self._linger()

    def _broken(self, why: str) -> None:
        logger.warning("An HTTP/2 connection failed: %s", why)
        self._streams.count_losses(apps_were_cut=False)
        self._linger()

    # The two GOAWAYs

    def _should_retire(self) -> bool:
        is_old = self._retires_at is not None and time.monotonic() >= self._retires_at
        return is_old or self._service.draining

    def retire(self) -> None:
        # haproxy holds a request until our SETTINGS come, and fails it if a GOAWAY comes with them.
        # `Connections` asks again each second.
        if self.state is not State.NEW or time.monotonic() - self._made >= _FIRST_REQUEST:
            self._first_goaway()

    def _first_goaway(self) -> None:
        """Ask for no more streams. The PING's echo shows that none is still on its way."""
        if not self._can(Event.FIRST_GOAWAY):
            return
        if self._breaks_at_goaway and self._streams.last_id:
            self._move(Event.HOLD_BACK)
            self._hold_back()
        else:
            # A look now, since TLS makes what is written next seem longer than it is.
            self._outbox.holds_an_answer()
            self._move(Event.FIRST_GOAWAY)
            self._is_silent = not self._streams.owed
            self._session.send_shutdown_notice()
            self._flush()  # by itself, since the session would send the PING first
            if self.state is State.ANNOUNCED:
                self._session.ping(_PING)
                self._flush()

    def drain(self) -> None:
        self.retire()

    def _final_goaway(self) -> None:
        self._move(Event.FINAL_GOAWAY)
        self._session.send_goaway(last_stream_id=self._streams.last_id)

    def _hold_back(self) -> None:
        self._streams.holds_back = False
        self._streams.start()
        self._streams.holds_back = True
        self._echoes = 0
        self._holds_until = time.monotonic() + _LONGEST_HOLD

    def _go_on_emptying(self) -> None:
        """httpx sends a stream again, on a new connection, if a GOAWAY says it was not started."""
        streams = self._streams
        held = [*streams.waiting]
        is_busy = len(streams.owed) > len(held) or any(stream.is_uploading for stream in held)
        if time.monotonic() >= self._holds_until and held:
            self._hold_back()
        elif is_busy or self._outbox.holds_an_answer():
            self._echoes = 0
        elif self._echoes < len(held):
            # Its requests take turns to read, so an answer can be stuck behind each that is held.
            self._session.ping(_PING)
            self._restart_timeout()
            streams.flush_soon()
        else:
            streams.last_id = held[0].id - 2 if held else streams.last_id
            self._final_goaway()
            streams.flush_soon()

    # Time

    def progress(self) -> object:
        waits = self.state is not State.GONE and (
            self._outbox.holds_an_answer() or self._outbox.paused
        )
        return self._outbox.delivered() if waits else None

    def stalled(self) -> None:
        logger.warning("A client stopped reading its responses.")
        self._streams.count_losses(apps_were_cut=False)
        for scope in self._outbox.take_unsent():
            self._service.options.lost(Loss.STOPPED, scope)
        self._drop(reset=True)

    def timed_out(self) -> None:
        if self.state is State.EMPTYING:
            self._go_on_emptying()
            return
        if self.state is State.ANNOUNCED:
            # The PING may be behind a download.
            if self._outbox.held() if self._streams.owed else self._outbox.holds_an_answer():
                self._restart_timeout()
                return
            self._final_goaway()
            self._flush()
            if not self._is_silent:
                return
        if self.state is not State.LINGERING:
            self._first_goaway()
        elif not self._outbox.holds_an_answer():
            self._close()

    # Endings

    def _end(self, event: Event) -> None:
        self._move(event)
        self._streams.disconnect()
        if event is Event.LINGER:
            self._outbox.resume()

    def abort(self) -> None:
        streams, lost = self._streams, self._service.options.lost
        streams.flush()  # the answers of the requests that were cut
        if self.state is State.GONE:
            return
        streams.count_losses(apps_were_cut=True)
        for scope in self._outbox.take_unsent():
            lost(Loss.UNSENT, scope)
        if self.state is State.NEW:
            lost(Loss.UNREAD, None)
        if self.state not in ENDED:
            streams.reset()
            # It tells the client that a stream which has not been read can safely be sent again.
            self._session.send_goaway(last_stream_id=streams.last_id)
            self._outbox.fill(self._session)
        self._close()
        if self._outbox.held():
            self.transport.abort()

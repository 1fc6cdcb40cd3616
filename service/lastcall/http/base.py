"""What connections of both versions do alike: their states, their timeouts and their endings."""

import asyncio
import socket
import time
from contextlib import suppress
from typing import cast

from lastcall.http import sockets
from lastcall.http.response import Body
from lastcall.http.service import Service
from lastcall.http.sockets import Address
from lastcall.http.states import NEW, Event, IllegalMove, Moves, State
from lastcall.http.timeouts import LINGER_MOST, Member, Timeout


class BaseConnection(Member):
    """The loop's protocol. It does the I/O, and `moves` says where each event leads."""

    transport: asyncio.Transport

    def __init__(
        self, service: Service, sock: socket.socket, client: Address, server: Address, moves: Moves
    ) -> None:
        self.socket = sock
        self.client, self.server = client, server
        self.state = NEW
        self._moves = moves
        self._service = service
        self._tls = service.options.tls is not None
        self._timeouts = service.timeouts.of_state
        self._timeout: Timeout | None = None
        self._retires_at = service.retirement()
        self._lingers_until = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        """Even in a drain it stays NEW: a client that shakes hands now has a request to send."""
        self.transport = cast(asyncio.Transport, transport)
        self._service.members.add(self)
        self._timeout = self._timeouts[NEW]
        self._timeout.waiting[self] = None
        if self._service.aborted:
            self.abort()

    def write(self, data: Body) -> None:
        if not self.transport.is_closing():  # or a write has failed, as the loop is about to say
            self.transport.write(data)

    def _can(self, event: Event) -> bool:
        return event in self._moves[self.state]

    def _move(self, event: Event) -> None:
        try:
            state = self._moves[self.state][event]
        except KeyError:
            raise IllegalMove(self.state, event) from None
        if state is not self.state:
            self.state = state
            if self._timeout is not None:
                del self._timeout.waiting[self]
            timeout = self._timeout = self._timeouts.get(state)
            if timeout is not None:
                timeout.waiting[self] = None

    def _restart_timeout(self) -> None:
        assert self._timeout
        del self._timeout.waiting[self]
        self._timeout.waiting[self] = None

    def _heard_after_the_end(self) -> None:
        if self.state is State.LINGERING and time.monotonic() < self._lingers_until:
            self._restart_timeout()

    def _linger(self) -> None:
        self._end(Event.LINGER)
        self._lingers_until = time.monotonic() + LINGER_MOST
        if self.transport.can_write_eof() and not self.transport.is_closing():
            with suppress(OSError):
                self.transport.write_eof()

    def _close(self) -> None:
        if self._can(Event.CLOSE):
            self._end(Event.CLOSE)
            self.transport.close()
            if self._tls:  # or it would wait for a close_notify, which an idle client never sends
                sockets.stop_receiving(self.socket)

    def _drop(self, *, reset: bool) -> None:
        if reset:
            sockets.reset_at_close(self.socket)
        if self._can(Event.CLOSE):
            self._end(Event.CLOSE)
        self.transport.abort()

    def _end(self, event: Event) -> None:
        """Make a move after which no request is served, and tell those that are running."""
        raise NotImplementedError

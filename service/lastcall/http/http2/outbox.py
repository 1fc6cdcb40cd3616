"""Moves a session's frames to its transport, and knows which responses have not left yet."""

import asyncio
import socket
from collections import deque
from typing import Final

from lastcall.asgi.types import Scope
from lastcall.http import sockets
from lastcall.http.http2.session import Session

_PIECE: Final = 256 * 1024
# A TLS transport does not count what it has passed to the transport beneath it. This is the most.
_BENEATH_TLS = 4 * _PIECE
# While a client does not read, its resets and uploads are still heard. But each frame may earn a
# reply that has to be kept, so reading pauses after this much.
_MOST_UNANSWERED = 1024 * 1024
# Responses. It takes a system call to learn which have left, but keeping many scopes costs more.
_BETWEEN_LOOKS: Final = 4


class Outbox:
    def __init__(self, transport: asyncio.Transport, sock: socket.socket, *, tls: bool) -> None:
        self.paused = False
        self._transport = transport
        self._socket = sock
        self._tls = tls
        self._written = 0
        self._heard = 0  # since writing was paused
        self._unsent: deque[tuple[int, Scope]] = deque()  # each with how far its last byte is

    def heard(self, size: int) -> None:
        if self.paused:
            self._heard += size
            if self._heard > _MOST_UNANSWERED:
                self._transport.pause_reading()

    def resume(self) -> None:
        if self._heard > _MOST_UNANSWERED:
            self._transport.resume_reading()
        self.paused, self._heard = False, 0

    def fill(self, session: Session) -> None:
        """What the transport has no room for stays in the session, where it holds back the apps."""
        while not (self.paused or self._transport.is_closing()):
            if data := session.data_to_send(_PIECE):
                self._written += len(data)
                self._transport.write(data)
            if len(data) < _PIECE:
                break

    def ended(self, scopes: list[Scope]) -> None:
        """The responses to these end in what was last written."""
        for scope in scopes:
            self._unsent.append((self._written, scope))
        if len(self._unsent) > _BETWEEN_LOOKS:
            self._forget_sent()

    def delivered(self) -> tuple[int, int]:
        """It changes as the client reads."""
        taken = self._written - self._transport.get_write_buffer_size()
        return taken, sockets.undelivered(self._socket)

    def held(self) -> int:
        """The kernel's part counts: after a close, the client's next frame would reset it away."""
        held = self._transport.get_write_buffer_size() + sockets.unsent(self._socket)
        return held + _BENEATH_TLS if self._tls and sockets.is_full(self._socket) else held

    def holds_an_answer(self) -> bool:
        """Other frames are not worth a wait: to a client that has vanished, they never leave."""
        self._forget_sent()
        return bool(self._unsent)

    def take_unsent(self) -> list[Scope]:
        self._forget_sent()
        unsent, self._unsent = self._unsent, deque()
        return [scope for _, scope in unsent]

    def _forget_sent(self) -> None:
        sent = self._written - self.held()
        while self._unsent and self._unsent[0][0] <= sent:
            self._unsent.popleft()

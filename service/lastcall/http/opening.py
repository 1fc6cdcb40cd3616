"""A connection from its accept until it can speak HTTP: its first bytes, and the TLS handshake.

Those also tell which version it speaks.
"""

import asyncio
import socket
from typing import Any

from lastcall.core.waiting import hidden_task
from lastcall.http import sockets
from lastcall.http.connection import Connection
from lastcall.http.service import Loss, Service
from lastcall.http.sockets import Address
from lastcall.http.timeouts import Member

_FIRST_READ = 65536
_PREFACE = b"PRI "  # how HTTP/2 begins. No request of HTTP/1.1 has this method
_NEVER = 1e6  # for the loop's own limit on a handshake, which counts the time that it was blocked


class Opening(Member):
    """The loop wants a protocol before the handshake, and the version is known only after it."""

    _watching = False
    _first = b""  # what has been read
    _has_transport = False
    _connected = False
    _handshake: asyncio.Task[object] | None = None

    def __init__(
        self, service: Service, sock: socket.socket, client: Address, server: Address
    ) -> None:
        self.socket = sock
        self._service = service
        self._addresses = client, server

    def read(self) -> None:
        service, sock = self._service, self.socket
        try:
            data = sock.recv(1, socket.MSG_PEEK) if service.options.tls else sock.recv(_FIRST_READ)
        except BlockingIOError:
            self._watch()
            return
        except OSError:
            data = b""
        if not data:
            self._close()
            return
        options = service.options
        if options.http2 and not options.tls:
            data = self._first = self._first + data
            if len(data) < len(_PREFACE) and _PREFACE.startswith(data):
                self._watch()
                return
        self._unwatch()
        if options.tls or self._first.startswith(_PREFACE):
            self._shake_hands()
        else:
            service.members.discard(self)
            Connection(service, sock, *self._addresses).begin_with(data)

    def _watch(self) -> None:
        if not self._watching:
            self._watching = True
            service = self._service
            service.members.add(self)
            service.timeouts.silent.waiting[self] = None
            service.loop.add_reader(self.socket.fileno(), self.read)

    def _unwatch(self) -> None:
        if self._watching:
            self._watching = False
            del self._service.timeouts.silent.waiting[self]
            self._service.loop.remove_reader(self.socket.fileno())

    def _shake_hands(self) -> None:
        service, tls = self._service, self._service.options.tls
        service.members.add(self)
        service.timeouts.handshake.waiting[self] = None
        handshake = service.loop.connect_accepted_socket(
            self._undecided, self.socket, ssl=tls, ssl_handshake_timeout=_NEVER if tls else None
        )
        self._handshake = hidden_task(service.loop, handshake)
        self._handshake.add_done_callback(self._handshake_ended)

    def _undecided(self) -> Any:
        self._has_transport = True
        return self

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._connected = True
        options = self._service.options
        tls, http2 = options.tls and transport.get_extra_info("ssl_object"), options.http2
        kind = http2 if http2 and (not tls or tls.selected_alpn_protocol() == "h2") else Connection
        connection: Any = kind(self._service, self.socket, *self._addresses)
        transport.set_protocol(connection)
        connection.connection_made(transport)
        if self._first:
            connection.data_received(self._first)

    def connection_lost(self, exc: Exception | None) -> None:
        """The handshake has failed, as its task will say."""

    def _handshake_ended(self, task: asyncio.Task[object]) -> None:
        self._service.timeouts.handshake.waiting.pop(self, None)
        if (task.cancelled() or task.exception()) and not self._has_transport:
            self.socket.close()  # once there is a transport, that closes it
        self._service.leave(self)

    def timed_out(self) -> None:
        if not sockets.has_unread(self.socket):
            self._give_up(Loss.STALLED if self._handshake else None)

    def abort(self) -> None:
        self._give_up(Loss.UNREAD if self._handshake or sockets.has_unread(self.socket) else None)

    def _give_up(self, loss: Loss | None) -> None:
        if self._connected:
            return  # the handshake has just ended
        if loss:
            self._service.options.lost(loss, None)
        if self._handshake:
            self._service.timeouts.handshake.waiting.pop(self, None)
            self._handshake.cancel()
        else:
            self._close()

    def _close(self) -> None:
        self._unwatch()
        self.socket.close()
        self._service.leave(self)

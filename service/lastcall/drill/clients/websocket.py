"""A WebSocket client."""

from contextlib import suppress
from dataclasses import replace

from wsproto import ConnectionType, WSConnection, events
from wsproto.connection import ConnectionState
from wsproto.utilities import RemoteProtocolError

from lastcall.drill.clients.client import Client, Outcome
from lastcall.drill.clients.connection import Broken, Router
from lastcall.drill.clients.request import Request

_NO_CLOSE_FRAME = 1006
_KEPT = 1 << 20  # of a message


class WebSocket(Client):
    """Serves for one connection. `send` opens it, and the status is then 101."""

    def __init__(self, router: Router, *, timeout: float) -> None:
        super().__init__(router, timeout=timeout)
        self.close_code: int | None = None  # set once the server has ended the connection
        self.was_read = False  # whether the server is known to have read the last message
        self._protocol = WSConnection(ConnectionType.CLIENT)
        self._sent = 0
        self._message = b""

    async def _exchange(self, request: Request, unique: str, outcome: Outcome) -> None:
        address = (await self._connect(outcome)).address
        headers, _ = replace(request, body=None).content(str(address), unique)
        handshake = {name.lower(): value for name, value in headers}
        host, offered = handshake.pop(b"host"), handshake.pop(b"sec-websocket-protocol", b"")
        subprotocols = offered.decode().replace(",", " ").split()
        target, others = request.target(unique), [*handshake.items()]
        self._write(events.Request(host.decode(), target, [], others, subprotocols))
        try:
            if not (event := await self._next()):
                raise Broken("closed")
        except RemoteProtocolError:
            raise Broken("stopped being a WebSocket") from None
        outcome.begin(event.status_code if isinstance(event, events.RejectConnection) else 101)

    def say(self, text: str) -> None:
        """A ping follows it. Frames are read in order, so the pong proves that it was read."""
        self._sent += 1
        self.was_read = False
        self._write(events.TextMessage(text), events.Ping(b"%d" % self._sent))

    async def receive(self) -> bytes | None:
        """The next message, or None once the connection has ended. It is safe to cancel."""
        while self.close_code is None:
            match event := await self._next():
                case events.Message():
                    data = event.data.encode() if isinstance(event.data, str) else event.data
                    self._message += data[: _KEPT - len(self._message)]
                    if event.message_finished:
                        message, self._message = self._message, b""
                        return message
                case events.Ping():
                    self._write(event.response())
                case events.Pong():
                    self.was_read |= event.payload == b"%d" % self._sent
                case events.CloseConnection():
                    self.close_code = int(event.code)
                case None:
                    self.close_code = _NO_CLOSE_FRAME
        return None

    def close(self) -> None:
        if self._protocol.state in (ConnectionState.OPEN, ConnectionState.REMOTE_CLOSING):
            self._write(events.CloseConnection(1000))
        super().close()

    async def _next(self) -> events.Event | None:
        """None at the end of the connection."""
        assert self._connection
        with suppress(Broken):
            while (event := next(self._protocol.events(), None)) is None:
                if not (data := await self._connection.read()):
                    break
                self._protocol.receive_data(data)
        return event

    def _write(self, *frames: events.Event) -> None:
        assert self._connection
        self._connection.write(b"".join(map(self._protocol.send, frames)))

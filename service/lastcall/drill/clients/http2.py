"""The drill's HTTP/2 client."""

import asyncio
from contextlib import suppress

import ngh2

from lastcall.drill.clients.client import Client, Fate, Outcome
from lastcall.drill.clients.connection import Address, Broken, Connection, Router
from lastcall.drill.clients.request import Request

_WINDOW = 1 << 24


class Http2Client(Client):
    """Requests that are sent at the same time share a connection, until it has had a GOAWAY.

    A request that was still waiting for its turn then goes on a new connection. One that was sent
    and refused counts as lost, although HTTP/2 would allow it to be sent again.
    """

    def __init__(self, router: Router, *, timeout: float = 10) -> None:
        super().__init__(router, timeout=timeout)
        self._connections: list[_Connection] = []  # the last is the one for new requests
        self._connecting = asyncio.Lock()

    async def _exchange(self, request: Request, unique: str, outcome: Outcome) -> None:
        while True:
            with suppress(ngh2.ConnectionClosingError):
                return await (await self._newest()).exchange(request, unique, outcome)
            outcome.port = 0

    def close(self) -> None:
        while self._connections:
            self._connections.pop().transport.abort()

    async def _newest(self) -> "_Connection":
        async with self._connecting:
            last = self._connections[-1] if self._connections else None
            if not last or last.told_to_go or last.transport.is_closing():
                address = self._router()
                last = await _Connection.open(address, address.tls_http2)
                open_ = [each for each in self._connections if not each.transport.is_closing()]
                self._connections = [*open_, last]
            return last


class _Connection(Connection):
    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self.told_to_go = False
        self._has_answered = False
        self._streams: dict[int, asyncio.Queue[ngh2.Event | None]] = {}  # None ends them all
        self._ending = "closed, with no HTTP/2,"
        self._session = ngh2.Connection(ngh2.Role.CLIENT)
        self._session.initiate_connection({ngh2.Setting.INITIAL_WINDOW_SIZE: _WINDOW})
        self._session.set_local_window_size(_WINDOW)

    async def exchange(self, request: Request, unique: str, outcome: Outcome) -> None:
        """Raises ConnectionClosingError if a GOAWAY came before the request was sent."""
        outcome.port, outcome.reused = self.address.port, self._has_answered
        if self.told_to_go:
            raise ngh2.ConnectionClosingError
        if self.transport.is_closing():
            raise Broken(self._ending)
        headers, body = request.content(str(self.address), unique)
        fields = [
            (b":method", request.method.encode()),
            (b":scheme", b"https" if self.address.tls else b"http"),
            (b":path", request.target(unique).encode()),
            (b":authority", {name.lower(): value for name, value in headers}[b"host"]),
            *((name.lower(), value) for name, value in headers if name.lower() != b"host"),
        ]
        id = self._session.send_request(fields, end_stream=not body)
        if body:
            self._session.send_data(id, body, end_stream=True)
        self._streams[id] = events = asyncio.Queue[ngh2.Event | None]()
        self.data_received(b"")
        try:
            while not self._ends(outcome, await events.get()):
                pass
            self._has_answered |= bool(outcome.status)
        except asyncio.CancelledError:
            with suppress(ngh2.NGH2Error):
                self._session.reset_stream(id)
                self.data_received(b"")
            raise
        finally:
            del self._streams[id]

    def _ends(self, outcome: Outcome, event: ngh2.Event | None) -> bool:
        is_last = isinstance(event, ngh2.TrailersReceived)
        match event:
            case ngh2.ResponseReceived(_, headers, is_last):
                outcome.headers = dict(headers)
                outcome.begin(int(outcome.headers[b":status"]))
            case ngh2.DataReceived(_, data, is_last):
                outcome.take(data)
            case ngh2.StreamClosed(_, _, ngh2.ConnectionClosingError() as unsent):
                raise unsent
            case ngh2.StreamClosed(_, ngh2.ErrorCode.REFUSED_STREAM):
                outcome.fate, outcome.detail = Fate.REFUSED, "its stream was refused"
                return True
            case ngh2.StreamClosed() | None:
                raise Broken("its stream was reset" if event else self._ending)
        return is_last

    def connection_lost(self, exc: Exception | None) -> None:
        for events in self._streams.values():
            events.put_nowait(None)

    def data_received(self, data: bytes) -> None:
        try:
            if data:
                self._session.receive_data(data)
            if not self.transport.is_closing():
                self.write(self._session.data_to_send())
        except ngh2.NGH2Error:
            self.transport.abort()
        for event in self._session.events():
            match event:
                case ngh2.SettingsReceived():
                    self._ending = "closed"
                case ngh2.GoAwayReceived():
                    self.told_to_go = True
                case ngh2.ConnectionClosed():
                    self.transport.close()
            if events := self._streams.get(getattr(event, "stream_id", 0)):
                events.put_nowait(event)

"""Where a server is, and one connection to it, whichever protocol is spoken there."""

import asyncio
import select
import ssl
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self, cast

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    tls: ssl.SSLContext | None = None
    tls_http2: ssl.SSLContext | None = None  # the same, but it asks for HTTP/2

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == (443 if self.tls else 80) else f"{host}:{self.port}"

    @property
    def url(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self}"


Router = Callable[[], Address]  # says where the next connection goes


class Broken(ConnectionError):
    """An exchange ended before its answer did. The message says how."""


class Connection(asyncio.Protocol):
    def __init__(self, address: Address) -> None:
        self.address = address
        self._arrived = asyncio.Queue[bytes | None]()  # None is a reset

    @classmethod
    async def open(cls, address: Address, tls: ssl.SSLContext | None) -> Self:
        _, connection = await asyncio.get_running_loop().create_connection(
            lambda: cls(address), address.host, address.port, ssl=tls
        )
        return connection

    async def read(self) -> bytes:
        """Empty once the server has closed the connection. It is safe to cancel."""
        if (data := await self._arrived.get()) is None:
            raise Broken("closed")
        return data

    def write(self, data: bytes) -> None:
        # uvloop closes a reset socket a turn before it says so, and a write then raises.
        with suppress(RuntimeError):
            self.transport.write(data)

    def is_quiet(self) -> bool:
        """Asks the kernel, because a busy loop may not have read a close that came long ago."""
        if not self._arrived.empty() or self._socket.fileno() < 0:
            return False
        unread = select.poll()
        unread.register(self._socket, select.POLLIN)
        return not unread.poll(0)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._socket = transport.get_extra_info("socket")

    def data_received(self, data: bytes) -> None:
        self._arrived.put_nowait(data)

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._arrived.put_nowait(None if exc else b"")

"""A transport for a connection's first moments.

Setting up and taking down one of the loop's transports costs more than a short request does. So
the first request is served straight on the socket, and a connection gets a transport of the
loop's only if it is still open after that.
"""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from operator import methodcaller
from typing import Any

from lastcall.core.waiting import hidden_task
from lastcall.http.response import Body


class Provisional:
    """It never reads. What it cannot do at once, it leaves for its successor to do in order."""

    def __init__(self, sock: socket.socket, protocol: Any) -> None:
        self._socket = sock
        self._protocol: asyncio.Protocol | None = protocol
        self._deferred: list[Callable[[asyncio.Transport], object]] = []
        self._buffered = 0
        self._attaching: asyncio.Task[object] | None = None

    def attach(self) -> None:
        """Ask the loop for a transport, which it gives to the protocol's `connection_made`."""
        if protocol := self._protocol:
            loop = asyncio.get_running_loop()
            attaching = loop.connect_accepted_socket(lambda: protocol, self._socket)
            self._attaching = hidden_task(loop, attaching)
            self._attaching.add_done_callback(self._attached)

    def _attached(self, task: asyncio.Task[object]) -> None:
        if task.cancelled() or task.exception():
            self._close_socket()

    def pass_on(self, successor: asyncio.Transport) -> None:
        protocol, self._protocol = self._protocol, None
        if protocol and self._buffered:
            protocol.resume_writing()  # the successor pauses it again if need be
        for call in self._deferred:
            with suppress(OSError):  # the client has gone, which the successor reports
                call(successor)

    def write(self, data: Body) -> None:
        if not self._deferred:
            try:
                sent = self._socket.send(data)
            except OSError:  # if it is more than a full buffer, the successor meets it too
                sent = 0
            if sent == len(data):
                return
            data = memoryview(data)[sent:]
        self._buffered += len(data)
        self._deferred.append(methodcaller("write", data))
        if self._protocol:
            self._protocol.pause_writing()

    def get_write_buffer_size(self) -> int:
        return self._buffered

    def is_closing(self) -> bool:
        return self._protocol is None

    def can_write_eof(self) -> bool:
        return True

    def write_eof(self) -> None:
        self._deferred.append(methodcaller("write_eof"))

    def pause_reading(self) -> None:
        """The protocol asks again if the successor brings it more than it wants."""

    def resume_reading(self) -> None:
        pass

    def close(self) -> None:
        if self._buffered or self._attaching:
            self._deferred.append(methodcaller("close"))
        else:
            self._close_socket()

    def abort(self) -> None:
        if self._attaching:
            self._deferred = [methodcaller("abort")]
        else:
            self._close_socket()

    def _close_socket(self) -> None:
        protocol, self._protocol = self._protocol, None
        if protocol:
            self._socket.close()
            protocol.connection_lost(None)

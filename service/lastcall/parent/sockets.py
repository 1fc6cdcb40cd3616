"""The group's listening sockets. The supervisor holds them, and only workers accept."""

import asyncio
import os
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from lastcall.core.report import Outcome, WorkReport
from lastcall.http.listener import SocketFile, open_sockets, seal, url_of
from lastcall.http.sockets import has_unread

_UNACCEPTED = WorkReport("a connection that no worker was left to accept", Outcome.SKIPPED, 0.0)


def drop_queued(sockets: Sequence[socket.socket]) -> list[WorkReport]:
    """For when no worker is left to accept. Returns a loss for each request that waited."""
    lost = []
    for sock in sockets:
        sock.setblocking(False)
        with suppress(OSError):
            while True:
                with sock.accept()[0] as client:
                    if has_unread(client):
                        lost.append(_UNACCEPTED)
    return lost


class Sockets:
    def __init__(self, config: Any) -> None:
        """`config` has what `open_sockets` reads of uvicorn's `Config`, and `activated`."""
        self.url = ""
        self.inherited = False
        self._config = config
        self._sockets: list[socket.socket] = []
        self._files: list[SocketFile] = []
        for descriptor in filter(None, (config.fd, *config.activated)):
            with suppress(OSError):  # `open` says what is wrong with it
                os.set_inheritable(descriptor, False)

    @property
    def descriptors(self) -> list[int]:
        return [sock.fileno() for sock in self._sockets]

    def open(self) -> None:
        config = self._config
        self._sockets, self.inherited = open_sockets(config, config.activated, for_workers=True)
        self.url = url_of(self._sockets[0], tls=config.is_ssl)
        if not self.inherited:
            self._files = [SocketFile(sock) for sock in self._sockets]

    def seal(self) -> None:
        for sock in () if self.inherited else self._sockets:
            asyncio.run(seal(sock))

    def close(self) -> list[WorkReport]:
        """Returns what was lost with the queue."""
        lost = [] if self.inherited else drop_queued(self._sockets)
        for file in self._files:
            file.remove()
        for sock in self._sockets:
            sock.close()
        return lost

"""A server's connections as a whole: their one tick, and what each step of the drain does."""

import resource
import socket
import time
from collections.abc import Callable
from email.utils import formatdate

from lastcall.http import sockets
from lastcall.http.opening import Opening
from lastcall.http.response import encode_headers
from lastcall.http.service import Options, Service, access_logger
from lastcall.http.sockets import Address
from lastcall.http.timeouts import TICK


class Connections:
    def __init__(self, options: Options, on_tick: Callable[[], None] = lambda: None) -> None:
        self.service = service = Service(options)
        self._on_tick = on_tick
        self._context = options.context.copy()
        self._ticked = time.monotonic()
        self._always_close = b"close" in encode_headers(options.headers)[2]
        self.keep_alive(True)
        self._each_second()
        self._timer = service.loop.call_later(TICK, self._tick, context=self._context)

    def accepted(self, sock: socket.socket, client: Address, server: Address) -> None:
        service = self.service
        opening = Opening(service, sock, client, server)
        if service.aborted:
            opening.abort()
        elif service.draining:  # the whole queue comes at once
            service.members.add(opening)
            service.pace.start(Opening.read, opening)
        else:
            opening.read()

    def keep_alive(self, allowed: bool) -> None:
        """While it is not allowed, each connection's next response is its last, and says so."""
        self.service.keep_alive = allowed and not self._always_close
        self._retiring = not allowed
        self._retire()

    def _retire(self) -> None:
        """An HTTP/2 connection that is made later is retired within a second.

        Not at once, or a client with nowhere else to go would do nothing but connect.
        """
        if self._retiring:
            for member in list(self.service.members):
                member.retire()

    def drain(self, idle_grace: float) -> None:
        """Close each connection once it has had `idle_grace` seconds to send a last request."""
        service = self.service
        self.keep_alive(False)
        service.draining = True
        service.timeouts.drain(idle_grace)
        for member in list(service.members):
            member.drain()

    async def closed(self) -> None:
        """In a drain, return when none is left but those that have become WebSockets."""
        while self.service.members:
            self.service.emptied.clear()
            await self.service.emptied.wait()

    def hang_up(self) -> None:
        """Time is up: wait for no client. Requests that have come are still read and refused."""
        self.service.time_is_up = True
        self.service.timeouts.time_is_up()

    def abort(self) -> None:
        """Drop every connection, and any that is accepted from now on."""
        self.service.aborted = True
        self._timer.cancel()
        for member in list(self.service.members):
            member.abort()

    def _tick(self) -> None:
        self._timer = self.service.loop.call_later(TICK, self._tick, context=self._context)
        before, self._ticked = self._ticked, time.monotonic()
        self.service.timeouts.tick(self._ticked - before)
        if self.service.timeouts.idle.waiting:
            self._free_descriptors()
        if int(time.time()) != self._second:
            self._each_second()
            self._retire()
        self._on_tick()

    def _free_descriptors(self) -> None:
        """Idle connections leave an eighth of the limit to new clients and to the app."""
        service, limit = self.service, resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        in_use = max(service.connections(), sockets.lowest_free_descriptor() or limit)
        service.timeouts.make_room(in_use - limit * 7 // 8)

    def _each_second(self) -> None:
        service, options = self.service, self.service.options
        self._second = int(time.time())
        date = (b"date", formatdate(self._second, usegmt=True).encode())
        service.default_headers = [*[date] * options.date_header, *options.headers]
        service.default_lines = encode_headers(service.default_headers)[0]
        service.access_log = options.access_log and access_logger.hasHandlers()

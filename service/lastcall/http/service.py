"""What all the connections of one server share."""

import asyncio
import contextvars
import logging
import random
import ssl
import time
from collections.abc import Callable, Sized
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from lastcall.asgi.types import App, Scope
from lastcall.http.head import Header
from lastcall.http.pace import Pace
from lastcall.http.parser import Parser
from lastcall.http.parser_httptools import HttptoolsParser
from lastcall.http.timeouts import Member, Timeouts

# uvicorn's names, so that logging that was set up for it goes on working.
logger = logging.getLogger("uvicorn.error")
access_logger = logging.getLogger("uvicorn.access")

# Longer than any common balancer keeps an idle connection. Google Cloud's keep one for 600 s.
KEEP_ALIVE = 620


class Loss(Enum):
    """What a client went without, where the app cannot know of it."""

    UNREAD = auto()  # its request never reached the app
    SHED = auto()  # it was over the limit on concurrency
    UNSENT = auto()  # the app answered, but the client had not read it all
    BROKEN = auto()  # its HTTP/2 connection failed while the app was answering
    STALLED = auto()  # it never finished its headers, or its TLS handshake
    STOPPED = auto()  # it stopped sending its body, or reading its response


@dataclass(kw_only=True, repr=False, eq=False)
class Options:
    app: App
    proxied_app: App | None = None  # for a request with a proxy's headers, if they are heeded
    app_state: dict[str, Any] = field(default_factory=dict)
    websocket: Callable[[list[Header]], asyncio.Protocol] | None = None  # given default headers
    websockets: Sized = ()  # those that were handed over, and are still open
    is_probe: Callable[[Scope], bool] = lambda scope: False
    lost: Callable[[Loss, Scope | None], None] = lambda loss, scope: None
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    tls: ssl.SSLContext | None = None
    parser: Callable[[int], Parser] = HttptoolsParser
    http2: Callable[..., Member] | None = None  # the class of such a connection
    asgi_version: str = "3.0"
    root_path: str = ""
    headers: tuple[Header, ...] = ()
    date_header: bool = True
    access_log: bool = False
    limit_header_size: int = 65536
    limit_concurrency: int | None = None
    limit_connection_max_age: float | None = None
    timeout_headers: float = 30.0
    timeout_keep_alive: float = KEEP_ALIVE
    timeout_progress: float = 60.0


class Service:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.loop = asyncio.get_running_loop()
        self.pace = Pace(self.loop, options.context.copy())
        self.timeouts = Timeouts(
            options.timeout_headers, options.timeout_keep_alive, options.timeout_progress
        )
        self.members: set[Member] = set()
        self.emptied = asyncio.Event()
        self.running = 0  # requests whose app has not returned
        self.answered = 0
        self.default_headers: list[Header] = []
        self.default_lines = b""  # the same, encoded
        self.access_log = False
        self.keep_alive = True  # or else each response says `Connection: close`
        self.draining = False
        self.time_is_up = False
        self.aborted = False

    def retirement(self) -> float | None:
        """When a connection that is made now has reached the limit on its age."""
        if (age := self.options.limit_connection_max_age) is None:
            return None
        # A little early, so that connections that were made together do not return together.
        return time.monotonic() + age * random.uniform(0.9, 1)

    def connections(self) -> int:
        return len(self.members) + len(self.options.websockets)

    def leave(self, member: Member) -> None:
        self.members.discard(member)
        if self.draining and not self.members:
            self.emptied.set()

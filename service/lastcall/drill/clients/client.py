"""What the drill asks of an HTTP client, and what can become of a request or a connection."""

import asyncio
import os
import ssl
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from lastcall.drill.clients.connection import Broken, Connection, Router
from lastcall.drill.clients.request import Request

_KEPT = 1 << 20  # of each end of a body. The middle is read and dropped: a stream may never end.


class Fate(StrEnum):
    ANSWERED = "answered"
    SERVER_ERROR = "5xx"
    RESET = "reset"
    REFUSED = "refused"
    TIMED_OUT = "timed_out"
    TRUNCATED = "truncated"  # a whole answer, without the text that --expect-body asks for
    FORGOTTEN = "forgotten"  # acknowledged, and not there afterwards
    UNANSWERED = "unanswered"  # a WebSocket message that the server had read
    DROPPED = "dropped"  # a WebSocket or a subscription that ended badly
    CLOSED = "closed"  # one that ended well
    CROSSED = "crossed"  # a WebSocket message that was sent while the close was on its way

    @property
    def label(self) -> str:
        return self.replace("_", " ")


LOST = tuple(fate for fate in Fate if fate not in (Fate.ANSWERED, Fate.CLOSED, Fate.CROSSED))


def in_words(fates: Mapping[Fate, int], among: Iterable[Fate] = Fate) -> str:
    counts = [f"{fates[fate]:,} {fate.label}" for fate in among if fates.get(fate)]
    return ", ".join(counts) or "none ended"


@dataclass
class Outcome:
    """A client fills it in as the answer arrives."""

    fate: Fate = Fate.ANSWERED
    status: int | None = None
    detail: str = ""
    reused: bool = False  # it was sent on a connection that had carried an answer
    port: int = 0  # once it is connected
    headers: dict[bytes, bytes] = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)
    heard: Callable[[], None] | None = None  # takes the place of the body, for an endless stream

    def begin(self, status: int) -> None:
        self.status = status
        if status >= 500:
            self.fate, self.detail = Fate.SERVER_ERROR, f"status {status}"
        self.take(b"")

    def take(self, piece: bytes) -> None:
        if self.heard and self.status == 200:
            self.heard()
        else:
            self.body += piece
            if len(self.body) > 3 * _KEPT:
                del self.body[_KEPT:-_KEPT]

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    @property
    def streamed(self) -> bool:
        """The answer stated no length, so an early end looks like a whole one."""
        return bool(self.body) and b"content-length" not in self.headers


class Client(ABC):
    """Never sends a request twice, and raises for no fault of the server. It must be closed."""

    def __init__(self, router: Router, *, keep_alive: bool = True, timeout: float = 10) -> None:
        self._router = router
        self._keep_alive = keep_alive
        self._timeout = timeout
        self._connection: Connection | None = None

    async def send(
        self, request: Request, unique: str = "", heard: Callable[[], None] | None = None
    ) -> Outcome:
        """With `heard`, a 200 is an endless stream: the timeout covers only its head, and `heard`
        is called for the head and for each piece of the body."""

        def hear() -> None:
            assert heard
            limit.reschedule(None)
            heard()

        outcome = Outcome(heard=heard and hear)
        try:
            async with asyncio.timeout(self._timeout) as limit:
                await self._exchange(request, unique, outcome)
        except OSError as error:
            fate, detail = _failure(error, outcome)
            status = outcome.status if isinstance(error, Broken) else None
            return Outcome(fate, status, detail, outcome.reused)
        return outcome

    def close(self) -> None:
        if self._connection:
            self._connection.transport.abort()
            self._connection = None

    async def _connect(self, outcome: Outcome) -> Connection:
        if not (self._connection and outcome.reused):
            self.close()
            address = self._router()
            self._connection = await Connection.open(address, address.tls)
        outcome.port = self._connection.address.port
        return self._connection

    @abstractmethod
    async def _exchange(self, request: Request, unique: str, outcome: Outcome) -> None:
        """Raises OSError unless the answer is whole."""


def _failure(error: OSError, so_far: Outcome) -> tuple[Fate, str]:
    if isinstance(error, Broken):
        return Fate.RESET, f"{error} {'in mid-answer' if so_far.status else 'before an answer'}"
    if isinstance(error, TimeoutError):
        return Fate.TIMED_OUT, "no whole answer in time" if so_far.port else "no connection in time"
    fate = Fate.RESET if isinstance(error, ConnectionResetError) else Fate.REFUSED
    if isinstance(error, ssl.SSLError):
        return fate, f"TLS failed: {getattr(error, 'verify_message', None) or error.reason}"
    text = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
    return fate, (text or "no connection").lower()

"""The stop token: how work learns that it should wind up."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress


class StopToken:
    """Set once and never cleared. Every member is safe in any thread and on any event loop."""

    def __init__(self, remaining: Callable[[], float | None] = lambda: None) -> None:
        self._remaining = remaining
        self._reason: str | None = None
        self._event = threading.Event()
        self._waiters: dict[asyncio.Future[None], None] = {}

    @property
    def requested(self) -> bool:
        """Whether the token has been set."""
        return self._reason is not None

    @property
    def reason(self) -> str | None:
        """Why the process is stopping, such as "SIGTERM"; None before a stop."""
        return self._reason

    @property
    def remaining(self) -> float | None:
        """Seconds until background work is cancelled at the latest; None before a stop."""
        return self._remaining()

    async def wait(self) -> None:
        """Return once the token is set."""
        await self.sleep(None)

    def wait_sync(self, timeout: float | None = None) -> bool:
        """`sleep` for a thread. Returns `requested`."""
        self._event.wait(timeout)
        return self.requested

    async def sleep(self, seconds: float | None) -> bool:
        """Sleep, but wake at once on a stop. Returns `requested`."""
        loop = asyncio.get_running_loop()
        waiter = loop.create_future()
        # Register, then check; `set_token` does the reverse. One of the two always sees the other.
        self._waiters[waiter] = None
        if self.requested:
            loop.call_soon(wake, waiter)
        timer = None if seconds is None else loop.call_later(seconds, wake, waiter)
        try:
            await waiter
        finally:
            del self._waiters[waiter]
            if timer:
                timer.cancel()
        return self.requested


def set_token(token: StopToken, reason: str) -> None:
    """Not a method, since users hold tokens and only lastcall sets them."""
    if token.requested:
        return
    token._reason = reason
    token._event.set()
    for waiter in token._waiters.copy():
        wake_threadsafe(waiter)


def wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


def wake_threadsafe(waiter: asyncio.Future[None]) -> None:
    with suppress(RuntimeError):  # its loop has closed, so nobody is left to wake
        waiter.get_loop().call_soon_threadsafe(wake, waiter)

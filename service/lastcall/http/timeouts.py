"""How long a client may keep a connection waiting. One tick serves every connection."""

import math
from itertools import islice
from typing import Protocol

from lastcall.http.states import State

TICK = 0.05
ROUND_TRIP = 0.05  # no wait is shorter: a client may be between its connect and its first write
SLOW_HEADERS = 5.0  # in a drain, a request that has begun has this long past the idle grace
LINGER_QUIET = 1.0  # a client that is still sending is listened to until it pauses this long,
LINGER_MOST = 5.0  # or for this long in all
ECHO = 1.0  # an HTTP/2 client has this long to echo the PING between the two GOAWAYs
_MAKING_ROOM = 0.25  # a client that was only between two requests keeps its connection
_LAST_HANDSHAKE = 0.5  # when time is up, a TLS handshake that is older than this has stalled


class Member:
    """A connection of any kind, as its server sees it."""

    def timed_out(self) -> None:
        """Called at every tick from when its time is up until it stops waiting."""
        raise NotImplementedError

    def retire(self) -> None:
        """Keep-alive is no longer allowed, so its client should move on."""

    def drain(self) -> None:
        """Close soon, unless a request comes or is running."""

    def abort(self) -> None:
        """Close now, and tell `Options.lost` what that costs the client."""
        raise NotImplementedError


class Transfer(Protocol):
    def progress(self) -> object:
        """A value that changes as the client sends or reads. None if it is not waited for."""

    def stalled(self) -> None: ...


class Stalls:
    """Ends the transfers that make no progress. Only a look shows that a client has read."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._watched: dict[Transfer, tuple[object, float]] = {}  # its progress, and since when
        self._next_look = 0.0

    def watch(self, transfer: Transfer) -> None:
        self._watched.setdefault(transfer, (None, 0.0))

    def forget(self, transfer: Transfer) -> None:
        self._watched.pop(transfer, None)

    def tick(self, now: float) -> None:
        if now < self._next_look:
            return
        self._next_look = now + min(1, self._seconds / 60)
        for transfer, (before, since) in list(self._watched.items()):
            if (progress := transfer.progress()) is None:
                self.forget(transfer)
            elif progress != before:
                self._watched[transfer] = progress, now
            elif now - since >= self._seconds:
                self.forget(transfer)
                transfer.stalled()


class Timeout:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        # Oldest first, each with the time at which it began. A waiter enters with None and the
        # next tick fills that in, so that a request costs neither a timer nor a look at the clock.
        self.waiting: dict[Member, float | None] = {}

    def shorten(self, seconds: float) -> None:
        """No wait ends later than `seconds` from now."""
        if seconds < self.seconds:
            self.seconds = seconds
            self.waiting = dict.fromkeys(self.waiting)

    def due(self, now: float) -> list[Member]:
        for waiter, since in reversed(self.waiting.items()):
            if since is not None:
                break
            self.waiting[waiter] = now
        due = []
        for waiter, since in self.waiting.items():
            if since is None or now - since < self.seconds:
                break
            due.append(waiter)
        return due


class Timeouts:
    """Their clock stands still while the loop is blocked, since that is no client's fault."""

    def __init__(self, headers: float, keep_alive: float, progress: float) -> None:
        self.silent = Timeout(headers)  # from the accept to the first byte
        self.handshake = Timeout(headers)
        self.echo = Timeout(ECHO)
        self.idle = Timeout(keep_alive)
        self.last_call = Timeout(_MAKING_ROOM)
        self.stalls = Stalls(progress)
        self.of_state = {
            State.NEW: Timeout(headers),
            State.IDLE: self.idle,
            State.LAST_CALL: self.last_call,
            State.HEAD: Timeout(headers),
            State.DISCARDING: Timeout(progress),
            State.FLUSHING: Timeout(0),  # a transport has no event for an empty buffer
            State.ANNOUNCED: self.echo,
            State.EMPTYING: Timeout(ROUND_TRIP),
            State.LINGERING: Timeout(LINGER_QUIET),
        }
        self._all = (self.silent, self.handshake, *self.of_state.values())
        self._now = 0.0
        self._grace_ends = math.inf

    def tick(self, elapsed: float) -> None:
        self._now += min(elapsed, 2 * TICK)
        if self._now >= self._grace_ends:
            self.silent.seconds = ROUND_TRIP
        for timeout in self._all:
            for waiter in timeout.due(self._now):
                waiter.timed_out()
        self.stalls.tick(self._now)

    def make_room(self, surplus: int) -> None:
        """Send away those that have been idle longest, until this many are on their way out."""
        leaving = len(self.last_call.waiting) + len(self.echo.waiting)
        for waiter in list(islice(self.idle.waiting, max(0, surplus - leaving))):
            waiter.drain()

    def drain(self, idle_grace: float) -> None:
        idle_grace = max(idle_grace, ROUND_TRIP)
        # Silent connections share one grace, those in the accept queue too. Or else, when
        # descriptors are short, each batch of them would keep the next waiting for as long again.
        self._grace_ends = self._now + TICK + idle_grace
        self.last_call.seconds = self.echo.seconds = idle_grace
        self.of_state[State.DISCARDING].shorten(max(idle_grace, LINGER_QUIET))
        for begun in (self.handshake, self.of_state[State.NEW], self.of_state[State.HEAD]):
            begun.shorten(idle_grace + SLOW_HEADERS)

    def time_is_up(self) -> None:
        self._grace_ends = self._now
        for timeout in self._all:
            shaking_hands = timeout in (self.handshake, self.of_state[State.NEW])
            most = _LAST_HANDSHAKE if shaking_hands else ROUND_TRIP
            timeout.seconds = min(timeout.seconds, most)

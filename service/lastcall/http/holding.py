"""Holds small writes back for a moment, so that they cost less.

A response's head waits for its body, and shares its write. Under a heavy load whole responses wait
for each other too: a write between every two requests wakes a client each time, and empties the
processor's caches of the app's code. Nothing is held past the start of the loop's next turn.
"""

from typing import Protocol

from lastcall.http.pace import Pace

_WORTH = 0.001  # as many responses are held as the server has lately made in this time


class Holder(Protocol):
    def flush(self) -> None:
        """Write what is held, if anything still is."""


class Holding:
    def __init__(self, pace: Pace) -> None:
        self._pace = pace
        self._held: list[Holder] = []
        self._most = 0
        self._answered = 0

    def add(self, holder: Holder) -> None:
        if not self._held:
            self._pace.soon(self.flush)
        self._held.append(holder)

    def may_wait(self) -> bool:
        """Ask once for each whole response. The last of those that began together does not."""
        self._pace.together -= 1
        return self._pace.together > 0 and len(self._held) < self._most

    def flush(self) -> None:
        held, self._held = self._held, []
        for holder in held:
            holder.flush()

    def tick(self, elapsed: float, answered: int) -> None:
        """An app that is slow, or that blocks the loop, has too low a rate for any to be held."""
        self._most = int((answered - self._answered) * _WORTH / max(elapsed, _WORTH))
        self._answered = answered

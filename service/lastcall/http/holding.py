"""Holds small writes back for a moment, so that they cost less.

A response's head waits for its body, and shares its write. Under a heavy load whole responses wait
for each other too: a write between every two requests wakes a client each time, and empties the
processor's caches of the app's code. Nothing is held past the start of the loop's next turn.
"""

from typing import Protocol

from lastcall.http.pace import Pace
from lastcall.http.timeouts import TICK

_WORTH = 0.001  # as many responses are held as the server has lately made in this time
_WARY = 10.0  # and none for this long after a block, since those held would wait out the next


class Holder(Protocol):
    def flush(self) -> None:
        """Write what is held, if anything still is."""


class Holding:
    def __init__(self, pace: Pace) -> None:
        self._pace = pace
        self._held: list[Holder] = []
        self._most = 0
        self._wary = 0.0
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
            try:
                holder.flush()
            except Exception as error:  # the rest are other connections'
                self._pace.report(error)

    def tick(self, elapsed: float, answered: int) -> None:
        """None are held for a slow app, or for one that has lately blocked the loop."""
        self._wary = _WARY if elapsed > 2 * TICK else self._wary - elapsed
        rate = (answered - self._answered) / max(elapsed, _WORTH)
        self._most = 0 if self._wary > 0 else int(rate * _WORTH)
        self._answered = answered

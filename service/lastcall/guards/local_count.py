"""One process's own count of requests, in bounded memory.

The memory storage of `limits` has no bound, and sweeps every client in a task that requests start.
"""

from collections import OrderedDict
from dataclasses import dataclass, field
from time import monotonic

from lastcall.guards.quota import Decision, Quota

# In units of one remembered request, which takes about 32 bytes.
_CAPACITY = 1_000_000
_CLIENT_COST = 12


@dataclass(slots=True)
class _Window:
    ends: float
    used: int = 0
    expiries: list[float] = field(default_factory=list)  # sliding only: the last `used` are live

    @property
    def cost(self) -> int:
        return _CLIENT_COST + len(self.expiries)


class LocalCount:
    def __init__(self) -> None:
        self._windows: OrderedDict[str, _Window] = OrderedDict()  # the longest unseen first
        self._cost = 0

    def hit(self, key: str, quota: Quota, sliding: bool) -> Decision:
        now = monotonic()
        if window := self._windows.pop(key, None):
            self._cost -= window.cost
        if window is None or window.ends <= now:
            window = _Window(now + quota.seconds)
        expiries = window.expiries
        if sliding:
            while window.used and expiries[-window.used] <= now:
                window.used -= 1
            if len(expiries) > 2 * window.used:
                del expiries[: len(expiries) - window.used]
        if admitted := window.used < quota.amount:
            window.used += 1
            if sliding:
                window.ends = now + quota.seconds
                expiries.append(window.ends)
        self._cost += window.cost
        self._make_room(now)
        self._windows[key] = window
        reset = expiries[-window.used] if sliding else window.ends
        return Decision(admitted, quota.amount - window.used, reset - now)

    def _make_room(self, now: float) -> None:
        while self._windows:
            oldest = next(iter(self._windows.values()))
            if oldest.ends > now and self._cost <= _CAPACITY:
                return
            self._windows.popitem(last=False)
            self._cost -= oldest.cost

"""Keepers of work that is too plentiful to enter in a ledger piece by piece, such as a queue's."""

import asyncio
import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from enum import IntEnum
from typing import Any

from lastcall.core.samples import Sample
from lastcall.core.work import Work

_MOST_KEPT_SAMPLES = 1000


class Stage(IntEnum):
    """What the drain asks of a backlog. It never goes back, and only a timeout brings `CUT`."""

    OPEN = 0
    STOPPING = 1  # begin no periodic work
    WINDING_DOWN = 2  # stay in the ledger while busy, and take work only from work in flight
    CLOSED = 3  # take no more
    CUT = 4  # report what never started, and enter in the ledger what is running
    ENDED = 5  # nobody waits any longer


class Backlog(Work):
    stage = Stage.OPEN
    pending: dict[Any, None]  # its work, running or `waiting`

    def advance(self, stage: Stage) -> None:
        raise NotImplementedError

    def unlisted(self) -> list[Work]:
        """What the ledger does not name, and an exit now would lose. From any thread."""
        return [] if self.stage >= Stage.CUT else list(self.pending.copy())

    def contents(self) -> tuple[list[Work], int]:
        """Of that, what is running, and how many more wait their turn."""
        unlisted = self.unlisted()
        running = [work for work in unlisted if not work.waiting]
        return running, len(unlisted) - len(running)

    def tasks(self) -> list[asyncio.Task[Any]]:
        return [task for work in self.pending.copy() if (task := work.task)]

    def samples(self) -> Iterable[Sample]:
        raise NotImplementedError


class Backlogs:
    def __init__(self) -> None:
        self.stage = Stage.OPEN
        self._members: dict[Backlog, None] = {}
        self._kept: dict[tuple[str, ...], Sample] = {}
        self._lock = threading.RLock()

    def __iter__(self) -> Iterator[Backlog]:
        return iter(self._members.copy())

    def add(self, backlog: Backlog) -> None:
        """From any thread."""
        # Register, then read the stage; `advance` does the reverse. One always sees the other.
        self._members[backlog] = None
        backlog.advance(self.stage)

    def remove(self, backlog: Backlog, *, keep_counts: bool) -> None:
        """From any thread. Counts are kept so that a sum over several backlogs never falls."""
        if self._members.pop(backlog, True) or not keep_counts:
            return
        with self._lock:
            for sample in backlog.samples():
                key = (sample.name, *sample.labels.values())
                if kept := self._kept.get(key):
                    self._kept[key] = replace(kept, value=kept.value + sample.value)
                elif sample.kind == "counter" and len(self._kept) < _MOST_KEPT_SAMPLES:
                    self._kept[key] = sample

    def advance(self, stage: Stage) -> None:
        self.stage = max(self.stage, stage)
        for backlog in self:
            backlog.advance(self.stage)

    def samples(self) -> list[Sample]:
        kept = self._kept.copy().values()
        return [*kept, *(sample for backlog in self for sample in backlog.samples())]

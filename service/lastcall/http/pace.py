"""Keeps each turn of the loop short, so that timers run however many requests come at once."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextvars import Context
from typing import Any, Final, TypeVar

T = TypeVar("T")
PER_TURN: Final = 64


class Pace:
    def __init__(self, loop: asyncio.AbstractEventLoop, context: Context) -> None:
        self._loop = loop
        self._context = context
        self._room = PER_TURN
        self._queue: deque[tuple[Callable[[Any], None], object]] = deque()
        self._at_next_turn: list[Callable[[], object]] = []
        self._at_turn_after: list[Callable[[], object]] = []
        self._scheduled = False

    def start(self, begin: Callable[[T], None], what: T) -> None:
        """Call `begin` now if this turn has room for it, or else in order in a later one."""
        if not self._scheduled:
            self._schedule()
        if self._room:
            self._room -= 1
            begin(what)
        else:
            self._queue.append((begin, what))

    def soon(self, callback: Callable[[], object]) -> None:
        """Like `call_soon`, at the cost of one handle for all the callbacks of a turn."""
        self._at_next_turn.append(callback)
        if not self._scheduled:
            self._schedule()

    def later(self, callback: Callable[[], object]) -> None:
        """A turn after that, when the tasks that began in this one have taken their first step."""
        self._at_turn_after.append(callback)
        if not self._scheduled:
            self._schedule()

    def _schedule(self) -> None:
        self._scheduled = True
        self._loop.call_soon(self._turn, context=self._context)

    def _turn(self) -> None:
        self._scheduled, self._room = False, PER_TURN
        callbacks = self._at_next_turn
        self._at_next_turn, self._at_turn_after = self._at_turn_after, []
        if self._at_next_turn:
            self._schedule()
        for _ in range(min(len(self._queue), PER_TURN)):
            self.start(*self._queue.popleft())
        for callback in callbacks:
            try:
                callback()
            except Exception as error:  # the others are other connections'
                context = {"message": "A connection failed", "exception": error}
                self._loop.call_exception_handler(context)

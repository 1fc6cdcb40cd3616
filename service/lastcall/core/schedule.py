"""Periodic work."""

import asyncio
import contextvars
from collections.abc import Callable
from typing import Any

from lastcall.core.arguments import duration
from lastcall.core.calls import Call
from lastcall.core.events import exc_info, logger
from lastcall.core.token import StopToken
from lastcall.core.work import Clock


class Periodic(Call):
    def __init__(
        self,
        name: str,
        fn: Callable[..., Any],
        args: tuple[object, ...],
        context: contextvars.Context,
        period: object,
        delay: object,
        stop: StopToken,
        clock: Clock,
        fixed_delay: bool = False,
    ) -> None:
        """With `fixed_delay`, the period is counted from the end of each run."""
        super().__init__(name, fn, args, context)
        self._period = duration("period", period)
        self._due = clock() + (self._period if delay is None else duration("delay", delay, 0))
        self._stop = stop
        self._clock = clock
        self._fixed_delay = fixed_delay

    async def run(self) -> None:
        self.task = task = asyncio.current_task()
        while not self._unwanted and not await self._stop.sleep(self._due - self._clock()):
            try:
                await self.invoke(self._fn, self._args)
            except (Exception, asyncio.CancelledError) as error:
                if self._stop.requested or self._unwanted or (task and task.cancelling()):
                    raise
                logger.error("%s failed, and will run again", self.name, exc_info=exc_info(error))
            # Beats missed during a long run are dropped, not made up.
            now = self._clock()
            last = now if self._fixed_delay else self._due
            self._due = last + self._period * (max(0.0, now - last) // self._period + 1)

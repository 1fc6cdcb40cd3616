"""Finds where a request's own code runs: frameworks move it to child tasks and to threads.

Cancelling the request's task would not reach Django's child at all. It would reach Starlette's
through an anyio cancel scope, which also cancels every `await` in the child's `finally` blocks.
Cancelling the child itself does not, and the tasks above it then end by themselves.

This module alone knows those variables of Django's and Quart's, and the names that Starlette gives
its tasks. A contract test fails when they change.
"""

import asyncio
import contextvars
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from lastcall.census.anyio_internals import parent_id
from lastcall.census.stacks import variable_in
from lastcall.core.context import BEGAN, context_of
from lastcall.core.internals import awaited_by, running_loop
from lastcall.core.waiting import next_turns, own_task

Task = asyncio.Task[Any]

# The names of anyio tasks that run the app's code, and not only wait for a disconnect.
_RUNS_THE_APP = re.compile(r"starlette\.(?!.*receive_or_disconnect)|fastapi\..*\._producer$")
_QUARTS = ("ASGIHTTPConnection.__call__", "ASGIWebsocketConnection.__call__")
_KEPT = 10  # a list of all tasks is good for this many times as long as it took to make


class Nesting:
    def __init__(self, app: object = None) -> None:
        self.app = app
        self.listed = 0.0  # no task is known that was started later
        self._by_request: dict[float | None, list[Task]] | None = None

    def family(self, task: Task, *, whole: bool = False) -> list[Task]:
        """`task` and the framework's tasks below it, outermost first.

        Those that do not run the app's code are left out, unless it is to be `whole`.
        """
        children = defaultdict(list)
        # FastAPI's producer of events goes after the Starlette task that it feeds.
        for each in sorted(self.kin(task), key=asyncio.Task.get_name, reverse=True):
            if whole or _RUNS_THE_APP.match(each.get_name()):
                children[parent_id(each)].append(each)

        def descend(parent: Task) -> Iterator[Task]:
            yield parent
            for child in children.get(id(parent)) or _handlers_below(parent):
                if not child.done():
                    yield from descend(child)

        return list(descend(task))

    def kin(self, task: Task) -> list[Task]:
        """All the tasks of the same request, whether or not it waits for them."""
        if (loop := running_loop()) is not task.get_loop() or not loop:
            return [task]
        if self._by_request is None:
            self._by_request, self.listed = defaultdict(list), time.monotonic()
            for each in asyncio.all_tasks():
                self._by_request[context_of(each).get(BEGAN)].append(each)
            seconds = _KEPT * (time.monotonic() - self.listed)
            loop.call_later(seconds if seconds > 0.01 else 0, self._forget)
        return self._by_request.get(context_of(task).get(BEGAN)) or [task]

    def _forget(self) -> None:
        """A method, since the census would take a timer for a builtin as the app's work."""
        self._by_request = None


def _handlers_below(task: Task) -> list[Task]:
    """Django and Quart run the app in a task that a cancellation of their own does not reach."""
    if "django.core.handlers.asgi" in sys.modules and (
        tasks := variable_in([task], ["ASGIHandler.handle"], "tasks")
    ):
        return list(tasks[1:])
    handler = "quart" in sys.modules and variable_in([task], _QUARTS, "handler_task")
    return [handler] if handler else []


def cancel_those_left(family: list[Task]) -> Task:
    """Once the innermost has ended, cancel in turn each task above it that has not noticed."""
    awaited = [awaited_by(task) for task in family]

    async def climb() -> None:
        for level in reversed(range(len(family) - 1)):
            await asyncio.wait([family[level + 1]])
            await next_turns()  # no event says that a task has not noticed
            if awaited[level] and awaited[level] is awaited_by(family[level]):
                family[level].cancel()

    return own_task(climb(), contextvars.Context())

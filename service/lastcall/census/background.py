"""A task, thread, timer or child process that the census has found, as work in a ledger."""

import asyncio
import glob
import json
import re
import shlex
from collections.abc import Sequence
from types import FrameType
from typing import Any

from lastcall.census.ownership import is_app, is_lastcall, is_primitive
from lastcall.census.verdicts import OWED, Answer, Born, Verdict
from lastcall.core.work import Work

# Under a task factory, Python 3.13.0 calls a task that has no name "None".
_UNNAMED = re.compile(r"(?:Task|Thread|Dummy)-(\d+)(?: \(.*\))?|None")


class Background(Work):
    verdict: Verdict = OWED
    born = Born.LATER
    began: float | None = None  # when the request came that started it
    names: tuple[str, ...] = ()  # any of which a glob may match
    serial = 0  # the order in which they were made, where that is known
    listed = True  # worth a line in the report even if it is idle
    due: float | None = None  # when a timer fires or a sleep ends, by the runtime's clock
    pause_ends: float | None = None  # the one in which it was first seen, if that may be work
    awaited: asyncio.Future[Any] | None = None  # the future at which a lasting verdict was given
    pid: int | None = None
    handle: Any = None  # the app's object for that process
    timer: asyncio.TimerHandle | None = None
    interrupted: Verdict | None = None  # its verdict when the app cancelled it
    stuck = False  # it has had a lap, and what is queued for it did not shrink

    @property
    def member(self) -> Any:
        return self.task or self.thread

    @property
    def is_at_work(self) -> bool:
        return self.verdict.busy and not self.verdict.resting

    @property
    def hint(self) -> str | None:  # type: ignore[override]
        name = glob.escape(self.names[-1] if self.names else self.name).replace(",", "?")
        ignore = f"--ignore-tasks {shlex.quote(name)}"
        line = f"ignore-tasks = [{json.dumps(name)}] under [tool.lastcall] in pyproject.toml"
        if (self.interrupted or self.verdict).state is Answer.OWED and not self.stuck:
            return f"If this is meant never to end, add {ignore}"
        return f"If it loses nothing, add {ignore}, or {line}. If it must end, use wait-tasks"

    def cancel(self) -> None:
        self.cut = True
        # If its parent has cancelled it, a second cancellation would break its `finally`.
        if self.task and not self.task.cancelling():
            self.task.cancel()

    def call_it(self, given: str, frames: Sequence[FrameType], *, own_name: bool = True) -> None:
        """By the name that it was given, or else by its outermost function of the app's."""
        own = [each for each in frames if not is_primitive(each)] or frames
        own = [each for each in own if each.f_code.co_name != "<lambda>"] or own
        chosen = [*own[:1], *[*filter(is_app, own)][:1]]
        self.names = (given,)
        for frame in chosen:
            function = frame.f_code.co_qualname
            self.names += (function, f"{frame.f_globals.get('__name__')}.{function}")
        unnamed = _UNNAMED.fullmatch(given)
        self.serial = int(unnamed[1] or 0) if unnamed else 0
        name = self.names[0 if own_name and not unnamed else -1]
        self.name = f"thread {name}" if self.thread else name
        self.listed = own_name and not any(map(is_lastcall, chosen[-1:]))


def background_task(task: asyncio.Task[Any], frames: Sequence[FrameType]) -> Background:
    work = Background()
    work.task = task
    work.call_it(task.get_name(), frames)
    if not frames and _UNNAMED.fullmatch(work.name):  # it has ended, or is compiled
        work.name = getattr(task.get_coro(), "__qualname__", work.name)
        work.names += (work.name,)
    return work

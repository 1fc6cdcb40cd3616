"""Whose a task, a thread or a child process is, and who started it.

In a process of its own, all that runs is the app's. In a test, or under another server, only what
began under this runtime is. This is all of the census that runs before a stop or a scrape.
"""

import asyncio
import threading
from collections.abc import Iterator
from types import CoroutineType, FrameType
from typing import Any
from weakref import WeakSet

from lastcall.census.children import live_children
from lastcall.census.ownership import is_app_file, note_installations
from lastcall.census.stacks import real, thread_stacks
from lastcall.census.verdicts import Born
from lastcall.core.context import ONLOOKERS, Origin, origin_of, owns_process
from lastcall.core.events import Event, PhaseBegan, WorkEnded
from lastcall.core.phases import Phase
from lastcall.core.runtime import Runtime

# What start-up began may start the rest of its tasks a little later, once it has connected.
_SETTLING = (0.1, 1.0)


class Provenance:
    """A part of the runtime. Ask for it before the app starts."""

    def __init__(self, runtime: Runtime) -> None:
        self.alone = self.whole = owns_process(runtime)
        self.older_children = set() if self.alone else set(live_children())
        self.services: set[str] = set()  # the compiled coroutines that start-up left running
        self.last_ended: float | None = None  # the last request
        self._runtime = runtime
        self._older: WeakSet[object] = WeakSet()
        self._older.update(threads := threading.enumerate())
        # An id serves again once its thread has ended, so it is kept only if nothing else tells.
        self._older_raw = thread_stacks().keys() - {each.ident for each in threads}
        self._of_startup: WeakSet[object] = WeakSet()
        self._calls_of_startup: set[tuple[int, object]] = set()
        if not self.alone:
            self._older.update(asyncio.all_tasks(runtime.loop))
        runtime.listeners.append(self._on_event)
        if runtime.phase is Phase.RUNNING:
            self._on_event(PhaseBegan(Phase.RUNNING, None))

    def _on_event(self, event: Event) -> None:
        if type(event) is WorkEnded:
            if event.phase is Phase.REQUESTS:
                self.last_ended = self._runtime.clock()
        elif isinstance(event, PhaseBegan) and event.phase is Phase.RUNNING:
            self.older_children = set(live_children())
            note_installations()
            self._note_startup(iter(_SETTLING))

    def _note_startup(self, pauses: Iterator[float]) -> None:
        runtime = self._runtime
        if runtime.last_request is not None or runtime.stop:
            return
        tasks = asyncio.all_tasks(runtime.loop)
        self._of_startup.update([*tasks, *threading.enumerate()])
        self.services.update(filter(None, map(compiled_name, tasks)))
        stacks = thread_stacks().values()
        self._calls_of_startup.update((id(each), each.f_code) for stack in stacks for each in stack)
        if pause := next(pauses, None):
            runtime.loop.call_later(pause, self._note_startup, pauses)

    def is_ours(self, origin: Origin | None) -> bool:
        if origin is None:
            return self.whole
        return self.alone or origin.runtime is self._runtime

    def is_apps(self, member: asyncio.Task[Any] | threading.Thread) -> bool:
        if member in ONLOOKERS:
            return False
        if isinstance(member, threading.Thread):
            # If the server runs in another thread, the main one waits for it.
            is_older = (member in self._older or member.ident in self._older_raw) and not self.whole
            return not is_older and member is not threading.main_thread()
        if member.get_name().startswith("lastcall"):
            coro = member.get_coro()
            if type(coro) is not CoroutineType or not is_app_file(coro.cr_code.co_filename):
                return False
        if self.alone:
            return True
        # Tasks beside the server count only if it has said which of them is its own.
        if self.whole and ONLOOKERS:
            return self.is_ours(origin_of(member))
        origin = origin_of(member)
        return member not in self._older and origin is not None and self.is_ours(origin)

    def of_task(self, task: asyncio.Task[Any]) -> Born:
        if task in self._of_startup:
            return Born.STARTUP
        return Born.REQUEST if (origin := origin_of(task)) and origin.tracked else Born.LATER

    def of_call(self, thread: threading.Thread, frame: FrameType) -> Born:
        """A thread is known by its call, since one of a pool goes on to other calls."""
        if (id(real(frame)), frame.f_code) not in self._calls_of_startup:
            return Born.LATER
        # A new thread's frame may have the id of one that has ended. A raw thread is in no list.
        is_new = thread not in self._of_startup and thread in threading.enumerate()
        return Born.LATER if is_new else Born.STARTUP


def compiled_name(task: asyncio.Task[Any]) -> str | None:
    coro = task.get_coro()
    return None if type(coro) is CoroutineType else getattr(coro, "__qualname__", None)

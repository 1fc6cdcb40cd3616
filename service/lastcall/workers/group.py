"""Keeps a number of workers serving. A replacement always serves before the old one is retired."""

import asyncio
import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from lastcall.core.errors import SettingsError, StartupError
from lastcall.core.events import logger
from lastcall.workers.child import Child
from lastcall.workers.messages import Accept, Assignment
from lastcall.workers.sockets import Sockets

_SETTLED = 10.0  # a worker that served this long did not die of its start
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 10.0


@dataclass(eq=False)
class _Slot:
    child: Child
    replacing: asyncio.Lock = field(default_factory=asyncio.Lock)
    monitor: asyncio.Task[None] | None = None

    def reason_to_replace(self) -> str | None:
        return self.child.departure if self.child.leaving else self.child.replacement_reason


class Group:
    def __init__(self, assignment: Assignment, size: int, sockets: Sockets) -> None:
        self.children: dict[int, Child] = {}  # until they are reaped
        self.listeners: list[Callable[[Child], None]] = []
        self.reloads: Counter[str] = Counter(complete=0, failed=0)
        self.size = size  # how many are wanted
        self._assignment = assignment
        self._sockets = sockets
        self._slots: list[_Slot] = []
        self._changed = asyncio.Event()
        self._rearranging = asyncio.Lock()  # held by a reload, and by each step of a resize
        self._resized: list[asyncio.Future[list[Child]]] = []
        self._closed = False
        self._start_timeout = assignment.settings.worker_start_timeout
        self._first_start = 0.0  # how long it took

    @property
    def serving(self) -> list[Child]:
        return [child for child in self.children.values() if child.serving]

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    def reap(self) -> None:
        """Any child: as PID 1, the supervisor is the parent of every orphan."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if child := self.children.get(ended[0]):
                    child.exited(os.waitstatus_to_exitcode(ended[1]))

    async def start(self) -> Child | None:
        """Listen once every worker has started. Returns the first that did not, if any."""
        began = time.monotonic()
        first = [self._spawn() for _ in range(self.size)]
        self._slots = [_Slot(child) for child in first]

        def failed() -> Child | None:
            return next((each for each in first if each.leaving and not each.joined), None)

        await self.until(lambda: failed() or all(each.started for each in first))
        if not failed():
            self._sockets.open()
            for child in first:
                self._admit(child)
            await self.until(lambda: failed() or all(each.joined for each in first))
        self._first_start = time.monotonic() - began
        return failed()

    async def keep(self) -> None:
        """Keeps `size` places filled, until it is cancelled."""
        removed: list[Child] = []
        async with asyncio.TaskGroup() as monitors:
            while True:
                for slot in self._slots:
                    slot.monitor = slot.monitor or monitors.create_task(self._monitor(slot))
                await self.until(lambda: len(self._slots) != self.size or self._resized)
                async with self._rearranging:
                    if len(self._slots) < self.size:
                        await self._grow()
                    elif len(self._slots) > self.size:
                        removed.append(await self._shrink())
                if len(self._slots) == self.size:
                    while self._resized:
                        self._resized.pop().set_result(removed)
                    removed = []

    def close(self) -> None:
        """The group is stopping, so no worker is replaced and no resize will end."""
        self._closed = True
        # Cancelling `keep` reaches these a turn later, when one may have started a worker.
        for slot in self._slots:
            if slot.monitor:
                slot.monitor.cancel()
        self._fail_resize(StartupError("the group is stopping"))

    def want(self, size: int) -> None:
        """Begin a resize. A new worker that does not start ends it."""
        if size < 1:
            raise SettingsError(f"{size} is not a number of workers, 1 or more")
        logger.info("Workers: %d, from %d", size, self.size)
        self.size = size
        self._changed.set()

    async def resize(self, size: int) -> list[Child]:
        """Returns those that were retired, once they have drained and `size` are left.

        Raises `StartupError` if a new worker does not start, or if the group stops first.
        """
        if self._closed:
            raise StartupError("the group is stopping")
        self.want(size)
        self._resized.append(resized := asyncio.get_running_loop().create_future())
        removed: list[Child] = await asyncio.shield(resized)
        for child in removed:
            await self.gone(child)
        if self.size != size:
            raise StartupError(f"another request has since set the workers to {self.size}")
        return removed

    async def _grow(self) -> None:
        try:
            self._slots.append(_Slot(await self._new_worker(self._start_timeout)))
        except StartupError as error:
            self.size = min(self.size, len(self._slots))
            logger.error("No worker was added: %s. Workers: %d", error, self.size)
            self._fail_resize(error)
        else:
            logger.info("Worker %d was added", self._slots[-1].child.pid)

    async def _shrink(self) -> Child:
        """The newest goes, unless another is to be replaced anyway."""
        slot = min(
            reversed(self._slots),
            key=lambda each: (each.child.serving, not each.reason_to_replace()),
        )
        async with slot.replacing:
            assert slot.monitor
            slot.monitor.cancel()
            self._slots.remove(slot)
            slot.child.retire("fewer workers are wanted")
        return slot.child

    def _fail_resize(self, error: StartupError) -> None:
        while self._resized:
            self._resized.pop().set_exception(error)

    async def reload(self) -> None:
        """Raises `StartupError` at the first new worker that does not start, or that crashes."""
        fresh: list[Child] = []
        try:
            async with self._rearranging:
                for slot in self._slots:
                    async with slot.replacing:
                        old = await self._replace(slot, "SIGHUP", self._start_timeout, fresh)
                        fresh.append(slot.child)
                    await self.gone(old)
                    if crash := _first_crash(fresh):
                        raise crash
        except StartupError as error:
            self.reloads["failed"] += 1
            count = f"{len(fresh)} of {len(self._slots)}"
            raise StartupError(f"{error} ({count} were replaced)") from None
        self.reloads["complete"] += 1

    async def gone(self, child: Child) -> None:
        await self.until(lambda: child.status is not None)

    async def _monitor(self, slot: _Slot) -> None:
        pause = 0.0
        while True:
            await self.until(slot.reason_to_replace)
            child = slot.child
            if not child.leaving or time.monotonic() - (child.joined or 0) > _SETTLED:
                pause = 0.0
            while slot.child is child:
                await asyncio.sleep(pause)
                pause = min(2 * pause or _FIRST_PAUSE, _LONGEST_PAUSE)
                async with slot.replacing:
                    if slot.child is child:  # or else a reload has seen to it
                        await self._try_to_replace(slot, pause)
            if not child.crashed:
                pause = 0.0

    async def _try_to_replace(self, slot: _Slot, pause: float) -> None:
        # An app that always needs longer than the limit would lose its workers one by one.
        timeout = max(self._start_timeout, round(2 * self._first_start))
        try:
            await self._replace(slot, slot.reason_to_replace() or "replaced", timeout)
        except StartupError as error:
            logger.error(
                "Worker %d was not replaced: %s. Trying again in %gs", slot.child.pid, error, pause
            )

    async def _replace(
        self, slot: _Slot, reason: str, timeout: float, peers: Sequence[Child] = ()
    ) -> Child:
        new = await self._new_worker(timeout, peers)
        old, slot.child = slot.child, new
        old.retire(reason)
        logger.info("Worker %d replaces worker %d", new.pid, old.pid)
        self._changed.set()
        return old

    async def _new_worker(self, timeout: float, peers: Sequence[Child] = ()) -> Child:
        """`peers` run the same new code. If one has crashed, the old one is the safer to keep."""
        new = self._spawn()
        try:
            async with asyncio.timeout(timeout):
                await self.until(lambda: new.started or new.leaving)
                if not new.leaving:
                    self._admit(new)
                await self.until(lambda: new.joined or new.leaving)
        except TimeoutError:
            new.retire("--worker-start-timeout was reached")
            raise StartupError(
                f"worker {new.pid} did not start within {timeout:g}s (--worker-start-timeout)"
            ) from None
        if crash := _first_crash([*peers, new]):
            new.retire("the reload failed")
            raise crash
        return new

    def _admit(self, child: Child) -> None:
        child.send(Accept(self._sockets.inherited), self._sockets.descriptors)

    def _spawn(self) -> Child:
        try:
            child = Child(self._assignment, self._on_change)
        except OSError as error:
            raise StartupError(f"cannot start a worker: {error}") from None
        self.children[child.pid] = child
        logger.info("Worker %d is starting", child.pid)
        self._on_change(child)
        return child

    def _on_change(self, child: Child) -> None:
        if child.status is not None:
            del self.children[child.pid]
        for listener in self.listeners:
            listener(child)
        self._changed.set()


def _first_crash(children: Sequence[Child]) -> StartupError | None:
    crashed = (child for child in children if child.crashed)
    return next((StartupError(f"worker {child.pid} {child.departure}") for child in crashed), None)

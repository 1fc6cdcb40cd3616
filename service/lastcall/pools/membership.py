"""A pool's part in one lifecycle's drain."""

import asyncio
from collections.abc import Iterable

from lastcall.core.backlogs import Backlog, Stage
from lastcall.core.context import ORIGIN
from lastcall.core.phases import Phase
from lastcall.core.report import Outcome
from lastcall.core.runtime import Runtime, find_runtime
from lastcall.core.samples import Sample
from lastcall.core.token import StopToken, set_token
from lastcall.pools.engine import Engine, State
from lastcall.pools.statistics import samples
from lastcall.pools.submission import Item

_MOST_ERRORS = 1000


def join(engine: Engine, *, owned: bool) -> None:
    """Put a pool in the drain of the calling code's lifecycle, unless another one needs it.

    A pool that is made after `tasks`, in a hook, is its maker's to wait for.
    """
    if not (runtime := find_runtime()) or (engine.member and engine.member.runtime is runtime):
        return
    with engine.lock:
        if runtime.backlogs.stage >= Stage.CLOSED or engine.state is not State.RUNNING:
            return
        if (former := engine.member) and (former.runtime is runtime or not former.makes_way()):
            return
        member = engine.member = Membership(engine, runtime, owned=owned)
        engine.origin, engine.clock = runtime.tracked, runtime.clock
    runtime.backlogs.add(member)


class Membership(Backlog):
    """A lifecycle owns the pools made under it, and shuts them down.

    Others, made at import under `Graceful`, it only borrows: it waits for their work, and leaves
    them running for the next lifecycle, as each `with TestClient(app)` is. So too the
    loop's default executor, which hooks and the lifespan exit need for as little as a DNS look-up.
    """

    def __init__(self, engine: Engine, runtime: Runtime, *, owned: bool) -> None:
        self.name = engine.label
        self.engine = engine
        self.runtime = runtime
        self.owned = owned
        self.ledger = runtime.tasks
        self.pending = engine.pending
        self._is_default_executor = False
        self._failed: list[Item] = []

    @property
    def _draining(self) -> bool:
        return Stage.OPEN < self.stage < Stage.ENDED

    def accounts(self) -> bool:
        """Whether the drain answers for the pool's work, so that the exit need not wait for it.

        A borrowed pool takes more from hooks. After a cut, that may be what was given up on.
        """
        ends = {work.outcome for each in self.runtime.ledgers.values() for work in each.entries()}
        was_cut = bool(ends & {Outcome.CANCELLED, Outcome.ABANDONED})
        return self.stage is not Stage.ENDED or self._is_default_executor or was_cut

    def makes_way(self) -> bool:
        """Give the pool up to another lifecycle, unless this one needs it."""
        if self.owned or self._draining:
            return False
        self.runtime.backlogs.remove(self, keep_counts=False)
        return True

    def refuses(self) -> bool:
        """Work in flight may go on submitting. An endless feeder would hold the drain."""
        if self._is_default_executor:
            return False
        if self.stage is Stage.WINDING_DOWN:
            return ORIGIN.get(None) is not self.runtime.tracked
        return self.stage in (Stage.CLOSED, Stage.CUT)

    def update(self, item: Item | None) -> None:
        """Be in the ledger while there is something to wait for. Called under the pool's lock.

        Once cut, each item that runs is there under its own name.
        """
        if item and not item.waiting and item in self.pending and self.stage is Stage.CUT:
            self.ledger.enter(item)
        elif item:
            self.ledger.release(item)
        if self.pending and Stage.WINDING_DOWN <= self.stage < Stage.CUT:
            self.ledger.enter(self)
        else:
            self.ledger.release(self)
        if self.stage is Stage.OPEN and self.engine.state is State.TERMINATED:
            self.runtime.backlogs.remove(self, keep_counts=True)

    def record(self, item: Item) -> None:
        """Called while `item` still holds the drain, which could otherwise end before this."""
        future = item.future
        if not (future and self._draining) or item.waiting or item.abandoned:
            return
        if item.cut or (self.stage is Stage.CUT and future.cancelled()):
            self.ledger.record(item, Outcome.CANCELLED)
        elif future.cancelled() and not item.dismissed:
            self.ledger.record(item, Outcome.FAILED, asyncio.CancelledError())
        elif item.periodic and not (future.cancelled() or self.engine.options.on_error):
            error = future.exception()  # which only its series would read
            self.ledger.record(item, Outcome.FAILED if error else Outcome.COMPLETED, error)
        elif not future.has_unread_error:
            self.ledger.record(item, Outcome.COMPLETED)
        else:
            with self.engine.lock:
                if len(self._failed) >= _MOST_ERRORS:
                    self._failed = [each for each in self._failed if each.future.has_unread_error]
                if len(self._failed) < _MOST_ERRORS:
                    self._failed.append(item)

    def advance(self, stage: Stage) -> None:
        engine, skipped = self.engine, []
        with engine.lock:
            if stage <= self.stage or engine.member is not self:
                return
            if stage >= Stage.WINDING_DOWN and engine.is_default_executor(self.runtime.loop):
                self._is_default_executor, self.owned = True, False
            engine.watched = True
            self.stage = stage
            if stage is Stage.CUT:
                skipped = engine.take_waiting()
                for item in engine.running():
                    self.ledger.enter(item)
            self.update(None)
        set_token(engine.end_of_series, "the drain")
        self._skip(skipped)
        self.skip_too_late(engine.delayed.copy())
        if stage is Stage.ENDED:
            self._end()
        if stage >= Stage.CLOSED and self.owned:
            engine.shutdown(now=stage is Stage.CUT)

    def skip_too_late(self, delayed: dict[Item, float]) -> None:
        """Drop what is due after the deadline, which no wait would save."""
        if Stage.WINDING_DOWN <= self.stage < Stage.ENDED:
            deadline = self.runtime.deadline(Phase.TASKS)
            late = [item for item, due in delayed.items() if due > deadline]
            self._skip([item for item in late if self.engine.withdraw(item)])

    def _skip(self, items: list[Item]) -> None:
        for item in items:
            self.ledger.count(item.name, Outcome.SKIPPED)
            self.engine.drop(item, self.engine.reject(item, "had no time left in the drain"))

    def _end(self) -> None:
        """As with a bare task, an error counts only if nothing has read it."""
        for item in self._failed:
            if item.future.has_unread_error:
                self.ledger.record(item, Outcome.FAILED, item.future.exception())
        self._failed.clear()
        for item in self.engine.running():
            item.abandon()
        if not self.owned:
            self.engine.end_of_series, self.engine.origin = StopToken(), None

    def samples(self) -> Iterable[Sample]:
        return samples(self.engine.options.name, self.engine.stats())

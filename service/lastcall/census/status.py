"""What a stop would wait for now, or is waiting for: the same census before it as during it."""

import asyncio
import math
import os
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import asdict
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, ref

from lastcall.census.background import Background
from lastcall.census.provenance import Provenance
from lastcall.census.snapshot import stack_of
from lastcall.census.stacks import stack_at
from lastcall.census.survey import Survey
from lastcall.census.verdicts import Answer
from lastcall.core.backlogs import Backlog
from lastcall.core.checks import Checks
from lastcall.core.events import logger
from lastcall.core.internals import running_loop
from lastcall.core.phases import Phase
from lastcall.core.redaction import redact
from lastcall.core.runtime import Runtime
from lastcall.core.settings import DrainSettings
from lastcall.core.waiting import own_task
from lastcall.core.work import Work

_MOST_LISTED = 100
_MOST_NAMES = 20
_BEAT = 1.0
_TO_ANSWER = 0.4  # a loop that takes longer than this to answer is blocked
_LONGEST = 4.0  # for a look that the loop has begun
_SLICE = 0.003  # the longest that a look goes on before it lets the loop turn
_REST = 20  # a look that took several slices serves for this many times as long


class Item(NamedTuple):
    kind: str  # the phase that waits for it
    name: str
    since: float
    work: Work | ref[Any] | None = None  # a task or a thread is not kept alive by a look
    many: int = 1
    unsure: bool = False


class Look(NamedTuple):
    busy: list[Item]
    idle: list[Item]

    def in_flight(self) -> Counter[str]:
        counts = Counter(requests=0, tasks=0, hooks=0)
        for item in self.busy:
            counts[item.kind] += item.many
        return counts


class Status:
    """A part of the runtime. It looks only when it is asked, so a request pays nothing."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._settings: DrainSettings | None = None
        self._first_seen: WeakKeyDictionary[object, float] = WeakKeyDictionary()
        self._others_seen: dict[int, float] = {}  # timers and children, which have no weak form
        self._due = math.inf  # when the loop should next beat
        self._last = Look([], [])
        self._good_until = -math.inf
        self._looking: asyncio.Task[None] | None = None

    def follow(self, settings: DrainSettings, *, keep_time: bool = False) -> None:
        """Call it before the app starts. With `keep_time`, ages are right to a second or so."""
        self._settings = settings
        self._runtime.part(Provenance)
        if keep_time:
            self._due = self._runtime.clock()
            self._runtime.loop.call_soon(self._beat)

    def _beat(self) -> None:
        """Python keeps no task's or thread's age, and to note each birth would tax requests."""
        runtime = self._runtime
        now, began = runtime.clock(), time.thread_time()
        for each in (*asyncio.all_tasks(), *threading.enumerate()):
            self._first_seen.setdefault(each, now)
        pause = max(_BEAT, 200 * (time.thread_time() - began))  # half a percent at most
        self._due = now + pause
        runtime.loop.call_later(pause, self._beat)

    async def refresh(self) -> None:
        """Take the census for `look` and `describe`, without holding the loop up."""
        if self._runtime.clock() >= self._good_until:
            if not self._looking or self._looking.done():
                self._looking = own_task(self._look_in_slices())
            await asyncio.shield(self._looking)

    async def _look_in_slices(self) -> None:
        spent, began = 0.0, time.perf_counter()
        for _ in self._steps():
            if (taken := time.perf_counter() - began) > _SLICE:
                await asyncio.sleep(_SLICE / 3)
                spent, began = spent + taken, time.perf_counter()
        self._good_until = self._runtime.clock() + (_REST * spent if spent > 10 * _SLICE else 0)

    def look(self) -> Look:
        """The ledgers as they are now, and the rest as `refresh` last found it."""
        return Look([*self._told(), *self._last.busy], self._last.idle)

    def _told(self) -> Iterator[Item]:
        """What the drain's own census has entered is left out: it is found again."""
        runtime = self._runtime
        pools = {backlog: backlog.contents() for backlog in runtime.backlogs}
        for kind, ledger in runtime.ledgers.items():
            for work in ledger.active.copy():
                if not isinstance(work, Background | Backlog):
                    yield Item(kind, work.name, work.started, work)
        for pool, (running, queued) in pools.items():
            yield from (Item(Phase.TASKS, work.name, work.started, work) for work in running)
            if queued:
                yield Item(Phase.TASKS, f"the queue of {pool.name}", runtime.clock(), many=queued)

    def _steps(self) -> Iterator[None]:
        if not self._settings or self._runtime.loop.is_closed():
            return
        # A new survey, so that no task is kept alive until the next look.
        survey = Survey(self._runtime, self._settings)
        now, look = self._runtime.clock(), Look([], [])
        earlier, self._others_seen = self._others_seen, {}
        try:
            yield from survey.steps()
        except Exception:  # from another thread, the loop may move on under the look
            logger.debug("The census failed", exc_info=True)
            look.busy.append(Item(Phase.TASKS, "work that could not be read", now))
        for work in survey.known.values():
            if member := work.member:
                since = self._first_seen.setdefault(member, now)
            else:
                key = work.pid or id(work.timer)
                since = self._others_seen[key] = earlier.get(key, now)
            state = work.verdict.state
            if work.listed or (state and work.thread):  # else it is lastcall's, or a spare thread
                held, unsure = ref(member) if member else None, state is Answer.UNSURE
                item = Item(Phase.TASKS, work.name, since, held, unsure=unsure)
                (look.busy if state else look.idle).append(item)
            yield
        for items in look:
            counted = survey.tally.counts(busy=items is look.busy)
            items += [Item(Phase.TASKS, name, now, many=many) for name, many in counted.items()]
        self._last = look

    def describe(self, *, stacks: bool = False) -> dict[str, Any]:
        """On the loop after `refresh`, or from any other thread.

        Stacks are for the control socket, which only its owner can use.
        """
        runtime = self._runtime
        if running_loop() is runtime.loop or runtime.phase is Phase.STOPPED:
            return self._describe(stacks)
        asked = runtime.clock()
        answer: Future[dict[str, Any]] = Future()

        async def on_the_loop() -> None:  # only in a task can a request's own tasks be told
            if answer.set_running_or_notify_cancel():
                try:
                    await self.refresh()
                    answer.set_result(self._describe(stacks))
                except Exception as error:
                    answer.set_exception(error)

        with suppress(RuntimeError, TimeoutError):  # the loop has closed, or is blocked
            runtime.loop.call_soon_threadsafe(lambda: own_task(on_the_loop()))
            return answer.result(_TO_ANSWER)
        if not answer.cancel():
            with suppress(TimeoutError):
                return answer.result(_LONGEST)
        since = min(asked, self._due)
        blocked: dict[str, Any] = {"seconds": round(runtime.clock() - since, 3)}
        if stacks:
            blocked["stack"] = stack_at(threading.main_thread())
        for _ in self._steps():
            pass
        return {**self._describe(stacks), "blocked": blocked}

    def _describe(self, stacks: bool) -> dict[str, Any]:
        runtime, look = self._runtime, self.look()
        stop, now, phase = runtime.stop, runtime.clock(), runtime.phase

        def listed(items: list[Item], state: str) -> list[dict[str, Any]]:
            kinds = ([each for each in items if each.kind == kind] for kind in runtime.ledgers)
            return [_entry(item, state, now, stacks) for each in kinds for item in _bounded(each)]

        return {
            "pid": os.getpid(),
            "phase": phase,
            "reason": stop and redact(stop.reason),
            "remaining": runtime.tokens[Phase.NOTICE].remaining,
            "time_left": stop and round(max(0.0, stop.at + runtime.budget.gone_by - now), 3),
            "budget": str(runtime.budget),
            "cordoned": runtime.cordoned,
            "checks": {name: asdict(each) for name, each in runtime.part(Checks).results.items()},
            "in_flight": look.in_flight(),
            "work": listed(look.busy, "busy"),
            "idle": listed(look.idle, "idle"),
            "blocked": None,
            "hooks": [redact(call.name) for call in runtime.hooks.pending()[:_MOST_LISTED]],
        }


def _bounded(items: list[Item]) -> list[Item]:
    """The oldest one by one. Of the rest, the oldest of each name stands for all of that name."""
    items = sorted(items, key=lambda item: item.since)
    rest: dict[str, Item] = {}
    for item in items[_MOST_LISTED:]:
        if item.name not in rest and len(rest) >= _MOST_NAMES:
            item = item._replace(name="others", work=None)
        first = rest.get(item.name, item._replace(many=0))
        rest[item.name] = first._replace(many=first.many + item.many)
    return [*items[:_MOST_LISTED], *rest.values()]


def _entry(item: Item, state: str, now: float, stacks: bool) -> dict[str, Any]:
    state = "unsure" if item.unsure else state
    entry: dict[str, Any] = {"kind": item.kind, "name": redact(item.name), "state": state}
    entry["seconds"] = round(max(0.0, now - item.since), 3)
    if item.many > 1:
        entry["count"] = item.many
    if stacks:
        entry["stack"] = ()
        with suppress(Exception):  # it may be running, or ending, in another thread
            work = item.work
            entry["stack"] = stack_of(work) if isinstance(work, Work) else stack_at(work and work())
    return entry

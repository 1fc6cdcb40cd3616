"""The rule's answer for a stack, with what only its variables can tell: what is queued for it."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from types import FrameType
from typing import Any

from lastcall.census.apis import PAUSES, TAKES, Role
from lastcall.census.asyncio_internals import sleep_of
from lastcall.census.backlog import Backlog, Store, with_backlog
from lastcall.census.flow import any_way, reach
from lastcall.census.lap import made_in
from lastcall.census.objects import size
from lastcall.census.ownership import is_app
from lastcall.census.place import Enclosing, Level, Place
from lastcall.census.rule import Rule
from lastcall.census.schedulers import schedulers_in, with_jobs
from lastcall.census.stacks import location, real
from lastcall.census.verdicts import Answer, Born, Ending, Job, Loop, Verdict

_READ_APART = 10  # of the stacks that are alike, the rest share the reading of the last of these
# The future at which a task stands, the task, and the depth of the stack that is read.
Standstill = tuple[asyncio.Future[Any], object, int]


def read(frames: Sequence[FrameType], born: Born) -> Verdict:
    """`frames` are outermost first."""
    return Reading(frames, born).verdict(frames)


class Readings:
    """Ten thousand tasks are suspended at a handful of places, so few of them are read."""

    def __init__(self) -> None:
        self._alike: defaultdict[object, list[Reading]] = defaultdict(list)
        self._unmoved: dict[Standstill, Reading] = {}
        self._helpers: dict[object, Reading] = {}  # a framework's are the same in every request

    def begin_a_look(self) -> None:
        self._alike.clear()
        self._unmoved = {at: each for at, each in self._unmoved.items() if not at[0].done()}

    def of(self, frames: Sequence[FrameType], born: Born, at: Standstill | None) -> "Reading":
        if helper := self._helpers.get(key := (born, location(frames))):
            return helper
        alike = self._alike[key]
        if len(alike) == _READ_APART and (depends_on := alike[-1].depends_on) is not None:
            kinds = [id(type(each)) for each in frames[depends_on].f_locals.values()]
            alike = self._alike[key, *kinds]
        if len(alike) < _READ_APART:
            alike.append((at and self._unmoved.get(at)) or Reading(frames, born))
            if born is Born.REQUEST and not any(map(is_app, frames)):
                self._helpers[key] = alike[-1]
            elif at:
                self._unmoved[at] = alike[-1]
        return alike[-1]


class Reading:
    """What holds for any stack that stands at one place."""

    def __init__(self, frames: Sequence[FrameType], born: Born) -> None:
        self._place = place = Place(frames)
        rule = Rule(place, born)
        loop, is_idle = rule.loop, rule.state is Answer.IDLE
        self._open = [each for each in rule.loops if each.ending is not Ending.SELF]
        # What reads an endless generator goes on for as long as that does.
        is_read = any(each.yields for each in self._open)
        lasting = rule.loops[rule.loops.index(self._open[0]) :] if is_read else self._open
        self._stores = [store for each in lasting for store in self._stores_of(each)]
        self._stores += rule.ahead.stores() if rule.ahead else ()
        self._schedulers = schedulers_in(loop.level.scope, loop.steps) if loop and is_idle else []
        taken = (made_in(each.level, set(each.steps)).items() for each in self._open[:1])
        self._fetched = [name for each in taken for name, was_taken in each if was_taken][:1]
        is_paced = place.wait is Role.SLEEP  # as a library's `repeat_every` is
        called = loop.level.scope.walk(loop.steps) if loop and is_paced else ()
        for_the_app = place.has_app_code or any(scope.is_apps for scope, _ in called)
        works = bool(loop and for_the_app and (loop.works or loop.yields))
        periodic = works and place.wait in (*PAUSES, Role.QUEUE) and place.period is not None
        has_a_flag = loop and loop.level.app and loop.ending is Ending.FLAG
        self._is_asleep = place.wait is Role.SLEEP and len(place.limits) <= 1  # with no timeout
        # The frame whose objects may make another stack at this place a different matter.
        self.depends_on = loop.level.position if loop and loop.level.app and works else None
        may_change = self._stores or self._schedulers or periodic or place.wait is Role.FETCH
        self._base = Verdict(
            rule.state,
            place.wait,
            tuple(Loop(each.ending, each.level.app, each.yields) for each in rule.loops),
            has_app_code=place.has_app_code,
            in_app_code=bool(place.levels) and place.levels[-1].app,
            followed=place.is_followed(loop if has_a_flag else None),
            has_cleanup=any(map(_has_cleanup, place.levels)),
            presumed=rule.presumed,
            may_be_work=rule.may_be_work,
            excusable=rule.excusable,
            awaits_exit=rule.awaits_exit,
            resting=is_idle,
            lasting=is_idle and not may_change,
            periodic=periodic,
            period=place.period,
        )

    def verdict(self, frames: Sequence[FrameType]) -> Verdict:
        verdict, stores = self._base, self._stores
        if verdict.lasting:
            return verdict
        if self._is_asleep and (sleep := sleep_of(frames[-1])):
            verdict = verdict._replace(due=sleep[0], period=sleep[1], sleep=frames[-1])
        if self._open:
            verdict = verdict._replace(job=self._job(frames, self._open[0]))
        if frames != self._place.frames:
            stores = [each.moved_to(frames) for each in stores]
        verdict = with_backlog(verdict, stores, [*map(real, frames)] if stores else ())
        return reduce(with_jobs, self._schedulers, verdict)

    def _job(self, frames: Sequence[FrameType], loop: Enclosing) -> Job:
        level = loop.level
        frame, below = frames[level.position], next(iter(frames[level.position + 1 :]), None)
        items = tuple(each for each in map(frame.f_locals.get, self._fetched) if size(each) != 0)
        nested = level.flow.cycles_at(level.step)[:1] != [loop.cycle]
        return Job(real(frame), level.step.offset, real(below), items, nested)

    def _stores_of(self, loop: Enclosing) -> list[Store]:
        place, last = self._place, self._place.levels[-1]
        is_resting = place.wait in (*PAUSES, *TAKES)
        # A library that has work wakes the worker that waits for it without a timeout.
        if place.is_housekeeping or (not loop.level.app and is_resting and place.period is None):
            return []
        waited_on = last.scope.value(last.action.owner) if place.wait is Role.QUEUE else None
        return [
            store
            for store in Backlog(loop.level.scope, loop.steps, loop.level.step).stores()
            if (waited_on is None or store.scope.value(store.expr) is not waited_on)
            and (store.sure or loop.level.app or store.scope.is_apps)
            # A flag may be the one by which the loop ends itself.
            and not (store.is_a_flag and Ending.FLAG < loop.ending < Ending.SELF)
        ]


def _has_cleanup(level: Level) -> bool:
    handlers = reach(filter(None, [level.step.handler]), any_way)
    return bool(level.step.within) or any(step.kind == "call" for step in handlers)

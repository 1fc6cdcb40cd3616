"""What a few tasks that belong together are doing, for whoever must choose when to end them."""

import asyncio
import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from enum import IntEnum, auto
from inspect import CO_ASYNC_GENERATOR, CO_GENERATOR
from itertools import pairwise
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType
from typing import Any, NamedTuple

from lastcall.census import anyio_internals
from lastcall.census.apis import Role
from lastcall.census.asyncio_internals import TASKS
from lastcall.census.ownership import is_app, is_lastcall
from lastcall.census.place import Place
from lastcall.census.reading import Readings, read
from lastcall.census.scope import Scope
from lastcall.census.snapshot import Member, Snapshot, Task
from lastcall.census.stacks import location, task_frames
from lastcall.census.verdicts import Born, Ending, Loop, Verdict
from lastcall.core.internals import awaited_by

_PASSIVE = (Role.EVENT, Role.QUEUE, Role.FETCH, Role.FOREVER)
_IN_MEMORY = (Role.SLEEP, Role.EVENT, Role.QUEUE)
_LONG_SLEEP = 20.0
_HELD_OPEN = 3600.0  # a sleep this long, with nothing after it, stands for no work
_ALIKE = 10  # after this many have been read at one place, the rest are taken to be the same
_LINKS = (CoroutineType, AsyncGeneratorType, GeneratorType)


class Activity(IntEnum):
    STANDING_BY = auto()  # a library's helper, which waits for the others
    RESTING = auto()  # between two laps of a loop that only somebody else can end
    LAPPING = auto()  # in the middle of such a lap
    LISTENING = auto()  # for news, which may be the last
    UNDECIDED = auto()  # it may be on its way to an end, or never come to one
    WORKING = auto()


_STILL = (Activity.STANDING_BY, Activity.RESTING, Activity.LISTENING)


class Doing(NamedTuple):
    activity: Activity
    ending: Ending | None  # of the loop that it is in
    member: Member
    verdict: Verdict
    is_beside: bool  # none of the main tasks waits for it
    is_waiting: bool  # for somebody else, or for longer than a stop takes
    is_held_up: bool  # by whoever reads what it makes


class _Leaf(NamedTuple):
    """A task or a thread that does not just wait for others, below those that wait for it."""

    member: Member
    frames: Sequence[FrameType]
    verdict: Verdict


class Reader:
    """Call `forget` whenever the event loop has turned."""

    def __init__(self) -> None:
        self._readings = Readings()
        self._alike: dict[object, list[list[Doing]]] = {}
        self.forget()

    def forget(self, *, places: bool = False) -> None:
        """Many tasks are read in slices, which share what they learn of the few places."""
        if places:
            self._alike.clear()
            self._readings.begin_a_look()
        self._snapshot = Snapshot(heed_wakes=False, readings=self._readings)

    def read(
        self, main: list[Task], others: Iterable[Task] = (), *, produces: bool = False
    ) -> list[Doing]:
        """With `produces`, a main task is the producer, even if it is a library's."""
        alive = {task for task in (*main, *others) if not task.done()}
        parents = alive.difference(*map(self._snapshot.children, alive))
        leaves = [leaf for task in parents for leaf in self._leaves(task, ())]
        awaited = self._snapshot.with_descendants(main)
        alone = produces and sum(leaf.member in awaited for leaf in leaves) == 1
        return [_doing(leaf, leaf.member not in awaited, alone) for leaf in leaves]

    def _leaves(self, member: Member, above: Sequence[FrameType]) -> Iterator[_Leaf]:
        own, children = self._snapshot.frames(member), self._snapshot.children(member)
        for child in children:
            yield from self._leaves(child, [*above, *own])
        if not children and (_is_woken(member) or not _only_awaits_the_client(own)):
            yield _Leaf(member, [*above, *own], self._snapshot.judge(member, Born.REQUEST, above))

    def read_one_of_many(self, tasks: list[Task], main: Callable[[], list[Task]]) -> list[Doing]:
        """Thousands rest at the same few places. The members that are named may be another's."""
        places = frozenset((_is_woken(task), location(task_frames(task))) for task in tasks)
        earlier = self._alike.setdefault(places, [])
        if len(earlier) == _ALIKE:
            return earlier[-1]
        doings = self.read(main(), tasks, produces=True)
        if all(each.member in tasks and each.activity in _STILL for each in doings):
            earlier.append([e._replace(verdict=e.verdict._replace(due=None)) for e in doings])
        else:
            earlier.clear()
        return doings


def _only_awaits_the_client(frames: Sequence[FrameType]) -> bool:
    """That is no work, unless a generator of the app's does it between its items."""
    receives = any(each.f_code.co_name == "receive" and is_lastcall(each) for each in frames)
    return receives and not any(map(is_app, filter(_is_a_generator, frames)))


def _is_woken(member: Member) -> bool:
    """Whether it is about to move on."""
    if not isinstance(member, TASKS):
        return False
    awaited = awaited_by(member)
    return awaited is None or awaited.done()


def _doing(leaf: _Leaf, is_beside: bool, alone: bool) -> Doing:
    member, verdict = leaf.member, leaf.verdict
    is_woken, loops = _is_woken(member), _own_loops(leaf, alone and not is_beside)
    is_passive = verdict.wait in _PASSIVE and not is_woken
    ending = _ending(loops or ())
    if ending is Ending.FLAG and verdict.followed:
        ending = Ending.RESULT  # with more to come, the flag may say that an answer is ready
    if loops is None:
        is_work = verdict.busy and not (is_woken or _is_a_relay(leaf))
        activity = Activity.WORKING if is_work else Activity.STANDING_BY
    elif ending is not None and ending <= Ending.FLAG:
        rests = not is_woken and (verdict.wait is Role.SLEEP or is_passive or not verdict.state)
        activity = Activity.RESTING if rests and not verdict.busy else Activity.LAPPING
    elif ending is Ending.SELF or verdict.queued:
        activity = Activity.WORKING
    elif ending is not None:
        activity = Activity.LISTENING if is_passive else Activity.UNDECIDED
    elif is_passive and (verdict.period is None or not verdict.busy):
        activity = Activity.UNDECIDED if verdict.followed else Activity.LISTENING
    else:
        is_in_reach = (verdict.period or 0) < _HELD_OPEN or (verdict.busy and verdict.followed)
        activity = Activity.WORKING if is_in_reach else Activity.LISTENING
    is_asleep = verdict.wait is Role.SLEEP and (verdict.period or 0) >= _LONG_SLEEP
    is_held_up = not is_woken and any(map(_hands_on, leaf.frames))
    return Doing(activity, ending, member, verdict, is_beside, is_passive or is_asleep, is_held_up)


def _hands_on(frame: FrameType) -> bool:
    name = frame.f_code.co_qualname
    return name == "MemoryObjectSendStream.send" or (name.endswith(".send") and is_lastcall(frame))


def _own_loops(leaf: _Leaf, alone: bool) -> list[Loop] | None:
    """Innermost first, without those that only pass items on. None for a library's helper."""
    verdict, frames = leaf.verdict, leaf.frames
    loops = [each for each in verdict.loops if each.app or each.yields]
    if not loops and any(map(_is_an_endless_iterator, filter(is_app, frames))):
        return [Loop(Ending.NEVER, app=True, yields=True)]
    if verdict.in_app_code or any(each.app for each in loops):
        # The census takes a loop over the app's own generator as one that must end.
        for reader, source in pairwise(frames):
            if _is_a_generator(source) and is_app(source) and is_app(reader):
                relay = Loop(Ending.SELF, app=True, yields=_is_a_generator(reader))
                with suppress(ValueError):
                    loops.remove(relay)
        return [each for each in loops if each.app or each.ending is Ending.NEVER]
    is_at_rest = verdict.wait in (Role.SLEEP, *_PASSIVE) and not _is_woken(leaf.member)
    if (verdict.busy or not is_at_rest) and (paused := [*_loops_of_generators(leaf.member)]):
        return paused
    if _is_a_relay(leaf) or _is_woken(leaf.member):
        return None
    if any(map(_is_a_generator, frames)):
        return loops
    return [*verdict.loops] if alone else None


def _is_a_generator(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & (CO_ASYNC_GENERATOR | CO_GENERATOR))


def _is_an_endless_iterator(frame: FrameType) -> bool:
    """An `__anext__` that raises nothing, and awaits nothing that could."""
    if frame.f_code.co_name != "__anext__":
        return False
    scope = Scope.of(frame)
    return not any(
        step.kind == "raise" or (step.awaited and inner.action(step.expr).role not in _IN_MEMORY)
        for inner, step in scope.walk(scope.flow.steps)
    )


def _is_a_relay(leaf: _Leaf) -> bool:
    """A framework that passes items from one task to another is as the first one is."""
    return any(each.f_code.co_qualname.startswith("MemoryObject") for each in leaf.frames[-5:])


def _ending(loops: Sequence[Loop]) -> Ending | None:
    """Where something is yielded, the loops that yield nothing are only ways to wait."""
    telling = [each for each in loops if each.yields or each.ending is Ending.NEVER]
    return min((each.ending for each in telling or loops), default=None)


def _loops_of_generators(member: Member) -> Iterator[Loop]:
    """While a library passes an item on, the generator that gave it is on no stack."""
    pending: list[Any] = [member.get_coro()] if isinstance(member, TASKS) else []
    seen = set()
    while pending:
        link = pending.pop()
        frames = (getattr(link, name, None) for name in ("cr_frame", "ag_frame", "gi_frame"))
        frame = next(filter(None, frames), None)
        if frame and is_app(frame) and type(link) is not CoroutineType:
            yield from (each for each in read([frame], Born.REQUEST).loops if each.yields)
        elif link not in seen:
            seen.add(link)
            held = [link.cr_await] if frame and is_app(frame) else gc.get_referents(link)
            pending += (each for each in held if type(each) in _LINKS)


def fetches_in_its_loop(member: Member) -> bool:
    """Whether each lap of the innermost loop of the app's may ask for a message from outside."""
    loops = Place(task_frames(member)).loops if isinstance(member, asyncio.Task) else []
    for loop in [each for each in loops if each.level.app][:1]:
        calls = (e.expr.parts[0] if e.kind == "next" else e.expr for e in loop.steps)
        return any(loop.level.scope.action(call).role is Role.FETCH for call in calls)
    return False


def thread_result(task: Task) -> asyncio.Future[Any] | None:
    """If `task` waits for one of anyio's threads, the result that it will give."""
    return anyio_internals.thread_result(task_frames(task))

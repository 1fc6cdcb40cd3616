"""What the tasks of one stream or WebSocket are doing, by the same rule as any other work."""

import ast
import asyncio
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from types import FrameType
from typing import NamedTuple

from lastcall.census.code.sources import is_lastcall
from lastcall.census.code.spots import Spot
from lastcall.census.family import Family, Member, Task
from lastcall.census.rule import takes_from_a_queue
from lastcall.census.stack import Stack, stack_of
from lastcall.census.verdicts import BUSY, IDLE, Verdict
from lastcall.census.waits import Wait
from lastcall.core.internals import sleep_ends


class Leaf(NamedTuple):
    """A task or a thread that does not just wait for others, below those that wait for it."""

    member: Member
    verdict: Verdict
    stack: Stack

    @property
    def app_spots(self) -> list[Spot]:
        return [level.spot for level in self.stack.levels if level.app and level.spot]

    @property
    def is_in_app_code(self) -> bool:
        return bool(self.stack.levels) and self.stack.levels[-1].app

    @property
    def is_consumer(self) -> bool:
        return any(map(takes_from_a_queue, self.stack.endless_loops(on_input=True)))

    @property
    def is_held_up(self) -> bool:
        """Whether it is an endless loop whose client is not reading."""
        sends = (level.name == "WebSocket.send" for level in self.stack.levels)
        return bool(self.verdict.progress) and any(sends)


class Handler:
    """Good until the event loop next turns."""

    def __init__(self, tasks: Iterable[Task], time_left: float) -> None:
        self._tasks = [task for task in tasks if not task.done()]
        self._time_left = time_left
        self._family = Family(self._overrule)

    def _overrule(self, member: Member) -> Verdict | None:
        """To wait for the client's next message, or to be held between events, is to be idle."""
        ours = {frame.f_code.co_name for frame in self._family.frames(member) if is_lastcall(frame)}
        if "_take_what_has_arrived" in ours:
            return BUSY
        return IDLE if ours & {"receive", "_stay"} else None

    @cached_property
    def _leaves(self) -> list[Leaf]:
        family = self._family
        family.judge_parents(self._tasks)

        def descend(member: Member, above: Sequence[FrameType]) -> Iterator[Leaf]:
            frames = [*above, *family.frames(member)]
            for child in family.children(member):
                yield from descend(child, frames)
            if not family.children(member) and self._overrule(member) is not IDLE:
                yield Leaf(member, family.judge(member), stack_of(frames))

        roots = (task for task in self._tasks if task not in family.parents)
        return [leaf for task in roots for leaf in descend(task, ())]

    def busy(self, *, pushing: bool = False) -> list[Leaf]:
        """With `pushing`, it has been asked for nothing, so to wait for news is no work."""
        return [
            leaf
            for leaf in self._leaves
            if leaf.verdict.busy
            and not (leaf.verdict.housekeeping or _relays(leaf))
            and not (pushing and self._awaits_news(leaf))
        ]

    def loops_idly(self) -> bool:
        return not self.busy() and any(leaf.verdict.progress for leaf in self._leaves)

    def is_endless(self) -> bool:
        """Whether the app makes the response in an endless loop."""
        return any(
            _produces(stack, loop.depth)
            for _, _, stack in self._leaves
            for loop in stack.endless_loops()
        )

    def ends_of_itself(self) -> bool:
        """Whether the app can be seen to be on its way to an end, however quietly."""
        for leaf in self.busy():
            spots = leaf.app_spots
            in_for = any(isinstance(loop, ast.For) for spot in spots for loop in spot.loops)
            sleeps = leaf.stack.wait is Wait.SLEEP and not self._sleeps_too_long(leaf)
            # Work beside the producer, as an MCP tool's call is, would be cancelled with it.
            is_beside = not (leaf.verdict.progress or any(spot.is_generator for spot in spots))
            if spots and (in_for or sleeps or (is_beside and leaf.stack.wait is not Wait.EVENT)):
                return True
            # It has asked for one thing, such as a model's whole answer, and will send that.
            in_a_loop = any(spot.loops for spot in spots)
            if spots and not (in_a_loop or leaf.is_in_app_code) and leaf.stack.wait is Wait.OTHER:
                return True
        return False

    def is_librarys(self) -> bool:
        """Whether a library is holding the request open until its queue has something to say."""
        on_queue = (leaf.stack.wait is Wait.QUEUE for leaf in self._leaves)
        in_the_app = any(leaf.is_in_app_code for leaf in self._leaves)
        return any(on_queue) and not (in_the_app or self.busy())

    def _awaits_news(self, leaf: Leaf) -> bool:
        if leaf.verdict.queued or not leaf.is_in_app_code:
            return False
        if leaf.stack.wait is Wait.SLEEP:
            return self._sleeps_too_long(leaf) and not any(each.followed for each in leaf.app_spots)
        return leaf.stack.wait is not Wait.OTHER

    def _sleeps_too_long(self, leaf: Leaf) -> bool:
        ends = sleep_ends(leaf.verdict.sleep) if leaf.verdict.sleep else None
        return ends is not None and ends > asyncio.get_running_loop().time() + self._time_left


def only_push(earlier: Sequence[Leaf], busy: Sequence[Leaf]) -> bool:
    """Whether all that is busy is endless loops that have gone round since, with nothing queued."""
    then = {leaf.member: leaf.verdict.progress for leaf in earlier}
    pairs = [(leaf.verdict, then.get(leaf.member)) for leaf in busy]
    return bool(pairs) and all(
        now.progress and before and now.progress.is_new_lap(before) and not now.queued
        for now, before in pairs
    )


def _relays(leaf: Leaf) -> bool:
    """A framework that passes the response from one task to another is as the first one is."""
    is_anyios = any(name.startswith("MemoryObject") for name in leaf.stack.tail)
    return is_anyios and not leaf.is_in_app_code


def _produces(stack: Stack, depth: int) -> bool:
    """A library's loop counts only below the app's, or it might be one that sends pings."""
    above = stack.levels[: depth + 1]
    level = above[-1]
    generators = (each for each in above if each.app and each.spot and each.spot.is_generator)
    return level.app or (bool(level.spot and level.spot.is_generator) and any(generators))

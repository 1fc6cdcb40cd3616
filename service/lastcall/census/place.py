"""Where a stack is suspended: who wrote each frame, what it waits for, and the loops around it."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from inspect import CO_GENERATOR
from itertools import islice, takewhile
from types import FrameType
from typing import Any

from lastcall.census.apis import PAUSES, TAKES, WAITS, Role, look_up
from lastcall.census.bytecode import Expr, Step
from lastcall.census.effects import does_work
from lastcall.census.exits import Exits, on_timeout, starts_again
from lastcall.census.flow import Cycle, any_way, normal, reach
from lastcall.census.ownership import is_app, is_primitive
from lastcall.census.scope import Scope
from lastcall.census.verdicts import Ending


class Level:
    """A frame that is not one of asyncio's, anyio's or a thread's own machinery."""

    def __init__(self, position: int, frame: FrameType) -> None:
        self.position = position
        self.app = is_app(frame)
        self.scope = Scope.of(frame)
        self.flow = self.scope.flow
        self.step = self.flow.at(frame.f_lasti)
        called = self.step.expr.parts[0] if self.step.kind == "next" else self.step.expr
        self.action = self.scope.action(called)
        self.role = role_of_frame(frame)

    def before(self, cycle: Cycle | None = None) -> set[Step]:
        """Without the calls that only make up this one, as `get` does in `wait_for(q.get())`."""
        own = {*map(id, self.step.expr.walk())} if self.step.kind == "call" else ()
        earlier = self.flow.before(self.step, cycle or self.flow.whole)
        return {e for e in earlier if e.kind != "call" or e.awaited or id(e.expr) not in own}

    def after(self, cycle: Cycle | None = None) -> set[Step]:
        """What may run in the rest of this lap or call, if there is no error but a timeout."""
        head, steps = cycle or self.flow.whole
        ways = [*self.step.after, *on_timeout(self.scope, self.step)]
        return reach(ways, normal, [head, self.step]) & steps.keys()

    def always_passes(self, step: Step, cycle: Cycle) -> bool:
        """Whether every way to here leads through `step`. Few context managers swallow errors."""

        def ways(each: Step) -> list[Step]:
            return each.after[1:] if each.expr[:2] == ("catch", "with") else any_way(each)

        return self.step not in reach([cycle.head], ways, [step])

    def timeouts(self, step: Step) -> list[Expr]:
        managers = (self.scope.source(each)[1] for each in step.within)
        timed = (each for each in managers if self.scope.action(each).role is Role.TIMEOUT)
        return [each for each in timed if self.scope.value(each.parts[-1]) is not None]


class Enclosing:
    """A loop around the place, or a function that has itself called again."""

    def __init__(self, depth: int, level: Level, exits: Exits, ending: Ending) -> None:
        self.depth, self.level, self.exits, self.ending = depth, level, exits, ending
        self.cycle, self.steps = exits.cycle, exits.cycle.steps
        self.yields = bool(self.cycle.each("yield"))
        self.is_a_for = self.cycle.head.kind == "next"

    @property
    def ends_on_failure(self) -> bool:
        """Whether it goes on for as long as something is true, and not until it is."""
        tests = (e for e in self.cycle.each("branch") if e.expr.kind not in ("compare", "catch"))
        return any(each.after[1] not in self.steps for each in tests)

    @property
    def may_skip_work(self) -> bool:
        work = [step for step in self.steps if does_work(self.level.scope, [step])]
        return self.cycle.head in reach(self.cycle.head.after, normal, work)

    @property
    def works(self) -> bool:
        return does_work(self.level.scope, self.steps)


def role_of_frame(frame: FrameType) -> Role:
    return Role.WORK if is_app(frame) else _listed_as(frame)


def _listed_as(frame: FrameType) -> Role:
    return look_up((str(frame.f_globals.get("__name__")), frame.f_code.co_qualname))


class Place:
    def __init__(self, frames: Sequence[FrameType]) -> None:
        """`frames` are outermost first."""
        self.frames = frames
        self.levels: list[Level] = []
        self.has_app_code = any(map(is_app, frames))
        known = self._read_levels()
        self.inner_wait = known or self._primitive_wait()
        asked = [level for level in self.library if level.role is Role.REPLY]
        if asked and self.inner_wait in (Role.WORK, Role.REPLY, Role.READ):
            del self.levels[self.levels.index(asked[-1]) + (len(asked) == len(self.levels)) :]
            self.inner_wait = known = Role.REPLY
        self.wait = known or self._seen_from_the_app()

    def _read_levels(self) -> Role | None:
        """Down to a call that the table knows, if there is one. Its insides are of no interest."""
        own = (position for position, frame in enumerate(self.frames) if is_app(frame))
        last_of_app = max(own, default=-1)
        for position, frame in enumerate(self.frames):
            if is_primitive(frame):
                continue
            if position > last_of_app and (role := role_of_frame(frame)) in WAITS:
                return role
            self.levels.append(level := Level(position, frame))
            if position >= last_of_app and self._called(level) in (Role.FETCH, Role.FOREVER):
                return self._called(level)
        return None

    def _called(self, level: Level) -> Role:
        """A method whose object is out of sight is known by the package that it has led into."""
        role, call, _, helper, _ = level.action
        below = self.frames[level.position + 1 : level.position + 2]
        is_a_method = call.kind == "call" and call.parts[0].kind == "attr" and not helper
        if is_a_method and below and role in (Role.WORK, Role.REPLY):
            return look_up((str(below[0].f_globals.get("__name__")), f"?.{call.parts[0].value}"))
        is_item = level.step.kind == "next" and not (level.step.awaited or below)
        return Role.WORK if is_item and role is not Role.QUEUE else role

    def _primitive_wait(self) -> Role:
        """The outermost decides, since anyio reads a socket by waiting on an event."""
        last = self.levels[-1] if self.levels else None
        tail = map(role_of_frame, self.frames[last.position + 1 if last else 0 :])
        wait: Role | None = next((each for each in tail if each is not Role.WRAP), None)
        if wait is None and last:  # a call in C, or a bare future
            wait = Role.EVENT if last.step.kind == "await" else self._called(last)
            wait = wait if last.app or wait is not Role.EVENT else Role.WORK
        if wait in WAITS:
            return wait
        asked = (wait, last and last.action.role)
        return Role.REPLY if Role.REPLY in asked else Role.WORK

    def _seen_from_the_app(self) -> Role:
        """A library that has sent something waits for its answer, on a queue or an event too."""
        if not (self.has_app_code and self.library) or self.inner_wait not in (*TAKES, Role.EVENT):
            return self.inner_wait
        acted = (each.flow.answers or does_work(each.scope, each.before()) for each in self.library)
        if self.inner_wait is not Role.READ and not any(acted):
            return self.inner_wait
        return Role.REPLY if any(each.role is Role.REPLY for each in self.library) else Role.WORK

    @property
    def library(self) -> list[Level]:
        """The levels below the last of the app's."""
        return [*takewhile(lambda level: not level.app, reversed(self.levels))]

    @property
    def is_housekeeping(self) -> bool:
        is_resting = self.wait in (*PAUSES, Role.QUEUE)
        return is_resting and Role.HOUSEKEEPING in map(_listed_as, self.frames)

    @property
    def last_of_app(self) -> Level:
        return self.levels[-len(self.library) - 1]

    @property
    def is_in_c(self) -> bool:
        """Whether the last level has called compiled code."""
        return self.levels[-1].position == len(self.frames) - 1

    @property
    def is_to_answer(self) -> bool:
        """Whether each library's function below the app's is to return a value, and so to end."""
        return all(level.flow.answers for level in self.library)

    @property
    def has_acted(self) -> bool:
        return any(does_work(level.scope, level.before()) for level in self.levels)

    def is_followed(self, loop: Enclosing | None = None) -> bool:
        """Whether the app has work to do after the loop or the wait, apart from cleaning up."""
        levels = self.levels[: loop.depth + 1 if loop else None]
        for level in (each for each in levels if each.app):
            if loop and level is loop.level:
                steps = reach(loop.steps, normal).difference(loop.steps)
            elif loop and level.step.kind == "next":  # it reads that loop's items
                steps = reach(level.step.after[1:], normal)
            else:
                steps = reach(level.step.after, normal)
            steps -= level.flow.cleanup
            if not loop:
                steps |= reach(on_timeout(level.scope, level.step), normal)
            if does_work(level.scope, steps):
                return True
        return False

    @cached_property
    def limits(self) -> list[float]:
        """The length of its sleep and of its timeouts. One that cannot be read is infinite."""
        limits: list[Any] = []
        for frame in filter(is_primitive, self.frames):
            if role_of_frame(frame) in (*WAITS, Role.WRAP):
                limits += [frame.f_locals.get(name) for name in ("delay", "seconds", "timeout")]
        for level in self.levels:
            limits += [level.scope.value(each.parts[-1]) for each in level.timeouts(level.step)]
        if self.levels and (last := self.levels[-1]).action.role in (Role.SLEEP, Role.QUEUE):
            limits += map(last.scope.value, last.action.call.parts[1:][-1:] * self.is_in_c)
        given = (each for each in limits if each is not None)
        return [float(each) if type(each) in (int, float) else math.inf for each in given]

    @property
    def period(self) -> float | None:
        return min(self.limits, default=math.inf if self.wait is Role.SLEEP else None)

    @cached_property
    def loops(self) -> list[Enclosing]:
        """Innermost first."""
        depths = reversed(range(len(self.levels)))
        return [each for depth in depths for each in self._loops_in(depth, self.levels[depth])]

    def _loops_in(self, depth: int, level: Level) -> Iterator[Enclosing]:
        scope, cycles = level.scope, level.flow.cycles_at(level.step)
        for cycle in cycles:
            exits = Exits(scope, cycle, fetch=level.step if self.wait not in PAUSES else None)
            ending = exits.ending(self._source(depth) if cycle.head is level.step else None)
            loop = Enclosing(depth, level, exits, ending)
            if self._is_timed_out(loop):
                loop.ending = max(loop.ending, Ending.RESULT)
            if loop.yields:
                loop.ending = max(loop.ending, self._by_its_reader(depth))
            yield loop
        is_last = level.app and level is self.last_of_app and not cycles
        if is_last and (again := starts_again(scope, scope.code)).keys() & level.after():
            exits = Exits(scope, level.flow.whole, again=again)
            yield Enclosing(depth, level, exits, exits.ending())

    def _source(self, depth: int) -> Ending:
        """When the iterator for which a `for` loop is waiting runs out."""
        below = self.levels[depth + 1 : depth + 2]
        if below and below[0].app and below[0].flow.is_generator:
            # Unless the generator has a loop that says otherwise. A library only passes it on.
            return Ending.SELF if self.levels[depth].app else Ending.INPUT
        return Ending.NEVER if self.wait is Role.FETCH else Ending.INPUT

    def _by_its_reader(self, depth: int) -> Ending:
        """An endless generator ends all the same if the app wants only so much from it."""
        ending = Ending.NEVER
        for reader in reversed(self.levels[:depth]):
            yields_from = reader.step.awaited and reader.scope.code.co_flags & CO_GENERATOR
            if _takes_a_few(reader):
                ending = max(ending, Ending.RESULT)
            elif reader.app and not yields_from:
                cycle = next(iter(reader.flow.cycles_at(reader.step)), None)
                source = Ending.NEVER if cycle and cycle.head is reader.step else None
                own = Exits(reader.scope, cycle).ending(source) if cycle else Ending.SELF
                ending = max(ending, Ending.RESULT if own is Ending.INPUT else own)
            if not reader.flow.is_generator:
                break
        return ending

    def _is_timed_out(self, loop: Enclosing) -> bool:
        """Whether a timeout that was set outside the loop will end it."""
        above = (each for each in self.frames[: loop.level.position] if is_primitive(each))
        waits = (each for each in above if each.f_code.co_qualname == "wait_for")
        outer: list[object] = [e for e in waits if e.f_locals.get("timeout") is not None]
        outer += [each for each in self.levels[: loop.depth] if each.timeouts(each.step)]
        # The timeout of a generator's reader is for one item.
        return bool(loop.level.timeouts(loop.cycle.head) or (outer and not loop.yields))


def _takes_a_few(reader: Level) -> bool:
    """Whether it reads through one of the iterators in C, which have no frame, that stop early."""
    scope, read = reader.scope, reader.step.expr
    sources = (scope.source(each) for each in read.walk())
    values = [inner.value(each) for inner, source in sources for each in source.walk()]
    kinds = (islice, takewhile, zip)
    return any(each is kind or type(each) is kind for each in values for kind in kinds)

"""How far a loop's lap has got: what it has taken and done, and what is still to come."""

from collections.abc import Iterator
from functools import cached_property

from lastcall.census.apis import PAUSES, TAKES, Role
from lastcall.census.bytecode import Expr, Step
from lastcall.census.effects import does_work
from lastcall.census.flow import names_in, normal, reach
from lastcall.census.objects import size
from lastcall.census.place import Enclosing, Level, Place

LONG_PAUSE = 1.0  # a consumer's nap between two fetches is shorter than this


class Lap:
    """It goes on in the functions that the loop has called, as far as the `inner` loop if given."""

    def __init__(self, place: Place, loop: Enclosing, inner: Enclosing | None = None) -> None:
        self._place, self._loop = place, loop
        self._inner = inner.steps.keys() if inner and inner.cycle.is_a_loop else set[Step]()
        self._parts = [
            (level, loop.cycle if level is loop.level else level.flow.whole)
            for level in place.levels[loop.depth : inner.depth + 1 if inner else None]
            if level.app or not loop.level.app or place.wait is Role.SLEEP
        ]

    @cached_property
    def _always(self) -> list[tuple[Level, Step]]:
        """The calls by which every lap comes here."""
        return [
            (level, step)
            for level, cycle in self._parts
            for step in level.before(cycle) - self._inner
            if step.kind in ("call", "next") and level.always_passes(step, cycle)
        ]

    @property
    def has_acted(self) -> bool:
        return any(does_work(level.scope, [step]) for level, step in self._always)

    @property
    def may_have_acted(self) -> bool:
        return any(does_work(level.scope, level.before(cycle)) for level, cycle in self._parts)

    @property
    def has_taken(self) -> bool:
        """Whether it has already waited for something to do, and so now has it."""
        return any(_takes(level, step, Role.EVENT) for level, step in self._always)

    @cached_property
    def to_come(self) -> list[bool]:
        """Whether the loop, and each function below it, has work left in this lap."""
        return [does_work(level.scope, level.after(cycle)) for level, cycle in self._parts]

    @property
    def is_unconditional(self) -> bool:
        """Whether every lap comes this way, so that it is no pause for want of an item."""
        level, cycle = self._parts[0]
        ways_round = reach(cycle.head.after, normal, [level.step])
        return level.step not in level.flow.on_error and cycle.head not in ways_round

    @property
    def leads_to_work(self) -> bool:
        """Whether there is work to come that a lap does only if it comes this way."""
        level, cycle = self._parts[0]
        tied = level.flow.tied_to(level.step, cycle)
        return does_work(level.scope, tied & level.after(cycle)) and not self.is_unconditional

    def holds(self, *, taken_only: bool = True) -> bool:
        """Whether something that it has taken, or else made, is still to be used."""
        for level, cycle in self._parts:
            arguments = level.action.call.parts[1:] if self._place.wait not in TAKES[:2] else ()
            if any(_is_take(level, each) for each in arguments):
                return True  # as in `post(await queue.get())`
            steps = {level.step, *level.flow.before(level.step, cycle)}
            for name, was_taken in (made := made_in(level, steps)).items():
                value = level.scope.known.get(name, [name])
                is_timing = type(value) is float or name in names_in(level.step.expr)
                # An item may be 0, but a count of items that is 0 says that there are none.
                sources = names_in(*(each.expr for each in steps if each.target.value == name))
                is_an_item = type(value) is int and not sources & made.keys()
                counts = was_taken or not (taken_only or is_timing)
                counts &= is_an_item or size(value) != 0
                is_carried = cycle.is_a_loop and level.flow.is_needed(name, cycle.head)
                counts &= all(each.target != Expr("name", name) for each in self._inner)
                # A connection that is only kept to be closed is no work.
                is_needed = level.flow.is_needed(name, level.step, to_clean_up=was_taken)
                if counts and is_needed and not is_carried:
                    return True
        return False

    @cached_property
    def other_rests(self) -> list[float]:
        """How long the loop's other waits for work are, but for its pauses after an error."""
        level = self._loop.level
        own = {*level.flow.before(level.step, self._loop.cycle)} - level.before(self._loop.cycle)
        steps = set(self._loop.steps) - own - {level.step}
        return [seconds for step in steps for seconds in _rests(level, step)]


def _rests(level: Level, step: Step) -> Iterator[float]:
    if step.kind == "next" and _takes(level, step):
        yield LONG_PAUSE
    if step.kind == "call" and not level.scope.is_only_made(step):
        action = level.scope.action(step.expr)
        is_a_pause = action.helper and not does_work(level.scope, [step])
        for scope, each in level.scope.walk([step]) if is_a_pause else [(level.scope, step)]:
            role = scope.action(each.expr).role if each.kind == "call" else None
            is_a_backoff = role is Role.SLEEP and step in level.flow.on_error
            is_a_read = role is Role.READ and level.action.role not in TAKES
            if (role in (*PAUSES, Role.QUEUE, Role.FETCH) and not is_a_backoff) or is_a_read:
                seconds = scope.value(each.expr.parts[-1]) if role is Role.SLEEP else None
                yield seconds if type(seconds) in (int, float) else LONG_PAUSE  # type: ignore[misc]


def _is_take(level: Level, expr: Expr, *also: Role) -> bool:
    if expr.kind == "next":
        return level.scope.action(expr.parts[0]).role in TAKES
    role, _, _, helper, _ = level.scope.action(expr)
    if helper:
        returned = (helper.source(each.expr)[1] for each in helper.flow.whole.each("return"))
        return any(helper.action(each).role in (*TAKES, Role.POP) for each in returned)
    return role in (*TAKES, Role.POP, *also)


def _takes(level: Level, step: Step, *also: Role) -> bool:
    if step.kind == "next":
        return step.awaited or _is_take(level, step.expr)
    return _is_take(level, step.expr, *also) and not level.scope.is_only_made(step)


def made_in(level: Level, steps: set[Step]) -> dict[str, bool]:
    """The variables that these steps give the result of a call, and whether that took an item."""
    made: dict[str, bool] = {}
    calls = {each.expr: each for each in steps if each.kind in ("call", "next")}
    for step in sorted(steps, key=lambda step: step.offset):
        action = level.scope.action(step.expr)
        target = action.owner if step.kind == "call" and action.role is Role.ADD else step.target
        if target.kind == "name" and action.role is not Role.SPAWN:
            own = [calls[each] for each in step.expr.walk() if each in calls]
            names = names_in(step.expr) & made.keys()
            taken = any(_takes(level, each) for each in own) or any(map(made.get, names))
            if taken or (target is step.target and (names or does_work(level.scope, own))):
                made[target.value] = taken
    return made

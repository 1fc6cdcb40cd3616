"""A function's control flow: its loops, and what comes before and after each of its steps."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from inspect import CO_ASYNC_GENERATOR, CO_GENERATOR
from types import CodeType
from typing import NamedTuple

from lastcall.census.bytecode import Decoder, Expr, Step


class Cycle(NamedTuple):
    """A loop, or else the whole of a function, which is one lap from its entry."""

    head: Step
    steps: dict[Step, None]  # in the order of the code

    @property
    def is_a_loop(self) -> bool:
        return self.head.kind != "entry"

    def each(self, kind: str) -> list[Step]:
        return [step for step in self.steps if step.kind == kind]


def normal(step: Step) -> list[Step]:
    return step.after


def any_way(step: Step) -> list[Step]:
    return [*step.after, step.handler] if step.handler else step.after


def reach(
    start: Iterable[Step], ways: Callable[[Step], Iterable[Step]], avoid: Collection[Step] = ()
) -> set[Step]:
    found: set[Step] = set()
    pending = list(start)
    while pending:
        if (step := pending.pop()) not in found and step not in avoid:
            found.add(step)
            pending += ways(step)
    return found


def names_in(*exprs: Expr) -> set[str]:
    return {each.value for expr in exprs for each in expr.walk() if each.kind == "name"}


class Flow:
    """It holds no frame, and so no variable: only what the code says."""

    def __init__(self, code: CodeType) -> None:
        decoded = Decoder(code)
        self.code = code
        self.entry = decoded.entry
        self.is_generator = bool(code.co_flags & (CO_GENERATOR | CO_ASYNC_GENERATOR))
        same = _simplify(self.entry)
        self.steps = sorted(reach([self.entry], any_way), key=lambda step: step.offset)
        self.whole = Cycle(self.entry, dict.fromkeys(self.steps))
        self.on_error = set(self.steps) - reach([self.entry], normal)
        self._offsets = sorted(decoded.at)
        self._at = [same(decoded.at[offset]) for offset in self._offsets]
        self._sources: dict[Step, list[Step]] = defaultdict(list)
        for step in self.steps:
            for following in any_way(step):
                self._sources[following].append(step)

    def at(self, offset: int) -> Step:
        """The entry, if the function has yet to begin."""
        index = bisect_right(self._offsets, offset) - 1
        return self._at[index] if offset > 0 and index >= 0 else self.entry

    @cached_property
    def cycles(self) -> list[Cycle]:
        """The smallest first."""
        found = []
        for head in self.steps:
            if len(self._sources[head]) > 1:
                outside = reach([self.entry], any_way, [head])
                if ends := [each for each in self._sources[head] if each not in outside]:
                    inside = {head, *reach(ends, self._sources.__getitem__, [head])}
                    found.append(Cycle(head, {e: None for e in self.steps if e in inside}))
        return sorted(found, key=lambda cycle: len(cycle.steps))

    def cycles_at(self, step: Step) -> list[Cycle]:
        return [cycle for cycle in self.cycles if step in cycle.steps]

    def before(self, step: Step, cycle: Cycle) -> set[Step]:
        """What may have run in this lap, or in this call, on the way to `step`."""
        return reach([step], lambda e: () if e is cycle.head else self._sources[e]) - {step}

    def computing(self, expr: Expr) -> list[Step]:
        """The calls that give an expression its value."""
        parts = [*expr.walk()]
        heads = [Expr("next", None, each.parts) for each in parts if each.kind == "comprehension"]
        inline = [step for cycle in self.cycles if cycle.head.expr in heads for step in cycle.steps]
        return [each for each in self.steps if each.kind == "call" and each.expr in parts] + inline

    def tied_to(self, step: Step, cycle: Cycle) -> set[Step]:
        """What runs only in those laps in which `step` does."""
        onward = reach([cycle.head], normal, [step])
        back = reach(self._sources[cycle.head], self._sources.__getitem__, [step, cycle.head])
        return set(cycle.steps) - (onward & back) - self.on_error

    @cached_property
    def cleanup(self) -> set[Step]:
        """The `finally` blocks, which are compiled once more for the case of an error."""
        twins = {(step.line, step.expr) for step in self.on_error}
        return {step for step in self.steps if (step.line, step.expr) in twins}

    @cached_property
    def answers(self) -> bool:
        """Whether it returns anything but a constant."""
        return any(step.expr.kind != "const" for step in self.whole.each("return"))

    @cached_property
    def _reads(self) -> dict[Step, set[str]]:
        return {step: names_in(step.expr, *step.target.parts) for step in self.steps}

    def is_needed(self, name: str, step: Step, *, to_clean_up: bool = True) -> bool:
        """Whether the variable may be read from `step` on, before it is next assigned."""
        own = Expr("name", name)
        onward = reach([step], lambda each: () if each.target == own else any_way(each))
        steps = onward if to_clean_up else onward - self.cleanup
        return any(name in self._reads[each] for each in steps)


def _simplify(entry: Step) -> Callable[[Step], Step]:
    """Drop the labels, and join the two copies that the compiler makes of a `while` loop's test."""
    steps = sorted(reach([entry], any_way), key=lambda step: step.offset)
    moved: dict[Step, Step] = {}

    def same(step: Step) -> Step:
        while step in moved:
            step = moved[step]
        return step

    for step in steps:
        if step.kind == "label" and same(step.after[0]) is not step:
            moved[step] = step.after[0]
    count = -1
    while count != len(moved):
        count, seen = len(moved), dict[object, Step]()
        for step in (each for each in steps if each not in moved):
            step.after = [*map(same, step.after)]
            step.handler = step.handler and same(step.handler)
            line = None if step.kind in ("branch", "return", "raise") else step.line
            key = step.kind, step.expr, step.target, line, step.handler, *step.after
            if seen.setdefault(key, step) is not step:
                moved[step] = seen[key]
    return same


_flows: dict[int, Flow] = {}


def flow_of(code: CodeType) -> Flow:
    """By identity, since equal code may be another file's. A flow keeps its code alive."""
    return _flows.get(id(code)) or _flows.setdefault(id(code), Flow(code))

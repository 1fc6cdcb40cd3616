"""What it takes for a loop to end: each way out, and what the tests on that way depend on."""

import sys
from asyncio import CancelledError
from functools import cached_property
from types import CodeType

from lastcall.census.apis import TAKES, Role, look_up
from lastcall.census.bytecode import Expr, Step
from lastcall.census.effects import does_work
from lastcall.census.flow import Cycle, any_way, normal, reach
from lastcall.census.objects import UNKNOWN, attribute, is_a, lineage
from lastcall.census.ownership import is_app_file
from lastcall.census.scope import Scope
from lastcall.census.verdicts import Ending
from lastcall.core.token import StopToken

_NEVER_USED_UP = (Role.SLEEP, Role.PURE, Role.CLOCK, Role.PRINT, Role.REPLY)
_FURTHEST = 3
_CHANGES = (Role.SET, Role.ADD, Role.POP, Role.DROP, Role.CLEAR, Role.QUEUE)
_PLACES = ("name", "global", "attr", "item")
Again = dict[Step, Ending]


class Exits:
    """The whole of a function is a loop too, if the steps in `again` start it anew."""

    def __init__(
        self, scope: Scope, cycle: Cycle, *, fetch: Step | None = None, again: Again | None = None
    ) -> None:
        """`fetch` is a step that is known to wait for an item, whatever it calls."""
        self._scope, self.cycle, self._fetch, self._steps = scope, cycle, fetch, cycle.steps
        self._again = again or {}
        self._eases: dict[tuple[Scope, Expr], Ending] = {}
        self._open: set[tuple[int, Expr]] = set()
        self.reads_an_item = False  # an exit depends on what is in one, and not on a marker

    def ending(self, source: Ending | None = None) -> Ending:
        """`source` says when a `for` loop runs out of items, if that is known."""
        flow, head = self._scope.flow, self.cycle.head
        ends: dict[Step, Ending] = dict.fromkeys(self._steps, Ending.NEVER)

        def onward(step: Step) -> Ending:
            if step is head:
                return Ending.NEVER
            if step in self._again:
                return min(self._again[step], ends[step])
            if step in ends:
                return ends[step]
            goes_on = any(e.kind == "return" or flow.cycles_at(e) for e in reach([step], normal))
            return Ending.SELF if goes_on else Ending.NEVER  # or it only raises

        earlier = None
        while ends != earlier:
            earlier = ends.copy()
            for step in reversed(self._steps):
                last = Ending.SELF if step.kind == "return" else Ending.NEVER
                ways = [*map(onward, step.after)] or [last]
                low, high = min(ways), max(ways)
                if low < high:
                    known = source if step is head and step.kind == "next" else None
                    high = min(high, self._choice(step) if known is None else known)
                ending = max(low, high)
                for body in on_timeout(self._scope, step):
                    ending = self._timed(step, ending, onward(body))
                ends[step] = max(ends[step], ending)
        return ends[head]

    @property
    def has_a_flag(self) -> bool:
        """Whether its own test is one that somebody else decides.

        It is no such loop if it ends when some work has succeeded, as in `if await send(): break`.
        """
        tests, inside = self.cycle.each("branch"), self._steps.__contains__
        own = (e for e in tests if e.line == self.cycle.head.line and not all(map(inside, e.after)))
        calls = (e.expr for e in tests if e.expr.kind == "call" and not inside(e.after[0]))
        is_a_retry = does_work(self._scope, [Step("call", each) for each in calls])
        return any(self._choice(each) <= Ending.FLAG for each in own) and not is_a_retry

    def _timed(self, step: Step, usual: Ending, caught: Ending) -> Ending:
        """A wait that may time out is a choice, as `if await wait_for(stop.wait(), 5)` would be."""
        role = self._scope.action(step.expr).role
        if usual <= caught:
            return usual if role in _NEVER_USED_UP else max(usual, min(caught, Ending.INPUT))
        if role in (*TAKES, Role.EVENT, Role.POP):  # as in `try: await wait_for(...); break`
            return max(caught, min(usual, self._ease(self._scope, step.expr)))
        return usual

    def _choice(self, step: Step) -> Ending:
        if step.kind == "next":
            return source_of(self._scope, step)
        return Ending.NEVER if step.expr.kind == "catch" else self._ease(self._scope, step.expr)

    @cached_property
    def _changes(self) -> list[tuple[Scope, Expr, Step]]:
        """What the loop itself assigns or alters. What it does on an error is not its course."""
        found = []
        for scope, step in self._scope.walk(self._steps):
            if step not in scope.flow.on_error:
                action = scope.action(step.expr)
                if step.kind in ("store", "delete"):
                    whole = step.target.parts[0] if step.target.kind == "item" else step.target
                    found.append((scope, whole, step))
                elif step.kind == "call" and action.role in _CHANGES:
                    found.append((scope, action.owner, step))
        return found

    def _ease(self, scope: Scope, test: Expr) -> Ending:
        """How readily the value of `test` changes."""
        if (id(scope), test) in self._open:
            return Ending.SELF if self._is_carried(scope, test) else Ending.NEVER  # a count
        if (scope, test) not in self._eases:  # or variables that feed each other cost exponentially
            self._open.add((id(scope), test))
            read = self._of_a_call if test.kind == "call" else self._of_data
            self._eases[scope, test] = read(scope, test)
            self._open.remove((id(scope), test))
        return self._eases[scope, test]

    def _is_carried(self, scope: Scope, variable: Expr) -> bool:
        """From one lap to the next, unlike `item` in `item = take(); item = item.data`."""
        if variable.kind == "name" and scope is self._scope and self.cycle.is_a_loop:
            is_shared = variable.value in (*scope.code.co_freevars, *scope.code.co_cellvars)
            return is_shared or scope.flow.is_needed(variable.value, self.cycle.head)
        return variable.kind in ("name", "attr", "global")

    def _of_a_call(self, scope: Scope, call: Expr) -> Ending:
        role, _, owner, helper, _ = scope.action(call)
        if role is Role.STOPPED or is_a(scope.value(owner), StopToken):
            return Ending.NEVER
        if role in (*TAKES, Role.POP) or (self._fetch and call == self._fetch.expr):
            return Ending.INPUT
        if helper and not does_work(helper):  # it is no more than a test with a name
            tests = (each.expr for each in helper.flow.steps if each.kind in ("branch", "return"))
            eases = (self._ease(helper, each) for each in tests)
            return min(Ending.RESULT, max(eases, default=Ending.NEVER))
        if role in (Role.PURE, Role.EVENT, Role.SLEEP):
            return max(self._ease(scope, each) for each in (owner, *call.parts[1:]))
        return Ending.RESULT

    def _of_data(self, scope: Scope, test: Expr) -> Ending:
        if test.kind == "next":
            return Ending.SELF if scope.action(test.parts[0]).role is Role.ENDLESS else Ending.INPUT
        if test.kind == "attr" and is_a(scope.value(test.parts[0]), StopToken):
            return Ending.NEVER
        ease = max((self._ease(scope, each) for each in test.parts), default=Ending.NEVER)
        if test.kind not in _PLACES:
            return ease
        self.reads_an_item |= ease is Ending.INPUT
        is_parameter = test.value in scope.code.co_varnames[: scope.code.co_argcount]
        if is_parameter and not self.cycle.is_a_loop and type(scope.value(test)) is int:
            return Ending.SELF  # as in `retry(tries - 1)`
        changes = [
            self._ease(inner, step.expr)
            if step.target == target and step.expr.kind != "const"
            else Ending.RESULT
            for inner, target, step in self._changes
            if is_same(inner, target, scope, test) and not _resets_a_count(step)
        ]
        if test.kind == "name" and changes:
            return max(changes)
        if test.kind == "name" and scope is not self._scope and scope.source(test)[1] != test:
            return self._ease(*scope.source(test))
        return max(ease, Ending.FLAG, *changes)


def starts_again(scope: Scope, code: CodeType) -> Again:
    """The steps that call `code` or have it called later, and what it takes for each not to."""
    found = {}
    for step in scope.flow.whole.each("call"):
        helper = scope.action(step.expr).helper
        if helper and helper.code is code:
            found[step] = Ending.NEVER
        elif helper and helper.depth < _FURTHEST and (inner := starts_again(helper, code)):
            found[step] = Exits(helper, helper.flow.whole, again=inner).ending()
    return found


def _resets_a_count(step: Step) -> bool:
    return step.expr.kind == "const" and type(step.expr.value) is int and not step.expr.value


def on_timeout(scope: Scope, step: Step) -> list[Step]:
    """Where it goes on when a call finds that its input is used up, or gets none in time."""
    if step.kind != "call" or not step.handler or scope.is_only_made(step):
        return []

    def unhandled(each: Step) -> list[Step]:
        return each.after[-1:] or ([each.handler] if each.handler else [])

    def is_used_up(caught: Expr) -> bool:
        kinds = (lineage(each)[0] for each in map(scope.value, caught.walk()) if is_a(each, type))
        return any(look_up(kind) is Role.USED_UP or is_own(*kind) for kind in kinds)

    def is_own(module: str, name: str) -> bool:
        """A generator may learn from an error of the app's own that it has said everything."""
        home = attribute(sys.modules.get(module), "__file__")
        return scope.flow.is_generator and type(home) is str and is_app_file(home)

    catches = (each for each in reach([step.handler], unhandled) if each.expr.kind == "catch")
    return [each.after[0] for each in catches if is_used_up(each.expr)]


def on_cancellation(scope: Scope, step: Step) -> set[Step]:
    """What runs if a task is cancelled at `step`."""

    def ways(each: Step) -> list[Step]:
        if each.expr.kind == "catch":
            kinds = map(scope.value, each.expr.walk())
            is_caught = any(kind is CancelledError or kind is BaseException for kind in kinds)
            return each.after[:1] if is_caught else each.after[1:]
        return any_way(each) if each.kind == "raise" else each.after

    return reach(filter(None, [step.handler]), ways)


def source_of(scope: Scope, step: Step) -> Ending:
    """When the iterator of a `for` loop runs out."""
    inner, source = scope.source(step.expr.parts[0])
    role = inner.action(source).role
    if role is Role.ENDLESS or (role is Role.FETCH and step.awaited):
        return Ending.NEVER
    if (helper := inner.action(source).helper) and helper.flow.is_generator and not step.awaited:
        yielding = (e for e in helper.flow.cycles if e.each("yield"))
        return min((Exits(helper, each).ending() for each in yielding), default=Ending.SELF)
    has_a_marker = len(source.parts) == 3 and inner.value(source.parts[0]) is iter
    return Ending.INPUT if step.awaited or has_a_marker else Ending.SELF


def is_same(scope: Scope, expr: Expr, other_scope: Scope, other: Expr) -> bool:
    """Whether two expressions name the same variable or attribute."""
    if scope is other_scope and expr == other and expr.kind in _PLACES:
        return True
    (scope, expr), (other_scope, other) = scope.source(expr), other_scope.source(other)
    if expr[:2] != other[:2] or expr.kind not in _PLACES:
        return False
    values = map(scope.value, expr.parts or [expr]), map(other_scope.value, other.parts or [other])
    is_alike = all(a is b and a is not UNKNOWN for a, b in zip(*values, strict=True))
    return is_alike or (scope is other_scope and expr == other)

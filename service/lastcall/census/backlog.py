"""What is waiting in memory for a loop: in the queues and buffers that its lap empties."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby, islice
from types import FrameType
from typing import NamedTuple

from lastcall.census.apis import TAKES, Role
from lastcall.census.bytecode import Expr, Step
from lastcall.census.effects import does_work
from lastcall.census.exits import is_same, on_cancellation, on_timeout
from lastcall.census.flow import any_way, names_in, normal, reach
from lastcall.census.objects import UNKNOWN, is_a, size
from lastcall.census.scope import Scope
from lastcall.census.verdicts import Answer, Verdict

_DEEPEST = 2  # what is emptied further down than this may only be tidied up
_MOST_KINDS = 10  # of the items of one collection
_BUILT = ("comprehension", "function")
_NO_WAIT = ("get_nowait", "receive_nowait")
_OF_A_LOOP = ("next", "unpacked")
_PLAIN = (bool, int, float, str, type(None))


@dataclass
class _Each:
    """Gives a scope's variable each of the items in turn."""

    variables: dict[str, object]
    name: str
    items: list[object]

    def __iter__(self) -> Iterator[None]:
        for item in self.items:
            self.variables[self.name] = item
            yield


class Store(NamedTuple):
    """A queue, a buffer, a count or a flag."""

    scope: Scope
    expr: Expr
    sure: bool  # what it holds is handed on to be worked on
    by_the_way: bool = False  # an earlier lap may well not empty it
    on_return: bool = False  # the code after the loop hands it on, and need not empty it
    on_cancel: bool = False  # so does the code that a cancellation runs
    goal: Expr | None = None  # with which the lap catches up, as in `saved = version`
    each: _Each | None = None  # there is one such store in each of these

    @property
    def is_a_flag(self) -> bool:
        value = self.scope.value(self.expr)
        return type(value) in _PLAIN or size(value) is None

    def moved_to(self, frames: Sequence[FrameType]) -> "Store":
        return self._replace(scope=self.scope.moved_to(frames))

    def amount(self) -> int:
        return sum(self._amount() for _ in self.each or [None])

    def _amount(self) -> int:
        value = self.scope.value(self.expr)
        if self.goal:
            goal = _number(self.scope, self.goal)
            return int(goal is not None and goal != _number(self.scope, self.expr))
        return int(value is not UNKNOWN) if (count := size(value)) is None else count


def _number(scope: Scope, expr: Expr) -> float | None:
    if expr.kind == "call" and scope.value(expr.parts[0]) is len:
        return size(scope.value(expr.parts[-1]))
    return value if type(value := scope.value(expr)) in (int, float) else None


def _total(stores: Sequence[Store], frames: Sequence[FrameType] = ()) -> int:
    """With `frames`, by their variables as they are now, or were when they ended."""
    return sum((each.moved_to(frames) if frames else each).amount() for each in stores)


def with_backlog(
    verdict: Verdict, stores: Sequence[Store], frames: Sequence[FrameType] = ()
) -> Verdict:
    if not (held := [each for each in stores if each.amount()]):
        return verdict
    state = max(verdict.state, Answer.OWED if any(each.sure for each in held) else Answer.UNSURE)
    return verdict._replace(
        state=state,
        queued=_total(held),
        recount=partial(_total, stores, frames),
        worth_waking=not all(each.by_the_way for each in held),
        saves_on_return=all(each.on_return for each in held),
        saves_on_cancel=all(each.on_cancel for each in held),
        excusable=False,
    )


class Backlog:
    def __init__(self, scope: Scope, lap: Collection[Step], now: Step) -> None:
        self._scope, self._own, self._now = scope, lap, now

    @cached_property
    def _steps(self) -> list[tuple[Scope, Step]]:
        """What a lap tidies up after an error is not its course. A timeout is no error."""
        scope, flow = self._scope, self._scope.flow
        timed = [way for each in self._own for way in on_timeout(scope, each)]
        swallowed = [each.after[0] for each in self._own if each.expr[:2] == ("catch", "with")]
        on_error = flow.on_error - reach(timed + swallowed, normal)
        return list(scope.walk([each for each in self._own if each not in on_error]))

    def stores(self) -> list[Store]:
        further = (store for each in self._steps for store in _of_each_item(*each))
        named = (each for each in self.named_stores() if _root(*each[:2]).kind not in _OF_A_LOOP)
        return [*named, *further]

    def named_stores(self) -> list[Store]:
        found: list[Store] = []
        for scope, step in self._steps:
            for role, expr in _removals(scope, step):
                is_new = not any(is_same(scope, expr, *each[:2]) for each in found)
                if is_new and (store := self._store(scope, step, role, expr)):
                    is_near = scope.depth <= _DEEPEST or role is Role.QUEUE
                    if not (is_near or store.sure):
                        continue
                    is_a_schedule = any(is_same(*each, scope, expr) for each in self._peeks)
                    sure = store.sure and is_near and not is_a_schedule
                    by_the_way = store.by_the_way or not is_near
                    store = store._replace(sure=sure, by_the_way=by_the_way)
                    found.append(self._with_last_code(store) if role is Role.CLEAR else store)
        found += self._marks()
        works = found and does_work(self._scope, self._own)
        return [each for each in found if works or each.sure]

    def _marks(self) -> Iterator[Store]:
        """Numbers that say how far the loop has got with something that others change."""
        for scope, step in self._steps:
            if step.kind != "store" or _number(scope, mark := step.target) is None:
                continue
            goal = step.expr if step.expr.kind == "call" else scope.source(step.expr)[1]
            if goal.kind in ("name", "const") or _number(scope, goal) is None:
                continue
            tests = (each for each in scope.flow.steps if each.kind in ("branch", "iter"))
            is_tested = any(mark in each.expr.walk() for each in tests)
            is_kept = mark.kind != "name" or self._is_kept(scope, mark)
            if is_tested and is_kept and len([*self._fills(scope, mark)]) == 1:
                yield Store(scope, mark, sure=False, goal=goal)

    def _is_kept(self, scope: Scope, variable: Expr) -> bool:
        """Or it is made afresh in each lap."""
        return scope is self._scope and scope.flow.is_needed(variable.value, self._now)

    def _store(self, scope: Scope, step: Step, role: Role, expr: Expr) -> Store | None:
        inner, source = scope.source(expr)
        is_local = source.kind == "name" and source.value not in inner.code.co_freevars
        if is_local and not self._is_kept(inner, source):
            return None
        if size(scope.value(expr)) is None and step.expr != Expr("const"):
            return None
        maybe = Store(scope, expr, sure=False, by_the_way=True)
        fills = list(self._fills(scope, expr))
        # A pool gets back all that is taken from it, and an outbox only what could not be sent.
        is_put_back = any(at is scope and not _can_skip(scope, step, fill) for at, fill in fills)
        if role is Role.QUEUE and scope is self._scope and not is_put_back:
            return Store(scope, expr, sure=True)
        if fills and role is not Role.DROP:  # or it is a cache
            if all(self._was_taken(*each, scope, expr) for each in fills):
                return Store(scope, expr, sure=True)
            is_an_outbox = role is not Role.CLEAR and not is_put_back and scope is self._scope
            return maybe if is_an_outbox and step.used else None
        if fills:
            return None
        if role is Role.QUEUE or (role is Role.POP and step.used):
            return Store(scope, expr, sure=True)
        if role in (Role.DROP, Role.POP):  # it only expires the items, unless work goes with that
            tied = (scope.flow.tied_to(step, each) for each in scope.flow.cycles_at(step)[:1])
            steps = scope.flow.computing(step.expr) if step.kind == "store" else next(tied, ())
            return maybe if does_work(scope, steps) else None
        store = Store(scope, expr, sure=False)
        readers = [e for inner, e in self._steps if e is not step and _reads(inner, e, scope, expr)]
        if any(each.kind != "branch" for each in readers):
            return store._replace(sure=not store.is_a_flag)
        return store if readers and size(scope.value(expr)) is not None else None

    def _with_last_code(self, store: Store) -> Store:
        return store._replace(
            on_return=self._hands_on(reach(self._own, normal), *store[:2]),
            on_cancel=self._hands_on(on_cancellation(self._scope, self._now), *store[:2]),
        )

    def _hands_on(self, steps: set[Step], scope: Scope, expr: Expr) -> bool:
        """Whether those steps work on what it holds, and leave it as it is."""
        last = [*self._scope.walk(steps := steps.difference(self._own))]
        emptied = ((inner, each) for inner, step in last for _, each in _removals(inner, step))
        is_read = any(e.kind != "branch" and _reads(inner, e, scope, expr) for inner, e in last)
        is_emptied = any(is_same(*each, scope, expr) for each in emptied)
        return is_read and does_work(self._scope, steps) and not is_emptied

    @cached_property
    def _peeks(self) -> list[tuple[Scope, Expr]]:
        """Where the lap looks at an item, as it does to see whether its time has come."""
        parts = ((inner, part) for inner, step in self._steps for part in step.expr.walk())
        items = ((inner, part.parts) for inner, part in parts if part.kind == "item")
        return [(inner, whole) for inner, (whole, key) in items if key.kind == "const"]

    @cached_property
    def _additions(self) -> list[tuple[Scope, Step, Expr]]:
        """What the lap itself adds to or sets. To put items back after an error is not that."""
        found = []
        for scope, step in self._steps:
            role, _, owner, *_ = scope.action(step.expr)
            if step.kind == "call" and role in (Role.ADD, Role.SET):
                found += [(scope, step, owner)] * (step not in scope.flow.on_error)
            elif step.kind == "store" and not any(_removals(scope, step)):
                whole = step.target.parts[:1] if step.target.kind == "item" else ()
                found += [(scope, step, each) for each in (step.target, *whole)]
        return found

    def _fills(self, scope: Scope, expr: Expr) -> Iterator[tuple[Scope, Step]]:
        for inner, step, target in self._additions:
            is_an_alias = step.target.kind == "name" and target != expr
            if not is_an_alias and is_same(inner, target, scope, expr):
                yield inner, step

    def _was_taken(self, scope: Scope, step: Step, home: Scope, container: Expr) -> bool:
        """From somewhere else: what goes back to where it came from was only borrowed."""
        names = {Expr("name", name) for name in names_in(step.expr)}
        made = [step.expr, *(each.expr for each in scope.flow.steps if each.target in names)]
        parts = [part for each in made for part in scope.flow.computing(each)]
        return any(
            action.role in (*TAKES, Role.POP) and not is_same(inner, action.owner, home, container)
            for inner, action in ((inner, inner.action(e.expr)) for inner, e in scope.walk(parts))
        )


def _of_each_item(scope: Scope, head: Step) -> Iterator[Store]:
    """What a `for` loop empties in the items of a collection. One item of each type is read."""
    if head.kind != "next" or not (cycles := scope.flow.cycles_at(head)):
        return
    last = head
    while (step := last.after[0]).target.kind == "name" and head.expr in step.expr.walk():
        last = step  # as `rows` in `for key, rows in buffers.items()`
    body = reach(last.after, any_way, [head])
    steps = [each for each in cycles[0].steps if each in body]
    items = sorted(scope.items(last.expr) if last is not head else (), key=_kind)
    for _, alike in islice(groupby(items, _kind), _MOST_KINDS):
        name, first = last.target.value, next(alike)
        each = _Each({name: first}, name, [first, *alike])
        for store in Backlog(scope.given(each.variables), steps, last.after[0]).named_stores():
            if callable(first) or _root(store.scope, store.expr) == last.target:
                yield store._replace(each=each)


def _can_skip(scope: Scope, step: Step, later: Step) -> bool:
    """Whether a lap or a call can get from `step` to its end without passing `later`."""
    ends = [cycle.head for cycle in scope.flow.cycles_at(step)]
    return any(e in ends or e.kind == "return" for e in reach(step.after, normal, [later]))


def _kind(item: object) -> int:
    return id(item if callable(item) else type(item))


def _root(scope: Scope, expr: Expr) -> Expr:
    """The variable from which a path such as `sink.rows` starts."""
    scope, expr = scope.source(expr)
    return _root(scope, expr.parts[0]) if expr.kind in ("attr", "item") else expr


def _removals(scope: Scope, step: Step) -> Iterator[tuple[Role, Expr]]:
    action, target = scope.action(step.expr), step.target
    if step.kind == "call" and action.role in (Role.QUEUE, Role.POP, Role.DROP, Role.CLEAR):
        is_queue = action.role is Role.POP and action.call.parts[0].value in _NO_WAIT
        yield Role.QUEUE if is_queue else action.role, action.owner
    elif step.kind == "next" and step.awaited:
        yield Role.QUEUE, step.expr.parts[0]
    elif step.kind == "delete" and target.kind == "item":
        yield Role.CLEAR if target.parts[1].kind == "slice" else Role.DROP, target.parts[0]
    elif step.kind == "store":
        new, kind = step.expr, type(scope.value(target))
        is_rest = new.kind == "item" and new.parts[1].kind == "slice" and new.parts[0] == target
        is_zero = new.kind == "const" and size(new.value) == 0 and step not in scope.flow.on_error
        types = [*map(scope.value, new.parts)] if new.kind == "call" else []
        is_new = all(is_a(each, type) for each in types) and any(each is kind for each in types[:1])
        is_slice = target.kind == "item" and target.parts[1].kind == "slice"
        whole = target.parts[0] if is_slice else target
        is_less = new.kind == "less" and any(  # by what it was seen to hold
            each.target == new.parts[1] and whole in each.expr.walk() for each in scope.flow.steps
        )
        if new.kind == "empty" or is_zero or is_rest or is_new or is_less:
            yield Role.CLEAR, whole
        elif whole in (parts := [*new.walk()]) and any(each.kind in _BUILT for each in parts):
            yield Role.DROP, whole  # a comprehension that keeps some of it


def _reads(inner: Scope, step: Step, scope: Scope, expr: Expr) -> bool:
    """Whether the step tests it, or hands on what it holds."""
    action = inner.action(step.expr)
    role = action.inner or action.role
    if step.kind == "call" and role not in (Role.WORK, Role.REPLY, Role.ADD):
        return False
    is_measured = step.kind == "store" and action.call.parts[:1] == (Expr("global", "len"),)
    return not is_measured and any(is_same(inner, each, scope, expr) for each in step.expr.walk())

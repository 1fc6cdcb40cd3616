"""A function's code, joined to the objects that it names: what each of its calls really calls."""

import builtins
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from inspect import CO_COROUTINE, CO_VARARGS
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from lastcall.census.apis import WAITS, Role, look_up
from lastcall.census.bytecode import NOTHING, STARRED, Expr, Step
from lastcall.census.flow import Flow, flow_of
from lastcall.census.objects import UNKNOWN, attribute, defined, is_a, items_of, lineage
from lastcall.census.ownership import is_app_file

_DEEPEST = 4  # how many calls deep the helpers of a function are followed
_MOST_HELPERS = 60


class Action(NamedTuple):
    role: Role
    call: Expr  # what it comes down to, inside any `wait_for` or `to_thread`
    owner: Expr = NOTHING  # the object that it works on
    helper: "Scope | None" = None  # the function that it runs, if that is to be read
    inner: Role | None = None  # the role of a call that it spawns


class Scope:
    """Of a frame, or of a function that a frame would call. Nothing in it is ever run."""

    def __init__(
        self,
        code: CodeType,
        module: Mapping[str, Any],
        known: Mapping[str, Any],
        caller: "Scope | None" = None,
        arguments: Mapping[str, Expr] | None = None,
    ) -> None:
        self.code, self.module, self.known = code, module, known
        self.caller, self.arguments = caller, arguments or {}
        self.depth: int = caller.depth + 1 if caller else 0
        self.package = str(module.get("__name__")).partition(".")[0]
        self._opened: list[CodeType] = caller._opened if caller else []  # it bounds the time
        self._actions: dict[int, Action] = {}

    @classmethod
    def of(cls, frame: FrameType) -> "Scope":
        return cls(frame.f_code, frame.f_globals, dict(frame.f_locals))

    def moved_to(self, frames: Iterable[FrameType]) -> "Scope":
        """The same scope, for another stack that is suspended at the same place."""
        if self.caller:
            caller = self.caller.moved_to(frames)
            return Scope(self.code, self.module, self.known, caller, self.arguments)
        return Scope.of(next(each for each in frames if each.f_code is self.code))

    def given(self, variables: Mapping[str, Any]) -> "Scope":
        """The same scope, but for the values of some of its variables."""
        names = (*self.known, *self.arguments, *self._assigned)
        scope = Scope(self.code, self.module, variables, self, {e: Expr("name", e) for e in names})
        scope.depth, scope._opened = self.depth, []
        return scope

    @property
    def is_apps(self) -> bool:
        return is_app_file(self.code.co_filename)

    @cached_property
    def flow(self) -> Flow:
        return flow_of(self.code)

    @cached_property
    def _assigned(self) -> dict[str, Expr]:
        """The variables that are assigned in only one place, with what."""
        found: dict[str, Expr] = {}
        for step in self.flow.steps:
            if step.target.kind == "name" and step not in self.flow.cleanup:
                name = step.target.value
                is_simple = name not in found and step.target not in step.expr.walk()
                found[name] = step.expr if is_simple else NOTHING
        return found

    def source(self, expr: Expr, hops: int = 5) -> tuple["Scope", Expr]:
        """What a variable stands for: the caller's argument, or the one thing that it is given."""
        if expr.kind != "name" or expr.value in self.known or not hops:
            return self, expr
        if self.caller and expr.value in self.arguments:
            return self.caller.source(self.arguments[expr.value], hops - 1)
        return self.source(self._assigned.get(expr.value, expr), hops - 1)

    def value(self, expr: Expr, hops: int = 12) -> Any:
        scope, expr = self.source(expr)
        parts = [scope.value(each, hops - 1) for each in expr.parts if expr.kind in _PATHS and hops]
        match expr.kind:
            case "const":
                return expr.value
            case "name":
                return scope.known.get(expr.value, UNKNOWN)
            case "global":
                return scope.module.get(expr.value, vars(builtins).get(expr.value, UNKNOWN))
            case "attr" if parts:
                return _attribute(parts[0], expr.value)
            case "item" if parts and type(parts[0]) is tuple and type(parts[1]) is int:
                return next(iter(parts[0][parts[1] :]), UNKNOWN)
            case "tuple" if hops:
                return tuple(scope.value(each, hops - 1) for each in expr.parts)
            case "next" | "unpacked" if hops:
                items = scope.items(expr, hops - 1)
                is_typical = len({id(type(each)) for each in items}) == 1 and not callable(items[0])
                return items[0] if is_typical else UNKNOWN
            case "item" if parts and is_a(parts[0], dict) and type(parts[1]) in (str, int):
                return dict.get(parts[0], parts[1], UNKNOWN)
            case "call" if hops and (helper := scope.action(expr).helper):
                results = {each.expr for each in helper.flow.whole.each("return")}
                if len(results) == 1 and (result := results.pop()).kind in ("global", "attr"):
                    return helper.value(result, hops - 1)  # as from `get_buffer()`
        return UNKNOWN

    def items(self, variable: Expr, hops: int = 12) -> list[object]:
        """The values that a `for` loop gives its variable, or the last of its variables."""
        is_a_pair = variable.kind == "unpacked"
        if (step := variable.parts[0] if is_a_pair else variable).kind != "next":
            return []
        scope, over = self.source(step.parts[0])
        while over.kind == "call" and any(scope.value(over.parts[0], hops) is e for e in _COPIES):
            over = over.parts[-1] if over.parts[1:] else NOTHING
        method = over.parts[0] if over.kind == "call" and over.parts[0].kind == "attr" else NOTHING
        whole = scope.value(method.parts[0] if method.parts else over, hops)
        if is_a(whole, dict):
            return items_of(whole) if method.value == ("items" if is_a_pair else "values") else []
        return items_of(whole) if method.value in (None, "copy") and not is_a_pair else []

    def action(self, call: Expr) -> Action:
        if call.kind != "call":
            return Action(Role.PURE, call)
        if id(call) not in self._actions:
            self._actions[id(call)] = Action(Role.WORK, call)  # stands if it is defined by itself
            self._actions[id(call)] = self._action(call)
        return self._actions[id(call)]

    def _action(self, call: Expr) -> Action:
        callee, *arguments = call.parts
        given = self._spread(arguments[0]) if call.value is STARRED else arguments
        if helper := self._open(callee, given, () if call.value is STARRED else call.value or ()):
            self._opened.append(helper.code)
            return Action(Role.WORK, call, helper=helper)
        role = self._role(callee)
        if role in (Role.WRAP, Role.SPAWN):
            return self._passed_on(call, role)
        if role is Role.SLEEP and arguments and self._is_infinite(arguments[0]):
            role = Role.FOREVER
        is_method = callee.kind == "attr" and not is_a(self.value(callee.parts[0]), ModuleType)
        owner = callee.parts[0] if is_method else next(iter(arguments), NOTHING)
        if not is_method and _is_bound(self.value(callee)):  # as after `add = rows.append`
            owner = Expr("attr", "__self__", (callee,))
        return Action(role, call, owner)

    def _spread(self, starred: Expr) -> list[Expr]:
        count = len(known) if type(known := self.value(starred)) is tuple else 0
        return [Expr("item", None, (starred, Expr("const", each))) for each in range(count)]

    def _passed_on(self, call: Expr, role: Role) -> Action:
        """`wait_for(queue.get(), 5)` and `to_thread(queue.get)` both come down to `queue.get()`."""
        for index, given in enumerate(call.parts[1:], 2):
            is_callable = self.source(given)[1].kind == "function" or callable(self.value(given))
            if given.kind == "call" and self.action(given).role not in (Role.PURE, Role.CLOCK):
                inner = self.action(given)
            elif is_callable or (given.kind == "attr" and self._role(given) in WAITS):
                inner = self._action(Expr("call", None, (given, *call.parts[index:])))
            else:
                continue
            return inner._replace(role=role, inner=inner.role) if role is Role.SPAWN else inner
        return Action(Role.WORK, call)

    def _is_infinite(self, expr: Expr) -> bool:
        value = self.value(expr.parts[-1] if expr.kind == "call" else expr)
        return type(value) in (float, str) and str(value).lower() in ("inf", "infinity")

    def _role(self, callee: Expr) -> Role:
        value = self.value(callee)
        if callee.kind == "attr":
            scope, made = self.source(callee.parts[0])
            owner = scope.value(made)
            if made.kind == "text":
                return Role.PURE
            if owner is sys.stdout or owner is sys.stderr:
                return Role.PRINT
            if owner is UNKNOWN and made.kind == "call":  # as `Event().wait` or `getLogger().info`
                module, name = places_of(scope.value(made.parts[0]))[0]
                is_builtin = module == "builtins" and name not in ("list", "dict", "set", "str")
                return Role.WORK if is_builtin else look_up((module, f"{name}.{callee.value}"))
            kind = owner if is_a(owner, type) else type(owner)
            name = "__getattr__" if value is UNKNOWN else callee.value  # as a lazy logger has
            is_its_own = any(defined(kind, each) is not UNKNOWN for each in (callee.value, name))
            if is_its_own and not is_a(owner, ModuleType):
                return look_up(*_methods(kind, callee.value))
        return role_of(value)

    def _open(self, callee: Expr, given: list[Expr], keywords: tuple[str, ...]) -> "Scope | None":
        if self.depth >= _DEEPEST or len(self._opened) >= _MOST_HELPERS:
            return None
        home, made = self.source(callee)
        if made.kind == "function" and home is self:  # a nested one, a lambda or a comprehension
            code = next(each.value for each in made.walk() if type(each.value) is CodeType)
            shared = {name: Expr("name", name) for name in code.co_freevars}
            arguments = dict(zip(code.co_varnames, given, strict=False))
            return Scope(code, self.module, {}, self, arguments | shared)
        value = self.value(callee)
        is_a_method = callee.kind == "attr" and type(value) is MethodType
        if is_a_method and value.__self__ is self.value(callee.parts[0]):
            value, given = value.__func__, [callee.parts[0], *given]
        function, known = unbound(value)
        if type(function) is not FunctionType:
            return None
        code, package = function.__code__, function.__globals__.get("__name__", "")
        is_own = package.partition(".")[0] == self.package
        if not (is_app_file(code.co_filename) or (is_own and self._role(callee) is Role.WORK)):
            return None
        names = [name for name in code.co_varnames[: code.co_argcount] if name not in known]
        count = len(given) - len(keywords)
        arguments = dict(zip(names, given[:count], strict=False))
        arguments |= zip(keywords, given[count:], strict=True)
        if code.co_flags & CO_VARARGS:
            arguments[_starred(code)] = Expr("tuple", None, tuple(given[len(names) : count]))
        return Scope(code, function.__globals__, known, self, arguments)

    def is_only_made(self, step: Step) -> bool:
        """Whether the step makes a coroutine or a future, and leaves it to a later one to wait."""
        function = unbound(self.value(step.expr.parts[0]))[0]
        is_async = type(function) is FunctionType and function.__code__.co_flags & CO_COROUTINE
        is_future = self.code.co_flags & CO_COROUTINE and self.action(step.expr).role is Role.EVENT
        return bool((is_async or is_future) and not step.awaited)

    def walk(self, steps: Iterable[Step]) -> Iterator[tuple["Scope", Step]]:
        """The steps, and those of the helpers that they call."""
        pending, seen = [(self, steps)], {id(self.code)}
        for scope, own in pending:
            for step in own:
                yield scope, step
                if step.kind == "call":
                    helper = scope.action(step.expr).helper
                    if helper and id(helper.code) not in seen:
                        seen.add(id(helper.code))
                        pending.append((helper, helper.flow.steps))


_COPIES = (list, tuple, set, sorted, reversed)
_PATHS = ("attr", "item")


def _attribute(owner: Any, name: str) -> Any:
    """A property that only returns an attribute is read, and not run."""
    found = owner.__self__ if name == "__self__" and _is_bound(owner) else attribute(owner, name)
    if found is UNKNOWN and type(getter := defined(type(owner), name)) is property:
        code = getter.fget.__code__ if type(getter.fget) is FunctionType else None
        if code and len(code.co_names) == 1 and len(steps := flow_of(code).steps) == 2:
            return attribute(owner, steps[1].expr.value) if steps[1].expr.kind == "attr" else found
    return found


def unbound(value: Any) -> tuple[Any, dict[str, Any]]:
    """The function inside a partial or a method, and the variables that it already has."""
    given: list[Any] = []
    while type(value) in (partial, MethodType):
        is_partial = type(value) is partial
        given[:0] = value.args if is_partial else [value.__self__]
        value = value.func if is_partial else value.__func__
    if type(value) is not FunctionType:
        return value, {}
    code = value.__code__
    known = dict(zip(code.co_varnames[: code.co_argcount], given, strict=False))
    if code.co_flags & CO_VARARGS and (rest := tuple(given[code.co_argcount :])):
        known[_starred(code)] = rest
    for name, cell in zip(code.co_freevars, value.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is not assigned yet
            known[name] = cell.cell_contents
    return value, known


def _is_bound(value: Any) -> bool:
    return type(value) in (MethodType, BuiltinFunctionType) and not is_a(value.__self__, ModuleType)


def _starred(code: CodeType) -> str:
    """The name of its `*args`."""
    return code.co_varnames[code.co_argcount + code.co_kwonlyargcount]


def _methods(kind: type, name: str) -> list[tuple[str, str]]:
    """Only the classes that define it: to be `Generic` or a `Mapping` says nothing of a method."""
    is_python = type(found := defined(kind, name)) is FunctionType
    if is_python and is_app_file(found.__code__.co_filename):
        return []
    return [
        (module, f"{own}.{name}")
        for module, own in lineage(kind, "__getattr__" if found is UNKNOWN else name)
        # A compiled library's class may claim to be a builtin.
        if module != "builtins" or (own in vars(builtins) and not is_python)
    ]


def places_of(value: Any) -> list[tuple[str, str]]:
    """The modules and qualified names by which the table may know a callable."""
    if type(value) is BuiltinFunctionType and _is_bound(value):
        owner = value.__self__
        return _methods(owner if is_a(owner, type) else type(owner), value.__name__) or [("", "")]
    value = unbound(value)[0]
    if type(value) in (FunctionType, BuiltinFunctionType):
        return [(str(value.__module__), value.__qualname__)]
    return lineage(value)[:1] if is_a(value, type) else [("", "")]


def role_of(value: Any) -> Role:
    is_error = is_a(value, type) and type.__subclasscheck__(BaseException, value)
    return Role.PURE if is_error else look_up(*places_of(value))

"""What a piece of code would do if it ran, from its steps and the types of what it names."""

import os
from collections.abc import Iterable
from functools import partial
from inspect import CO_COROUTINE
from typing import Any

from lastcall.census.apis import WAITS, Role
from lastcall.census.bytecode import Expr, Step
from lastcall.census.objects import UNKNOWN
from lastcall.census.scope import Action, Scope

_QUIET = (Role.PURE, Role.CLOCK, Role.STOPPED, Role.TIMEOUT, Role.ENDLESS)
_IN_MEMORY = (*_QUIET, Role.DROP, Role.CLEAR, Role.POP)


def does_work(scope: Scope, steps: Iterable[Step] | None = None) -> bool:
    """Whether they, or else all of its steps, do more than wait, log, assign and forget."""
    for inner, step in scope.walk(scope.flow.steps if steps is None else steps):
        if step.kind == "yield":
            return True
        if step.kind == "call" and not (action := inner.action(step.expr)).helper:
            role = action.inner or action.role
            # A line that is printed in passing is a log. A function that prints is there for that.
            if role not in (*_IN_MEMORY, *WAITS) and (role is not Role.PRINT or inner is not scope):
                return True
    return False


def calling(function: Any, *args: object) -> tuple[Scope, Action]:
    """What a call of `function` comes down to."""
    while type(function) is partial:
        function, args = function.func, (*function.args, *args)
    known = {str(index): each for index, each in enumerate((function, *args))}
    scope = Scope((lambda: None).__code__, {}, known)
    return scope, scope.action(Expr("call", None, tuple(Expr("name", name) for name in known)))


def is_harmless(function: object) -> bool:
    """Whether all that a call of it does is assign, set an event, put on a queue or log.

    A helper may not switch something off, nor another object's method assign: that is how a pool
    or a client closes itself.
    """
    scope, action = calling(function)
    if not (helper := action.helper):
        return _is_harmless(scope, action)
    own = _owner(helper)
    for inner, step in helper.walk(helper.flow.steps):
        if step.kind == "raise" and step not in inner.flow.on_error:
            return False
        is_others = _owner(inner) is not UNKNOWN and _owner(inner) is not own
        switches_off = inner is not helper and step.expr.kind == "const" and not step.expr.value
        if step.target.kind in ("attr", "item", "global") and (is_others or switches_off):
            return False
        if step.kind == "call" and not _is_harmless(inner, inner.action(step.expr)):
            return False
    return all(cycle.head.kind == "next" for cycle in helper.flow.cycles)  # or it may spin


def _owner(scope: Scope) -> object:
    """The object whose method it is."""
    first = scope.code.co_varnames[: scope.code.co_argcount][:1]
    return scope.value(Expr("name", first[0])) if first else UNKNOWN


def _is_harmless(scope: Scope, action: Action) -> bool:
    if action.helper:
        return not action.helper.code.co_flags & CO_COROUTINE
    callee, *given = map(scope.value, action.call.parts)
    if callee is os.write:
        return type(given[0]) is int and given[0] in (1, 2)
    return (action.inner or action.role) in (*_QUIET, Role.PRINT, Role.SET, Role.ADD, Role.CLEAR)

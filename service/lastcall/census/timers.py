"""Whether a timer's callback is work that is still to be done."""

import asyncio
from functools import partial
from types import BuiltinFunctionType, CodeType, CoroutineType, FunctionType, MethodType
from typing import Any

from lastcall.census.apis import Role
from lastcall.census.backlog import Backlog, with_backlog
from lastcall.census.effects import calling, does_work
from lastcall.census.exits import Exits, starts_again
from lastcall.census.objects import is_a
from lastcall.census.ownership import is_app_file
from lastcall.census.schedulers import is_a_scheduler, with_jobs
from lastcall.census.scope import places_of, unbound
from lastcall.census.verdicts import IDLE, OWED, UNSURE, Ending, Verdict


def judge_callback(callback: Any, args: tuple[object, ...]) -> Verdict:
    """The app's code is work, unless it sets its own timer again. A library's is housekeeping."""
    while type(callback) is partial:
        callback, args = callback.func, (*callback.args, *args)
    if type(callback) is MethodType and is_a_scheduler(callback.__self__):
        return with_jobs(IDLE._replace(resting=True), callback.__self__)
    for index, part in enumerate((callback, *args)):
        if (code := _code_of(part)) and is_app_file(code.co_filename):
            return OWED if type(part) is CoroutineType else _judge_own(part, args[index:])
    role = calling(callback)[1].role
    if role in (Role.ADD, Role.SPAWN) or CoroutineType in map(type, args):
        return OWED
    if type(callback) is not BuiltinFunctionType or is_a(callback.__self__, asyncio.Future):
        return IDLE  # tasks and futures are judged for themselves
    is_pythons = places_of(callback)[0][0] in ("builtins", "posix", "_io")
    return OWED if is_pythons and role not in (Role.DROP, Role.CLEAR, Role.POP) else IDLE


def _code_of(part: object) -> CodeType | None:
    if type(part) is CoroutineType:
        return part.cr_code
    function = unbound(part)[0]
    return function.__code__ if type(function) is FunctionType else None


def _judge_own(function: object, args: tuple[object, ...]) -> Verdict:
    scope = calling(function, *args)[1].helper
    assert scope
    if not does_work(scope):
        return IDLE
    if not (again := starts_again(scope, scope.code)):
        return OWED
    ending = Exits(scope, scope.flow.whole, again=again).ending()
    if ending > Ending.FLAG:
        return OWED if ending is Ending.SELF else UNSURE
    stores = Backlog(scope, scope.flow.steps, scope.flow.entry).stores()
    calls = ((inner, step.expr) for inner, step in scope.walk(again))
    delays = (own.value(e.parts[1]) for own, e in calls if own.action(e).role is Role.SPAWN)
    period = next((each for each in delays if type(each) in (int, float)), None)
    at_rest = IDLE._replace(resting=bool(stores), has_app_code=True, periodic=True, period=period)
    return with_backlog(at_rest, stores)

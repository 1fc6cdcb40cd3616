"""sse-starlette cuts all of its streams when it hears of a stop, a model's half-given answer too.

So it is kept from hearing, and is told only for a stream that is to be closed. This module alone
knows its private names, and a contract test fails when they change.
"""

import asyncio
import sys
from collections.abc import Sequence
from typing import Any

from lastcall.census.stacks import variable_in

_WAITS = ("_Watcher.wait", "EventSourceResponse._listen_for_exit_signal")  # from 5.0, and before
_TELLS = ("EventSourceResponse._listen_for_exit_signal_with_grace",)


def keep_streams_open() -> bool:
    """Returns False if the release is too old for that, so that it must not hear of the stop."""
    status = getattr(sys.modules.get("sse_starlette.sse"), "AppStatus", None)
    if hasattr(status, "disable_automatic_graceful_drain") and status:
        status.disable_automatic_graceful_drain()
        return True
    return status is None


def has_shutdown_event(tasks: Sequence[asyncio.Task[Any]]) -> bool:
    """Whether the app gave the response an event, by which its producer hears of `end`."""
    return getattr(variable_in(tasks, _TELLS, "self"), "_shutdown_event", None) is not None


def end(tasks: Sequence[asyncio.Task[Any]]) -> bool:
    """Tell the one response among these tasks of the stop. Returns whether there was one."""
    if "sse_starlette" not in sys.modules:
        return False
    event = variable_in(tasks, _WAITS, "event")
    if event:
        event.set()
    return bool(event)

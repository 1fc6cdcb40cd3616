"""Work that raised before any look had found it. Its traceback shows what it was doing."""

import threading
from types import FrameType, SimpleNamespace
from typing import cast

from lastcall.census.family import Member
from lastcall.census.found import Found, found_task, found_thread
from lastcall.census.rule import read
from lastcall.census.stack import stack_of
from lastcall.core.events import logger


def found_at_work(member: Member, error: BaseException, call: str | None = None) -> Found | None:
    """None if it raised at its rest, as a consumer does whose connection has been closed."""
    if not _was_busy(error):
        return None
    if not isinstance(member, threading.Thread):
        return found_task(member, _frames_of(error))
    found = found_thread(member)
    found.call_it(member.name, _frames_of(error))
    if call:  # the thread has moved on, so its name and its stack say nothing
        found.thread, found.name, found.names = None, call, (*found.names, call)
    return found


def _was_busy(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return any(map(_was_busy, error.exceptions))
    try:
        return read(stack_of(_frames_of(error))).busy
    except Exception:
        logger.debug("A traceback could not be read, and counts as busy", exc_info=True)
        return True


def _frames_of(error: BaseException) -> list[FrameType]:
    """As they were when it was raised: the real ones have moved on through their `finally`."""
    frames, link = [], error.__traceback__
    while link:
        code, names = link.tb_frame.f_code, link.tb_frame.f_globals
        frames.append(SimpleNamespace(f_code=code, f_globals=names, f_lasti=link.tb_lasti))
        link = link.tb_next
    return cast(list[FrameType], frames)

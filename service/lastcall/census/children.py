"""The child processes, and what the kernel says that each waits for. It needs Linux's /proc."""

import asyncio.subprocess
import gc
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from lastcall.census.objects import attribute, is_a
from lastcall.census.verdicts import Answer
from lastcall.core.own_threads import OwnThread

_BOOTTIME = 7  # Linux's clock, for which some builds of Python have no name
# These end with their parent.
_HELPERS = ("multiprocessing.resource_tracker",)


def _read(path: str) -> str:
    """Empty if the process has just gone."""
    with suppress(OSError), open(f"/proc/{path}", "rb", buffering=0) as file:
        return file.read().decode(errors="replace")
    return ""


def _threads_of(pid: int) -> list[str]:
    with suppress(OSError):
        return [f"{pid}/task/{each}" for each in os.listdir(f"/proc/{pid}/task")]
    return []


def _stat(path: object) -> list[str]:
    return _read(f"{path}/stat").rpartition(")")[2].split() or ["X"]


def age_of(thread: threading.Thread) -> float | None:
    """In seconds. Python keeps no record of it."""
    stat = _stat(f"self/task/{thread.native_id}")
    if len(stat) < 20:
        return None
    return time.clock_gettime(_BOOTTIME) - int(stat[19]) / os.sysconf("SC_CLK_TCK")


def children_of(pid: int) -> list[int]:
    """But for those that lastcall's own threads have started."""
    own = {str(each.native_id) for each in threading.enumerate() if isinstance(each, OwnThread)}
    threads = (each for each in _threads_of(pid) if each.rpartition("/")[2] not in own)
    found = (int(child) for each in threads for child in _read(f"{each}/children").split())
    return [child for child in found if _stat(child)[0] not in "ZX"]


def live_children() -> dict[int, str]:
    """Each one's program, by its process id. Arguments are left out, as they may hold secrets."""
    return {pid: _read(f"{pid}/comm").strip() for pid in _own(os.getpid())}


def _own(parent: int) -> Iterator[int]:
    for pid in children_of(parent):
        command = _read(f"{pid}/cmdline")
        if "multiprocessing.forkserver" in command and parent == os.getpid():
            yield from _own(pid)  # a fork server's children are ours in all but name
        elif not any(each in command for each in _HELPERS):
            yield pid


def state_of(pid: int) -> Answer:
    """Idle if it waits to read a pipe, owed if it runs or sleeps, and else unsure."""
    state = _state_now(pid)  # it may move on between the files that are read
    return _state_now(pid) if state is Answer.UNSURE else state


def _state_now(pid: int) -> Answer:
    threads = _threads_of(pid)
    waits = [_read(f"{each}/wchan") for each in threads]
    below = max(map(_state_now, children_of(pid)), default=None)
    if not waits or "nanosleep" in waits[0] or any(_stat(each)[0] in "RD" for each in threads):
        return Answer.OWED
    if below or waits[0] == "do_wait":
        return Answer.OWED if below is None else below  # its child has just ended
    reads = any(part in each for each in waits for part in ("pipe_read", "unix_stream"))
    return Answer.IDLE if reads else Answer.UNSURE


def is_a_worker(pid: int) -> bool:
    """Whether `multiprocessing` started it, so that it runs the app's own code."""
    children = attribute(sys.modules.get("multiprocessing.process"), "_children")
    return type(children) is set and any(
        attribute(each, "_popen.pid") == pid for each in [*children]
    )


def handle_of(pid: int) -> Any:
    """The object by which the app holds a child. Once that has reaped it, only it knows the end."""
    kinds = [subprocess.Popen, asyncio.subprocess.Process]
    modules = (sys.modules.get(f"multiprocessing.popen_{each}") for each in _START_METHODS)
    kinds += [module.Popen for module in modules if module]
    held = (each for each in gc.get_referrers(*kinds) if any(is_a(each, kind) for kind in kinds))
    return next((each for each in held if attribute(each, "pid") == pid), None)


def was_signalled(pid: int, handle: Any) -> bool | None:
    """Of a child that has ended. None if nothing tells."""
    if (stat := _stat(pid))[0] == "Z":
        return os.WIFSIGNALED(int(stat[-1]))
    code = handle and handle.returncode
    return None if code is None else code < 0


_START_METHODS = ("fork", "spawn_posix", "forkserver")

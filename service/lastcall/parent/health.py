"""Finds the workers that are blocked, old or large, so that their group replaces them."""

import socket
import time
from contextlib import suppress

from lastcall.core.durations import format_duration
from lastcall.core.events import logger
from lastcall.parent import processes
from lastcall.parent.child import Child
from lastcall.parent.guests import Guests
from lastcall.parent.signals import STACK_SIGNAL

_LOOK = 0.25
_OVERSIZED_LIFE = 60.0  # for a worker that is above the limit from its start
_MIB = 1 << 20


class Health:
    def __init__(self, group: Guests, timeout: float | None) -> None:
        """`timeout` is how long a worker's event loop may be blocked."""
        self._group = group
        self._timeout = timeout
        self._oversized: set[Child] = set()
        if group.settings.has_worker_limits:
            group.run(self._watch_limits)

    def on_change(self, child: Child, topic: str) -> None:
        largest = self._group.settings.limit_max_memory
        if topic == "ended":
            self._oversized.discard(child)
        elif topic == "stack pipe" and self._timeout:
            pipe = socket.socket(fileno=child.link.descriptors.pop())
            self._group.run(self._watch_loop, child, pipe, self._timeout)
        elif topic == "started" and largest and (size := _resident(child.pid)) > largest:
            self._oversized.add(child)
            logger.warning(
                "Worker %d starts with %d MiB, which is above --limit-max-memory already. "
                "It will be replaced after %s; raise the limit",
                *(child.pid, size // _MIB, format_duration(_OVERSIZED_LIFE)),
            )

    def _watch_loop(self, child: Child, pipe: socket.socket, timeout: float) -> None:
        group = self._group
        with pipe:
            group.until(lambda: child.joined or child.leaving)
            while child.serving and group.until(child.ask("ping"), timeout):
                group.until(lambda: child.leaving, _LOOK)
            if not child.serving:
                return
            processes.send(child.pid, STACK_SIGNAL)
            with group.unlocked():
                stack = _read_stack(pipe)
        logger.error(
            "Worker %d has been blocked for %s (--timeout-worker-healthcheck)\n%s",
            *(child.pid, format_duration(timeout), stack or "It gave no stack."),
            extra={"worker": child.pid},
        )
        child.said.setdefault("replace", "its event loop was blocked")

    def _watch_limits(self) -> None:
        """One at a time, or workers that began together would all be doubled together."""
        group = self._group
        while not group.until_or_stop(lambda: False, _LOOK):
            for child in group.serving:
                if not child.leaving and (reason := self._limit_reached(child)):
                    child.said.setdefault("replace", reason)
                    group.lock.notify_all()
                    group.until_or_stop(lambda: child.ended)  # noqa: B023

    def _limit_reached(self, child: Child) -> str | None:
        oldest, largest = self._group.settings.limit_max_age, self._group.settings.limit_max_memory
        age = time.monotonic() - (child.joined or 0)
        if oldest and age >= oldest:
            return "--limit-max-age was reached"
        if not largest or (child in self._oversized and age < _OVERSIZED_LIFE):
            return None
        size = _resident(child.pid)
        return f"--limit-max-memory was reached, at {size // _MIB} MiB" if size > largest else None


def _read_stack(pipe: socket.socket) -> str:
    """It comes in many small writes with no mark at the end, and not at all if it is suspended."""
    text = b""
    pipe.settimeout(1)
    with suppress(OSError):
        while more := pipe.recv(65536):
            text += more
            pipe.settimeout(0.1)
    return text.decode(errors="replace").strip()


def _resident(pid: int) -> int:
    return int(processes.status_of(pid).get("VmRSS", "0").split()[0]) * 1024

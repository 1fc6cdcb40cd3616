"""The machine's processes, from Linux's /proc. Elsewhere the list is empty."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Entry(NamedTuple):
    pid: int
    parent: int
    group: int
    program: str
    ended: bool  # and not yet reaped


def processes() -> Iterator[Entry]:
    names = os.listdir("/proc") if os.path.isdir("/proc") else []
    for pid in filter(str.isdigit, names):
        # An error means that it has just gone.
        with suppress(OSError, ValueError), open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            head, _, rest = file.read(4096).decode(errors="replace").rpartition(")")
            (state, parent, group, _), program = rest.split(None, 3), head.partition("(")[2]
            yield Entry(int(pid), int(parent), int(group), program, state == "Z")


def has_children() -> bool:
    """Far quicker than the list, and it reaps nothing."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except (ChildProcessError, AttributeError):  # macOS has no `waitid`, and no /proc either
        return False
    return True


def command_of(pid: int) -> str:
    try:
        return Path(f"/proc/{pid}/cmdline").read_text(errors="replace")
    except OSError:
        return ""

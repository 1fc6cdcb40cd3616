"""A status as text for a terminal."""

import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click

from lastcall.core.redaction import as_one_record

Status = Mapping[str, Any]

_COLOURS = {"passing": "green", "failing": "red"} | dict.fromkeys(
    ("busy", "unsure", "pending"), "yellow"
)
_NOT_THE_APPS = (str(Path(__file__).parents[2]), "/site-packages/", sysconfig.get_path("stdlib"))
_FRAMES = 6


def render(status: Status, *, stacks: bool) -> str:
    """Without `stacks`, each piece of work has one line, with the place that matters most."""
    lines = [_headline(status), click.style(_safe(status["budget"]), dim=True)]
    if why := status.get("outdated"):
        lines.append(click.style(f"This is out of date: {_safe(why)}", fg="red"))
    for worker in status.get("workers", ()):
        silence = "" if worker["answered"] else click.style(", not answering", fg="red")
        lines.append(f"worker {worker['pid']}: {worker['state']}, {worker['phase']}{silence}")
        if blocked := worker.get("blocked"):
            lines += _blocked(blocked, stacks)
    for name, check in status["checks"].items():
        notes = [_safe(check["error"])] if check["error"] else []
        notes += [] if check["required"] else ["not required"]
        note = f" ({'; '.join(notes)})" if notes else ""
        lines.append(f"check {_safe(name)}: {_coloured(check['state'])}{note}")
    lines += ["", _summary(status), *_table([*status["work"], *status["idle"]], stacks)]
    if hooks := dict.fromkeys(status["hooks"]):
        lines += ["", f"Hooks to run: {', '.join(map(_safe, hooks))}"]
    return "\n".join(lines)


def _headline(status: Status) -> str:
    parts = [f"pid {status['pid']}", click.style(status["phase"], bold=True)]
    if status["reason"]:
        parts.append(f"stopping ({_safe(status['reason'])}), {status['time_left']:.1f}s left")
    if status["cordoned"]:
        parts.append(click.style("CORDONED", fg="red", bold=True))
    return "  ".join(parts)


def _blocked(blocked: Status, stacks: bool) -> list[str]:
    line = click.style(
        f"  Its event loop has been blocked for {_age(blocked['seconds'])}", fg="red"
    )
    if stacks:
        return [line, *_stack(blocked["stack"])]
    return [f"{line}, at {_place(blocked['stack'])}"]


def _summary(status: Status) -> str:
    counts = [
        f"{count:,} {kind if count > 1 else kind[:-1]}"
        for kind, count in status["in_flight"].items()
        if count
    ]
    start = "The stop is waiting for" if status["reason"] else "A stop would wait for"
    return f"{start} {', '.join(counts) or 'nothing'}."


def _table(work: list[Status], stacks: bool) -> Iterator[str]:
    """Work of one name in one place is one row, with the age of the oldest."""
    groups: dict[object, list[Status]] = {}
    for each in sorted(work, key=lambda each: (each["state"], -each["seconds"])):
        key = each["state"], each["kind"], each["name"], each.get("worker"), *each["stack"]
        groups.setdefault(key, []).append(each)
    rows = [(group[0], _name(group)) for group in groups.values()]
    if not rows:
        return
    width = min(40, max(4, *(len(name) for _, name in rows)))
    yield click.style(f"STATE KIND         AGE  {'NAME':<{width}}  AT", bold=True)
    for first, name in rows:
        start = f"{_coloured(first['state'])}  {first['kind']:<8} {_age(first['seconds']):>7}"
        yield f"{start}  {name:<{width}}  {_place(first['stack'])}".rstrip()
        if stacks and first["state"] != "idle":
            yield from _stack(first["stack"])


def _name(group: list[Status]) -> str:
    first, count = group[0], sum(each.get("count", 1) for each in group)
    worker = f" [{first['worker']}]" if "worker" in first else ""
    return _safe(first["name"]) + f" x{count:,}" * (count > 1) + worker


def _stack(stack: list[str]) -> list[str]:
    return [click.style(f"      {_safe(frame)}", dim=True) for frame in stack[-_FRAMES:]]


def _place(stack: list[str]) -> str:
    """The innermost frame of the app's, or else the innermost."""
    own = [frame for frame in stack if not any(part in frame for part in _NOT_THE_APPS)]
    return _safe((own or stack)[-1].rpartition("/")[2]) if stack else ""


def _age(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, hours = int(seconds // 60), int(seconds // 3600)
    if hours >= 48:
        return f"{hours // 24}d{hours % 24:02}h"
    return f"{hours}h{minutes % 60:02}m" if hours else f"{minutes}m{int(seconds % 60):02}s"


def _coloured(state: str) -> str:
    return click.style(state, fg=_COLOURS.get(state))


def _safe(text: str) -> str:
    """Clients choose some names, and none of those may steer the terminal."""
    return " ".join(as_one_record(text).split()).encode(errors="backslashreplace").decode()

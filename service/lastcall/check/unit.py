"""A systemd service. A later line wins, in a drop-in or in the output of `systemctl cat`."""

import re
from collections.abc import Iterator
from itertools import chain, starmap

from lastcall.check.findings import Finding, Place, Unreadable, Value
from lastcall.check.launch import Launch
from lastcall.check.shell import split
from lastcall.core.platforms import systemd_seconds


def _assignments(file: str, text: str) -> Iterator[tuple[str, str, Place]]:
    section, whole, began = "", "", 0
    for number, line in enumerate(map(str.strip, [*text.split("\n"), ""]), 1):
        if line.startswith(("#", ";")):
            continue
        began = began if whole else number
        whole += re.sub(r"\\$", " ", line)
        if not line.endswith("\\"):
            key, equals, value = whole.partition("=")
            if whole.startswith("["):
                section = whole
            elif equals and section == "[Service]":
                yield key.strip(), value.strip(), Place(file, began)
            whole = ""


def unit_faults(texts: dict[str, str]) -> Iterator[Finding]:
    launch = Launch("the service", Place(next(iter(texts)), 1))
    last: dict[str, Value] = {}
    for key, value, place in chain(*starmap(_assignments, texts.items())):
        last["TimeoutStopSec" if key == "TimeoutSec" else key] = Value(value, place)
        if key == "ExecStart":
            launch.entrypoint, launch.place = split(value.lstrip("@-:+!")), place
        elif key == "Environment":
            parts = (pair.partition("=") for pair in split(value))
            added = {name: Value(content, place) for name, _, content in parts}
            launch.env = launch.env | added if value else {}
    launch.signals = [last[key] for key in ("KillSignal", "RestartKillSignal") if key in last]
    unset = Value("", launch.place)
    stop = last.get("ExecStop", unset)
    if sent := re.search(r"\bkill +(?:-s *|--signal[ =]|-)(\w+)", stop.text or ""):
        launch.signals.append(stop._replace(text=sent[1]))
    if not launch.entrypoint:  # a socket or a timer
        return
    if launch.verb is None or launch.process.programs[:1] in (["docker"], ["podman"]):
        yield Finding(launch.place, "this unit's own command shows no sign of lastcall")
        return
    yield from launch.signal_faults()

    mode = last.get("KillMode", unset)
    if mode.text != "mixed":
        effect = {"process": "leaves its children behind at a kill", "none": "sends it no signal"}
        yield Finding(
            mode.place,
            f"KillMode={mode.text or 'control-group, the default,'} "
            + effect.get(mode.text or "", "signals its children while the drain needs them"),
            "Set KillMode=mixed",
        )
    limit = last.get("TimeoutStopSec", unset)
    try:
        allowed = systemd_seconds(limit.text or "90")
    except ValueError as error:
        raise Unreadable(f"{limit.place}: {error}") from None
    if limit.text not in ("infinity", "0"):
        fix = "Remove the grace: lastcall reads the unit's"
        for found in launch.grace_faults(allowed, limit.place, "TimeoutStopSec=", assumed=allowed):
            yield found._replace(fix=fix) if found.fix and launch.verb != "gunicorn" else found

"""The services of a Compose file."""

import io
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from dotenv import dotenv_values

from lastcall.check.dockerfile import read_image
from lastcall.check.documents import Entry
from lastcall.check.findings import Finding, Unreadable, Value, read_text
from lastcall.check.launch import Launch
from lastcall.check.shell import split
from lastcall.core.platforms import DOCKER_GRACE, systemd_seconds

_MERGE = "`docker compose config | lastcall check -`"
_REFERENCE = re.compile(r"\$\{(\w+)(?::?-([^}]*)|:?\?[^}]*)?\}")


def _variables(path: Path) -> dict[str, str | None]:
    return dotenv_values(stream=io.StringIO(read_text(path))) if os.path.isfile(path) else {}


def _launch(name: str, service: Entry, folder: Path, filled: Callable[[str], str]) -> Launch:
    def words(entry: Entry) -> list[str]:
        return [*map(filled, entry.texts)] or split(filled(entry.text))

    entrypoint, command, env = service["entrypoint"], service["command"], service["environment"]
    launch = Launch(name, (command or entrypoint or service).place, arguments=words(command))
    launch.entrypoint = words(entrypoint) or [""] * bool(entrypoint)  # This clears the image's.
    launch.signals = [service["stop_signal"].value]
    for file in filter(None, [*service["env_file"]] or [service["env_file"]]):
        loaded = _variables(folder / filled((file["path"] or file).text))
        launch.env |= {key: Value(text, file.place) for key, text in loaded.items()}
        launch.env_is_whole &= bool(loaded)
    for key, entry in env.mapping.items():
        launch.env[key] = Value(filled(entry.text) if entry else None, entry.place)
    for entry in env:
        key, equals, value = entry.text.partition("=")
        launch.env[key] = Value(filled(value) if equals else None, entry.place)
    return launch


def compose_faults(document: Entry, declared: Callable[[str], bool]) -> Iterator[Finding]:
    services, folder = document["services"].mapping, Path(document.place.file).parent
    given, found = _variables(folder / ".env"), False

    def filled(text: str) -> str:
        """With each `${NAME}` as `.env` gives it, or else at its default."""
        return _REFERENCE.sub(lambda x: given.get(x[1]) or (x[0] if x[2] is None else x[2]), text)

    for name, service in services.items():
        launch, build = _launch(name, service, folder, filled), service["build"]
        launch.declared = declared(service["image"].text)
        context, target = folder / (build.text or build["context"].text), build["target"].text
        path = context / (build["dockerfile"].text or "Dockerfile")
        if inline := build["dockerfile_inline"]:
            text = "\n" * inline.place.line + inline.text
            launch = read_image(inline.place.file, text, target, context).under(launch)
        elif build and os.path.isfile(path):
            launch = read_image(str(path), read_text(path), target, context).under(launch)
        if launch.is_app:
            yield from launch.signal_faults()
        if launch.verb is None:
            continue
        found, (period, place) = True, service["stop_grace_period"].value
        period = filled(period or "")
        # A service with no image overrides one that is elsewhere.
        if service["extends"] or not (build or service["image"]) or "$" in period:
            yield Finding(place, f"{name} needs {_MERGE}")
            continue
        try:
            allowed = systemd_seconds(period, zero=0) if period else DOCKER_GRACE
        except ValueError as error:
            raise Unreadable(f"{place}: {error}") from None
        yield from launch.grace_faults(allowed, place, "stop_grace_period", assumed=DOCKER_GRACE)
        yield from _order_faults(launch, services)
    if not found:
        yield Finding(
            document.place, "no service shows a sign of lastcall. If one runs it, give --image"
        )


def _outlasting(name: str, services: dict[str, Entry]) -> list[str]:
    """The service, and those that Compose stops after it."""
    found = [name]
    for each in found:
        needs = services[each]["depends_on"]
        links = [link.partition(":")[0] for link in services[each]["links"].texts]
        found += {*needs.texts, *needs.mapping, *links} & services.keys() - set(found)
    return found


def _order_faults(launch: Launch, services: dict[str, Entry]) -> Iterator[Finding]:
    for key, (text, place) in launch.env.items():
        url = re.match(r"([\w+]+://(?:[^/]*@)?)?([\w.-]+)(:\d+)?", text or "")
        is_address = url and (url[1] or url[3] or key.endswith(("HOST", "SERVER")))
        host = url[2] if url and is_address and "ORIGIN" not in key else None
        if host not in services or host in _outlasting(launch.name, services):
            continue
        if launch.name not in _outlasting(host, services):
            yield Finding(
                place,
                f"{launch.name} uses {host}, which Compose stops while the drain still needs it",
                f"Add {host} to the depends_on of {launch.name}",
            )

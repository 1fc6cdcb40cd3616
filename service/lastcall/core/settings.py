"""The drain's settings, and how a table of settings is declared and read.

Flags, `LASTCALL_*` variables, `[tool.lastcall]` and keywords all come from these tables. The layers
above extend it.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

from lastcall.core.budget import Budget, plan
from lastcall.core.durations import parse_duration
from lastcall.core.errors import SettingsError
from lastcall.core.phases import Phase
from lastcall.core.platforms import Platform, detect, in_kubernetes

Exported = Mapping[str, Any]


def globs(value: str | Iterable[str]) -> tuple[str, ...]:
    values = [value] if isinstance(value, str) else value
    return tuple(glob.strip() for each in values for glob in each.split(",") if glob.strip())


def writable(value: str | os.PathLike[str]) -> str:
    """Checked at start, because at exit it would be too late to fix."""
    path = os.path.abspath(value)
    # The trailing slash makes the check fail for anything but a folder.
    target = path if os.path.exists(path) else os.path.dirname(path) + "/"
    if os.path.isdir(path) or not os.access(target, os.W_OK):
        raise ValueError(f"cannot write a file at {path}")
    return path


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(value: str) -> str:
        if value not in choices:
            raise ValueError(f"{value!r} is not one of {', '.join(choices)}")
        return value

    return parse


def notice_time(value: object) -> float | Literal["auto"]:
    try:
        return "auto" if value == "auto" else parse_duration(value)
    except ValueError as error:
        raise ValueError(f"{error}, or auto") from None


def setting(
    default: object,
    parse: Callable[[Any], object],
    metavar: str,
    help: str,
    *,
    serve_only: bool = False,
) -> Any:
    """`serve_only` marks a setting that means nothing to `lastcall run`."""
    return field(
        default=default,
        metadata={"parse": parse, "metavar": metavar, "help": help, "serve_only": serve_only},
    )


def duration_setting(help: str, default: float | None = None, *, serve_only: bool = False) -> Any:
    return setting(default, parse_duration, "DURATION", help, serve_only=serve_only)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _read_pyproject() -> tuple[str, dict[str, Any]]:
    """The nearest one at or above the working directory, and its `[tool.lastcall]`."""
    try:
        folder = os.getcwd()
        while not os.path.isfile(path := os.path.join(folder, "pyproject.toml")):
            if folder == (folder := os.path.dirname(folder)):
                return "", {}
        with open(path, "rb") as file:
            content = file.read()
    except OSError:
        return "", {}
    # Most files have no such table, and the parser is slow to import.
    if not re.search(rb"""tool['"]?\s*\.\s*['"]?lastcall|\[tool]""", content.replace(b"\0", b"")):
        return path, {}
    import tomllib

    try:
        table = tomllib.loads(content.decode("utf-8-sig")).get("tool", {}).get("lastcall", {})
        return path, {key.replace("-", "_"): value for key, value in table.items()}
    except (ValueError, AttributeError) as error:
        raise SettingsError(f"{path} cannot be read as TOML in UTF-8: {error}") from None


@dataclass(frozen=True, repr=False, eq=False)
class DrainSettings:
    grace: float | None = duration_setting(
        "The platform's time from SIGTERM to SIGKILL. Default: what it documents, or 30s."
    )
    notice: float | Literal["auto"] | None = setting(
        None,
        notice_time,
        "DURATION|auto",
        "Keep serving this long after the signal, with /readyz failing. With auto, longer than "
        "the default while requests still come. "
        "Default: 0, or 5s in Kubernetes.",
        serve_only=True,
    )
    phase_timeout: float | None = duration_setting("Sets the three timeouts below.")
    requests_timeout: float | None = duration_setting(
        "The longest wait for requests.", serve_only=True
    )
    tasks_timeout: float | None = duration_setting("The longest wait for background work.")
    hooks_timeout: float | None = duration_setting(
        "The longest wait for hooks and the lifespan exit."
    )
    unsure_wait: float = duration_setting(
        "The longest wait for work that may or may not owe anything. Default: 5s.", 5.0
    )
    ignore_tasks: tuple[str, ...] = setting(
        (), globs, "GLOB", "Tasks and threads that always count as idle."
    )
    wait_tasks: tuple[str, ...] = setting(
        (), globs, "GLOB", "Tasks and threads that always count as busy."
    )
    exit_code: str = setting(
        "zero",
        one_of("zero", "signal"),
        "[zero|signal]",
        "After a clean stop by a signal: 0, or 128 + its number. Default: zero; signal for run.",
    )
    report: str | None = setting(None, writable, "PATH", "Write the drain's report as JSON.")
    termination_log: str | None = setting(
        None, writable, "PATH", "Write a summary. Default in Kubernetes: /dev/termination-log."
    )

    is_whole: ClassVar[bool] = False  # it has every setting, so any other name is a mistake

    @classmethod
    def load(
        cls, given: Mapping[str, object], parents: Exported | None = None, /, **defaults: object
    ) -> Self:
        """The first of these wins: `given`, the parent's, the environment, pyproject.toml and
        `defaults`. None is not given."""
        parsers = {each.name: each.metadata["parse"] for each in fields(cls)}
        path, in_file = _read_pyproject()
        for name in given.keys() - parsers.keys():
            raise SettingsError(f"{name} is not a setting; these are: {', '.join(parsers)}")
        for name in in_file.keys() - parsers.keys() if cls.is_whole else ():
            raise SettingsError(f"{path}: {flag(name)[2:]} is not a setting of [tool.lastcall]")
        inherited = parents["values"] if parents else {}
        values: dict[str, Any] = {**defaults, **inherited}
        chosen: dict[str, object] = {}
        for name, parse in parsers.items():
            variable = f"LASTCALL_{name.upper()}"
            sources = {flag(name): given.get(name)}
            if name not in inherited:
                sources[variable] = os.environ.get(variable) or None
                sources[f"{path}: {flag(name)[2:]}"] = in_file.get(name)
            for source, value in sources.items():
                try:
                    if value is not None and name not in chosen:
                        values[name] = chosen[name] = parse(value)
                    elif value and value is in_file.get(name) and type(chosen[name]) is tuple:
                        values[name] += parse(value)  # a flag adds to the file's list
                except (ValueError, TypeError, AttributeError) as error:
                    raise SettingsError(f"{source}: {error}") from None
        if parents and values.get("grace"):  # the parent keeps its own deadline regardless
            values["grace"] = min(values["grace"], cls.imported(parents).budget.grace)
        return cls.imported({"values": values, "platform": parents and parents["platform"]})

    def export(self) -> Exported:
        """For another process, which may not be able to tell the platform."""
        chosen = (each.name for each in fields(self) if getattr(self, each.name) != each.default)
        return {"values": {name: getattr(self, name) for name in chosen}, "platform": self.platform}

    @classmethod
    def imported(cls, exported: Exported) -> Self:
        values: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in exported["values"].items()
        }
        settings = cls(**{name: values[name] for name in values.keys() & cls.__dataclass_fields__})
        if platform := exported["platform"]:
            vars(settings)["platform"] = Platform(*platform)
        _ = settings.budget  # settings that contradict each other are refused now
        return settings

    @cached_property
    def platform(self) -> Platform:
        return detect()

    @cached_property
    def budget(self) -> Budget:
        own = {
            Phase.REQUESTS: self.requests_timeout,
            Phase.TASKS: self.tasks_timeout,
            Phase.HOOKS: self.hooks_timeout,
        }
        timeouts = {
            phase: timeout
            for phase, given in own.items()
            if (timeout := self.phase_timeout if given is None else given) is not None
        }
        return plan(
            self.grace, self.notice, timeouts, kubernetes=in_kubernetes(), platform=self.platform
        )

"""How a platform starts a process, and the faults that are the same on every platform."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

from lastcall.check.findings import Finding, Place, Value
from lastcall.check.shell import SERVERS, Finder, Process, follow
from lastcall.core.durations import format_duration, parse_duration

_VERBS = ("serve", "run", "exec")
_SIGNALS = ("TERM", "15", "INT", "2")


@dataclass
class Launch:
    """Fill it in before you ask anything of it."""

    name: str
    place: Place  # of its command
    entrypoint: list[str] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)
    env: dict[str, Value] = field(default_factory=dict)
    env_is_whole: bool = True
    declared: bool = False  # the user says that it runs lastcall
    signals: list[Value] = field(default_factory=list)
    find: Finder = field(default=lambda word: None)

    @cached_property
    def process(self) -> Process:
        return follow([*filter(None, self.entrypoint), *self.arguments], self.place, self.find)

    @property
    def verb(self) -> str | None:
        """lastcall's subcommand, "" if that is hidden in the image, or None for another program."""
        programs = self.process.programs
        for program, following in pairwise(programs):
            if program == "lastcall" and following in _VERBS:
                return following
        if any(word.endswith("lastcall.gunicorn.Worker") for word in self.process.words):
            return "gunicorn"
        known = self.declared or any(name.startswith("LASTCALL_") for name in self.env)
        if programs and programs[0] in _VERBS:
            names_app = len(programs) > 1 and re.fullmatch(r"[a-z_][\w.]*:[a-z_]\w*", programs[1])
            return programs[0] if known or names_app else None
        # Variables are often shared with a migration or a worker of another kind.
        hosts = r"python[\d.]*" + r"|.*\.sh" * self.declared
        may_be = any(re.fullmatch(hosts, name) or name in SERVERS for name in programs)
        return "" if known and (may_be or not programs) else None

    @property
    def is_app(self) -> bool:
        return self.verb is not None or any(name in SERVERS for name in self.process.programs)

    def setting(self, flag: str) -> Value | None:
        """With each `$(NAME)`, `${NAME}` or `$NAME` filled in, if these files give its value."""

        def filled(reference: re.Match[str]) -> str:
            variable = self.env.get(reference[1])
            return (variable and variable.text) or reference[0]

        if not (found := self._written(flag)) or found.text is None:
            return found
        return found._replace(text=re.sub(r"\$+[({]?(\w+)[)}]?", filled, found.text))

    def _written(self, flag: str) -> Value | None:
        words, place, _ = self.process
        if self.verb == "exec" and "--" in words and flag != "port":  # The rest is the command's.
            words = words[: len(words) - words[::-1].index("--")]
        variable = "LASTCALL_" + flag.upper().replace("-", "_")
        for word, following in reversed([*pairwise([*words, ""])]):
            name, equals, value = word.partition("=")
            if name in (f"--{flag}", variable):
                return Value(value if equals else following, place)
        found = self.env.get(variable)
        return found if found and found.text != "" else None

    def signal_faults(self) -> Iterator[Finding]:
        """What keeps SIGTERM from it."""
        yield from self.process.findings
        for text, place in self.signals if self.is_app else ():
            if text and "$" not in text and text.upper().removeprefix("SIG") not in _SIGNALS:
                problem = f"the server is stopped by {text}, which starts no drain"
                yield Finding(place, problem, "Remove this line, so that it gets SIGTERM")

    def grace_faults(
        self, allowed: float, place: Place, setting: str, *, assumed: float, spent: float = 0
    ) -> Iterator[Finding]:
        """`assumed` is what lastcall plans for if it is not told. A hook has `spent` some first."""
        told, whole = self.setting("grace"), self.env_is_whole
        if self.verb == "gunicorn":  # which may have a configuration file
            told, whole = self.setting("graceful-timeout"), False
        if (told and (told.text is None or "$" in told.text)) or not (told or whole):
            yield Finding(place, f"the grace of {self.name} is not in these files")
            return
        try:
            planned = parse_duration(told.text) if told else assumed
        except ValueError as error:
            assert told
            yield Finding(told.place, f"{self.name} will not start: {error}", "Correct the grace")
            return
        if planned == (left := allowed - spent):
            return
        problem = f"{self.name} plans for a grace of {format_duration(planned)}, but {setting} "
        problem += f"allows {format_duration(allowed)}"
        fix = f"Set {'the grace' if told else 'LASTCALL_GRACE'} to {format_duration(left)}"
        if spent:
            problem += f" and preStop spends {format_duration(spent)} of that"
            fix += ", or replace the preStop by --notice"
        else:
            fix += f", or {setting} to {format_duration(planned)}"
        effect = "SIGKILL can come before its hooks" if planned > left else "it cuts work early"
        yield Finding(told.place if told and not spent else place, f"{problem}, so {effect}", fix)

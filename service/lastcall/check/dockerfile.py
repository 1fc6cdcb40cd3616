"""What a Dockerfile's image runs."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from lastcall.check.findings import Place, Unreadable, Value
from lastcall.check.launch import Launch
from lastcall.check.shell import split

_WITH_HEREDOCS = ("RUN", "COPY", "ADD")
_QUOTED = re.compile(r"""(?<!\S)("[^"]*"|'[^']*')""")


@dataclass
class Image:
    launch: Launch
    contexts: list[Path]  # where its build may run
    shell: list[str] = field(default_factory=lambda: ["/bin/sh", "-c"])
    copies: tuple[list[str], ...] = ()  # each with its sources, and then its destination

    def under(self, launch: Launch) -> Launch:
        """A container's settings over the image's. A new entry point drops its arguments."""
        own = self.launch
        return replace(
            launch,
            entrypoint=launch.entrypoint or own.entrypoint,
            arguments=launch.arguments or ([] if launch.entrypoint else own.arguments),
            env=own.env | launch.env,
            place=launch.place if launch.entrypoint or launch.arguments else own.place,
            signals=[each for each in launch.signals if each.text] or own.signals,
            find=self.script,
        )

    def script(self, word: str) -> Path | None:
        """The source of the shell script that `word` names inside the image."""
        parts = PurePosixPath(word.lstrip("/")).parts
        tails = [Path(*parts[at:]) for at in range(len(parts))]
        guesses = []
        for *sources, target in reversed(self.copies):
            for source in (Path(each.lstrip("/")) for each in sources):
                guesses += [source] * (Path(word).name in (source.name, Path(target).name))
                guesses += [source / tail for tail in tails]
        for path in (context / guess for guess in guesses + tails for context in self.contexts):
            if os.path.isfile(path):
                with path.open("rb") as file:
                    if path.suffix == ".sh" or re.match(rb"#!.*sh\b", file.readline(200)):
                        return path
        return None


def _instructions(file: str, text: str) -> Iterator[tuple[int, str, str]]:
    escape = "`" if re.match(r"(?i)(#.*\n)*?#\s*escape\s*=\s*`", text) else "\\"
    lines, whole, began = enumerate(text.split("\n"), 1), "", 0
    for number, line in lines:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        began = began if whole else number
        whole += line.rstrip().removesuffix(escape)
        if not line.rstrip().endswith(escape):
            name, *rest = whole.split(None, 1)
            yield began, name.upper(), "".join(rest)
            for end in re.findall(
                r"(?<!\S)\d*<<-?[\"']?([A-Za-z_][\w.-]*)", _QUOTED.sub("", whole)
            ):
                if name.upper() in _WITH_HEREDOCS and all(b.strip() != end for _, b in lines):
                    raise Unreadable(f"{file}:{began}: no line {end} ends this here-document")
            whole = ""


def _command(text: str, shell: list[str]) -> list[str]:
    with suppress(ValueError):
        if isinstance(parts := json.loads(text), list):
            return [str(part) for part in parts]
    return [*shell, text]


def read_image(file: str, text: str, target: str = "", context: Path | None = None) -> Image:
    contexts = [context] if context else [Path(file).parent, Path()]
    stages: dict[str, Image] = {}
    image, has_own_command = Image(Launch("the image", Place(file, 1)), contexts), False
    for line, name, rest in _instructions(file, text):
        place, launch = Place(file, line), image.launch
        if name == "FROM":
            names = [word for word in rest.lower().split() if not word.startswith("--")] or [""]
            base = stages.get(names[0], Image(Launch("the image", place), contexts))
            image, has_own_command = replace(base, launch=replace(base.launch)), False
            image.launch.find = image.script
            if len(names) == 3:
                stages[names[2]] = image
        elif name == "ENTRYPOINT":
            launch.entrypoint, launch.place = _command(rest, image.shell), place
            launch.arguments = launch.arguments if has_own_command else []
        elif name == "CMD":
            launch.arguments, has_own_command = _command(rest, image.shell), True
            launch.place = launch.place if "-c" in launch.entrypoint else place
        elif name == "ENV" and (pairs := split(rest)):
            if "=" not in pairs[0]:
                pairs = [f"{pairs[0]}={' '.join(pairs[1:])}"]
            parts = (pair.partition("=") for pair in pairs)
            launch.env = launch.env | {key: Value(value, place) for key, _, value in parts}
        elif name in ("COPY", "ADD") and (paths := re.findall(r"(?<![^\s\"])[\w./][\w./-]*", rest)):
            image.copies += (paths,)
        elif name == "STOPSIGNAL":
            launch.signals = [Value(rest.strip("\"'"), place)]
        elif name == "SHELL":
            image.shell = _command(rest, [])
    return stages.get(target.lower(), image)

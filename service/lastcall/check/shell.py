"""Follows a command through shells and entry scripts to the program that it starts in the end."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from itertools import dropwhile
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from lastcall.check.findings import Finding, Place, read_text

SERVERS = ("uvicorn", "gunicorn", "fastapi", "streamlit")
_SHELLS = ("sh", "bash", "dash", "ash", "zsh")
_FIX = "Put `exec` before the command that starts the server, or start it without a shell"
_TOKEN = re.compile(
    r"""\\\n | \#[^\n]*
      | <<-?[ ]*['"]?(?P<mark>[A-Za-z_]\w*) .*? \n\s*(?P=mark)$
      | (?P<redirection> (?:\d?[<>]+&? | &>>?) [ ]* [^\s;&|]* )
      | (?P<end> && | \|\| | [;&|()\n] | \Z )
      | (?P<word> (?: \$\([^)]*\) | "(?:\\.|[^"\\])*" | '[^']*' | \\[^\n] | [^\s;&|()<>\\] )++ )
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_BEFORE_A_COMMAND = re.compile(r"if|then|else|do|\{|\w+=.*", re.DOTALL).fullmatch

Finder = Callable[[str], Path | None]  # of the shell script that a word of a command names


class Process(NamedTuple):
    words: list[str]
    place: Place
    findings: list[Finding]  # about the shells on the way to it

    @property
    def programs(self) -> list[str]:
        return [PurePosixPath(word).name for word in self.words]


class _Command(NamedTuple):
    words: list[str]
    line: int  # from 0
    is_given: bool  # it runs the script's arguments
    in_place: bool  # it takes the shell's place
    is_plain: bool  # it has no pipe and no redirection, and is not sent to the background


def split(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:  # a quote that is never closed
        return command.split()


def follow(words: list[str], place: Place, find: Finder, seen: Sequence[Path] = ()) -> Process:
    unread = []
    for at, word in enumerate(words):
        name, rest = PurePosixPath(word).name, words[at + 1 :]
        if name == "lastcall" or name in SERVERS:
            break  # `lastcall exec` reaches the server through any shell
        flags = [n for n, each in enumerate(rest[:-1]) if re.fullmatch(r"-[a-z]*c[a-z]*", each)]
        if name in _SHELLS and flags:
            script, *arguments = rest[flags[0] + 1 :]
            inner = _in_script(script, arguments[1:], place, find, seen, name)
        elif (file := find(word)) and file not in seen:
            inner = _in_script(read_text(file), rest, place, find, [*seen, file], file)
        else:
            if name.endswith(".sh"):
                unread.append(Finding(place, f"{name} was not found, and must end with an `exec`"))
            continue
        return Process(words[:at] + inner.words, inner.place, unread + inner.findings)
    return Process(words, place, unread)


def _in_script(
    script: str,
    arguments: list[str],
    caller: Place,
    find: Finder,
    seen: Sequence[Path],
    source: Path | str,
) -> Process:
    """`source` is the script's file, or the shell whose -c it is given to."""

    def place_of(command: _Command) -> Place:
        return Place(str(source), command.line + 1) if isinstance(source, Path) else caller

    commands = list(_commands(script, arguments)) or [_Command([], 0, False, False, True)]
    every = [
        (each, follow(each.words, caller if each.is_given else place_of(each), find, seen))
        for each in commands
    ]
    # What comes before the last of these only prepares, or is for another role of the image.
    final = [(c, p) for c, p in every if c.in_place or {"lastcall", *SERVERS} & {*p.programs}]
    command, (words, place, findings) = (final or every)[-1]
    before = [word for each in commands if each is not command for word in each.words]
    words = [word for word in before if re.match(r"LASTCALL_\w+=", word)] + words
    traps = (word for each in commands if each.words[0:1] == ["trap"] for word in each.words)
    if command.in_place or {"TERM", "SIGTERM", "15"} & {*traps}:
        return Process(words, place, findings)
    # bash runs a lone command in its own place, and some last ones. Debian's sh never does.
    if source == "bash" and command is commands[-1] and command.is_plain:
        doubt = Finding(place, "whether bash passes SIGTERM on depends on its version. Use `exec`")
        return Process(words, place, findings + [doubt] * (len(commands) > 1))
    problem = "the server is started by a shell, which takes SIGTERM and does not pass it on"
    return Process(words, place, [*findings, Finding(place_of(command), problem, _FIX)])


def _commands(script: str, arguments: list[str]) -> Iterator[_Command]:
    words: list[str] = []
    line, counted, redirected = 0, 0, False
    for token in _TOKEN.finditer(script):
        redirected |= token.lastgroup == "redirection"
        if token.lastgroup == "word":
            if not words:
                line, counted = line + script.count("\n", counted, token.start()), token.start()
            words.append("".join(split(token[0])))
        elif token.lastgroup == "end":
            waited_for, proper = token[0] not in ("|", "&"), [*dropwhile(_BEFORE_A_COMMAND, words)]
            if words:
                in_place = waited_for and proper[:1] == ["exec"] and len(proper) > 1
                # A script such as wait-for-it.sh keeps its arguments in a variable.
                in_variable = in_place and len(proper) == 2 and proper[1].startswith("$")
                if is_given := in_variable or words[-1] in ("$@", "${@}", "$*"):
                    words[-1:] = arguments
                yield _Command(words, line, is_given, in_place, waited_for and not redirected)
            words, redirected = [], False

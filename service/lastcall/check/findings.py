"""What a check has to say, and the text of the files that it says it about."""

import json
import sys
from pathlib import Path
from typing import NamedTuple

_LARGEST = 16 * 2**20


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Finding(NamedTuple):
    place: Place
    problem: str
    fix: str | None = None  # None if it only says what could not be checked


class Value(NamedTuple):
    text: str | None  # None if it is known only at the deploy
    place: Place


class Unreadable(Exception):
    """The message names the place and the cause."""


def read_text(path: str | Path) -> str:
    with sys.stdin.buffer if path == "-" else open(path, "rb") as file:
        content = file.read(_LARGEST + 1)
    if len(content) > _LARGEST:
        raise Unreadable(f"{path}: this is larger than 16 MiB")
    # YAML tells UTF-16, which PowerShell writes, from UTF-8 as JSON does. Only ASCII decides
    # anything here, so a comment in another encoding does no harm.
    text = content.decode(json.detect_encoding(content), "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")

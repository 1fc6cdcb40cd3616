"""`--verify-path`: the path at which an acknowledged request's effect must be found."""

import json
import os
import re
from dataclasses import dataclass
from urllib.parse import quote, urljoin, urlsplit

from lastcall.core.errors import SettingsError
from lastcall.drill.clients.client import Outcome
from lastcall.drill.clients.request import UNIQUE, Request

_PLACEHOLDER = re.compile(r"\{(unique|location|json(?:\.[^\s.{}]+)+)\}")
_CHOICES = "{unique}, {json.NAME} or {location}"


class Unfilled(Exception):
    """An answer lacks what the template takes from it."""


@dataclass(frozen=True)
class Template:
    text: str

    def __post_init__(self) -> None:
        if re.search(r"\s", self.text):
            raise SettingsError("--verify-path holds a space. Give a path, or a route and a path")
        if wrong := re.search(r"\{[^{}]*\}?|\}", _PLACEHOLDER.sub("", self.text)):
            raise SettingsError(f"--verify-path holds {wrong[0][:40]!r}, which is not {_CHOICES}")
        if not _PLACEHOLDER.search(self.text):
            raise SettingsError(
                f"--verify-path must hold {_CHOICES}, or it would ask the same for every request"
            )
        if not self.text.startswith(("/", "{location}", "{json.")):
            raise SettingsError("--verify-path must start with /, {location} or {json.NAME}")

    def __str__(self) -> str:
        return str(Request(path=f"/{self.text}")).replace("GET /", "", 1)

    def with_any(self, value: str) -> str | None:
        """The path for a made-up value. There is none if the path starts with an answer's link."""
        return _PLACEHOLDER.sub(value, self.text) if self.text.startswith("/") else None

    def fill(self, request: Request, unique: str, outcome: Outcome) -> str:
        def fill_in(match: re.Match[str]) -> str:
            if match[0] == UNIQUE:
                return unique
            location = os.fsdecode(outcome.headers.get(b"location", b"")).strip()
            value = location if match[1] == "location" else _member(outcome.body, match[1])
            if not value:
                raise Unfilled(match[0])
            try:
                if match.start():
                    return quote(value, safe="", errors="surrogateescape")
                # A link. Its host is dropped: the app must not steer the drill and its keys away.
                link = urlsplit(urljoin(f"http://drill{request.target(unique)}", value))
                path = "/" + link.path.removeprefix("/") + (f"?{link.query}" if link.query else "")
                return Request(path=path).target(unique)
            except ValueError:
                raise Unfilled(match[0]) from None

        return _PLACEHOLDER.sub(fill_in, self.text)


def _member(body: bytearray, name: str) -> str | None:
    try:
        value = json.loads(body, parse_int=str, parse_float=str)
        for key in name.split(".")[1:]:
            value = value[int(key)] if isinstance(value, list) else value[key]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    return value if isinstance(value, str) else None

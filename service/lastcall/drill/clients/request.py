"""A request that a drill repeats, and the secrets that it may hold."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import quote, unquote, unquote_plus

from lastcall.core.errors import SettingsError
from lastcall.core.redaction import as_one_record, redact

UNIQUE = "{unique}"
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_OWN_HEADERS = {
    "connection": "use --keep-alive or --no-keep-alive",
    "content-length": "it is worked out from --body",
    "transfer-encoding": "the body is sent whole",
    "upgrade": "use --websocket",
}
_SHORTEST_SECRET = 4  # Hiding every "1" or "en" would leave no text to read.


@dataclass(frozen=True)
class Request:
    method: str = "GET"
    path: str = "/"
    headers: tuple[tuple[str, str], ...] = ()
    body: bytes | None = None

    def __post_init__(self) -> None:
        if not _TOKEN.fullmatch(self.method):
            raise SettingsError(f"--method {self.method!r} is not an HTTP method")
        if not self.path.startswith("/"):
            raise SettingsError("--path must start with /")
        for name, value in self.headers:
            if not _TOKEN.fullmatch(name):
                raise SettingsError("--header must read 'Name: value'")
            if re.search("[\0\r\n]", value):
                raise SettingsError(f"--header {name} must be on one line")
            if reason := _OWN_HEADERS.get(name.lower()):
                raise SettingsError(f"--header {name} cannot be set: {reason}")

    def __str__(self) -> str:
        return as_one_record(f"{self.method} {self.path.partition('?')[0]}")

    @property
    def reads(self) -> bool:
        return self.method in ("GET", "HEAD", "OPTIONS")

    @property
    def carries_unique(self) -> bool:
        texts = (self.path, *(value for _, value in self.headers))
        return any(UNIQUE in text for text in texts) or UNIQUE.encode() in (self.body or b"")

    def target(self, unique: str) -> str:
        path = self.path.replace(UNIQUE, unique)
        return quote(path, safe="/?%:@!$&'()*+,;=[]", errors="surrogateescape")

    def content(self, host: str, unique: str) -> tuple[list[tuple[bytes, bytes]], bytes]:
        """Its headers and its body."""
        defaults = {"host": host, "user-agent": "lastcall-drill"}
        body = (self.body or b"").replace(UNIQUE.encode(), unique.encode())
        if body or self.method in ("POST", "PUT", "PATCH"):
            defaults["content-length"] = str(len(body))
        if body.lstrip()[:1] in (b"{", b"["):
            defaults["content-type"] = "application/json"
        for name, _ in self.headers:
            defaults.pop(name.lower(), None)
        own = [(name, value.replace(UNIQUE, unique)) for name, value in self.headers]
        headers = [(name.encode(), os.fsencode(text)) for name, text in (*defaults.items(), *own)]
        return headers, body

    def encode(self, host: str, unique: str, keep_alive: bool) -> bytes:
        headers, body = self.content(host, unique)
        if not keep_alive:
            headers.append((b"connection", b"close"))
        start = f"{self.method} {self.target(unique)} HTTP/1.1".encode()
        return b"\r\n".join([start, *map(b": ".join, headers), b"", body])


def conceal(text: str, requests: Iterable[Request]) -> str:
    """An app's text, made safe to show: apps echo headers and queries in their errors."""
    secrets = {secret for request in requests for secret in _secrets(request)}
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return as_one_record(redact(text))


def _secrets(request: Request) -> list[str]:
    query = request.path.partition("?")[2]
    given = [pair.split("=", 1)[-1] for pair in query.split("&")]
    values = [decode(value) for value in given for decode in (str, unquote, unquote_plus)]
    values += [value for _, value in request.headers]
    parts = {part for value in values for part in re.split(r"[\s;,=]|\{unique\}", value)}
    return [each for each in {*values, *parts} if len(each) >= _SHORTEST_SECRET]

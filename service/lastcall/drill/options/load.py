"""Turns the options into a load: its routes, and the checks that go with each."""

import difflib
import os
import re
import shlex
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from lastcall.core.errors import SettingsError
from lastcall.drill.clients.request import UNIQUE, Request
from lastcall.drill.options.platform import Options, read_file
from lastcall.drill.traffic.load import Kind, Load, Route
from lastcall.drill.traffic.templates import Template

Headers = tuple[tuple[str, str], ...]
_AS_GIVEN = ("rate", "connections", "sockets", "keep_alive", "http2", "timeout", "verify_timeout")
_WITH_METHOD = re.compile(r"([A-Za-z-]+) +(/.*)", re.DOTALL)


def load_from(options: Options, default_path: str = "/") -> Load:
    headers = tuple(
        (name if colon else "", value.strip(" \t"))
        for name, colon, value in (each.partition(":") for each in options["header"])
    )
    routes = [*_http(options, headers, default_path), *_lasting(options, headers)]
    seen = Counter[str]()
    for route in routes:
        _refuse_misspelling(route.request)
        seen[route.name] += 1
        if seen[route.name] > 1:  # They differ only in a query or a body, which no result shows.
            route.name += f" ({seen[route.name]})"
    for route, text in _checks("--expect-body", options["expect_body"], routes, _readable):
        route.pattern = _pattern("--expect-body", text)
    for route, text in _checks("--verify-path", options["verify_path"], routes, _acknowledging):
        route.template = Template(text)
    for route, text in _checks("--verify-body", options["verify_body"], routes, _verified):
        route.proof = _pattern("--verify-body", text)
    command, answered = _command(options["verify"]), [each for each in routes if each.is_answered]
    for route in _acknowledging("--verify", UNIQUE, answered) if command else ():
        route.listed = True
    setup = [_parse("--setup", x, headers) or Request("GET", x, headers) for x in options["setup"]]
    return Load(
        tuple(routes),
        **{name: options[name] for name in _AS_GIVEN},
        expect=frozenset(options["expect"]),
        setup=tuple(setup),
        verify_command=command,
    )


def _body(option: str, text: str) -> bytes:
    return read_file(option, text[1:]) if text.startswith("@") else os.fsencode(text)


def _parse(option: str, text: str, headers: Headers) -> Request | None:
    """'METHOD /path BODY', or None for a path alone."""
    if text.startswith("/"):
        return None
    if not (match := _WITH_METHOD.fullmatch(text)):
        raise SettingsError(f"{option} must start with /, or read 'METHOD /path'")
    request = Request(match[1].upper(), match[2], headers)
    path, _, body = request.path.partition(" ")
    if request.reads or not body.strip():
        return replace(request, path=request.path.rstrip())
    return replace(request, path=path, body=_body(option, body.lstrip()))


def _http(options: Options, headers: Headers, default_path: str) -> list[Route]:
    body = None if options["body"] is None else _body("--body", options["body"])
    texts = list(options["path"])
    asked_for = options["method"] or body is not None or default_path != "/"
    if not texts and (asked_for or not (options["websocket"] or options["subscribe"])):
        texts = [default_path]
    parsed = [_parse("--path", text, headers) for text in texts]
    # Beside a 'POST /orders' that takes the body, a bare /products is meant to be read.
    taken = any(each and not each.reads and each.body is None for each in parsed)
    method = (options["method"] or ("GET" if body is None or taken else "POST")).upper()
    requests = []
    for text, own in zip(texts, parsed, strict=True):
        request = own or Request(method, text, headers)
        if request.body is None and not (request.reads and (own or taken)):
            request = replace(request, body=body)
        requests.append(request)
    if body is not None and not any(each.body is body for each in requests):
        raise SettingsError("--body is for no route: each --path only reads, or has its own body")
    return [Route(str(each), each, weight=count) for each, count in Counter(requests).items()]


def _lasting(options: Options, headers: Headers) -> Iterable[Route]:
    message = options["message"]
    if message is not None and not options["websocket"]:
        raise SettingsError("--message needs --websocket")
    for option in ("websocket", "subscribe"):
        if not all(path.startswith("/") for path in options[option]):
            raise SettingsError(f"--{option} takes a path, which must start with /")
    body = None if message is None else _body("--message", message)
    try:
        # An editor's byte order mark is no part of a text.
        body = body and body.decode("utf-8-sig").encode()
    except UnicodeDecodeError:
        raise SettingsError("--message must be UTF-8 text") from None
    for path in dict.fromkeys(options["websocket"]):
        request = Request("GET", path, headers, body)
        yield Route(str(request).replace("GET", "WebSocket", 1), request, Kind.WEBSOCKET)
    if not any(name.lower() == "accept" for name, _ in headers):
        headers += (("accept", "text/event-stream"),)
    for path in dict.fromkeys(options["subscribe"]):
        request = Request("GET", path, headers)
        yield Route(str(request).replace("GET", "Subscription", 1), request, Kind.SUBSCRIPTION)


def _refuse_misspelling(request: Request) -> None:
    body = (request.body or b"").decode(errors="replace")
    for text in (request.path, body, *(value for _, value in request.headers)):
        for word in set(re.findall(r"\{ ?\w{4,8} ?\}", text)) - {UNIQUE}:
            if difflib.get_close_matches(word.lower(), [UNIQUE], cutoff=0.85):
                raise SettingsError(f"{request} holds {word}: write it as {UNIQUE}")


def _scoped(value: str, routes: Sequence[Route]) -> tuple[list[Route], str]:
    """A value may start with the route that it is for. Returns those, and the rest."""
    named, rest = [], value
    for route in routes:
        path = route.request.path
        for start in {path, path.partition("?")[0]}:
            method = re.escape(route.request.method)
            if match := re.match(rf"(?:(?i:{method}) +)?{re.escape(start)} +", value):
                named.append(route)
                rest = value[match.end() :]
    return named, rest


def _checks(
    option: str,
    values: Sequence[str],
    routes: list[Route],
    pick: Callable[[str, str, list[Route]], list[Route]],
) -> Iterable[tuple[Route, str]]:
    """Each route with its check. `pick` chooses among the routes that one may be for."""
    checks: dict[Route, str] = {}
    scoped = [_scoped(value, routes) for value in values]
    rest = [each for each in routes if not any(each in named for named, _ in scoped)]
    for named, text in scoped:
        if len(routes) > 1 and not named and re.match(r"([A-Z]+ +)?/\S* ", text):
            raise SettingsError(
                f"{option} starts like a route, but like none of this drill's. "
                "In a pattern, write the / as [/]"
            )
        if not (chosen := pick(option, text, [x for x in named or rest if x.is_answered])):
            raise SettingsError(f"{option} is for no route whose answers it could check")
        if twice := next((each.name for each in chosen if each in checks), None):
            raise SettingsError(f"{option} is given twice for {twice}. Start each with its route")
        checks |= dict.fromkeys(chosen, text)
    return checks.items()


def _readable(option: str, text: str, routes: list[Route]) -> list[Route]:
    able = [each for each in routes if each.request.method != "HEAD"]
    if any(name.lower() == "accept-encoding" for each in able for name, _ in each.request.headers):
        raise SettingsError(f"{option} cannot read compressed answers: drop the header")
    return [each for each in able if each.kind is Kind.HTTP] or able


def _acknowledging(option: str, text: str, routes: list[Route]) -> list[Route]:
    """The routes whose answers promise something: the writes, or else the messages, or else all."""
    if UNIQUE in text and not (routes := [x for x in routes if x.request.carries_unique]):
        raise SettingsError(f"{option} needs {UNIQUE}, so put that in a request's path or body")
    writes = [each for each in routes if not each.request.reads]
    return writes or [each for each in routes if each.kind is Kind.WEBSOCKET] or routes


def _verified(option: str, text: str, routes: list[Route]) -> list[Route]:
    if not (verified := [each for each in routes if each.template]):
        raise SettingsError(f"{option} needs a --verify-path for the same route")
    return verified


def _pattern(option: str, text: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise SettingsError(f"{option} is no regular expression: {error}") from None
    if pattern.search("") and pattern.search("\0 any text"):
        raise SettingsError(f"{option} matches any answer, so it would check nothing")
    return pattern


def _command(text: str | None) -> tuple[str, ...]:
    if text is None:
        return ()
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise SettingsError(f"--verify: {error}") from None
    if not words or not shutil.which(words[0]):
        raise SettingsError(f"--verify: {(words or [''])[0]!r} is no program that can be run")
    if any(each in words for each in ("|", "||", "&&", ";", "<", ">")):
        raise SettingsError("--verify runs no shell: put the pipeline in a script")
    return tuple(words)

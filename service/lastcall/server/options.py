"""The flags of `lastcall serve`, `run` and `exec`: lastcall's own, and uvicorn's."""

import copy
from collections.abc import Iterable
from dataclasses import fields

import click

from lastcall.core.durations import parse_duration
from lastcall.core.settings import flag
from lastcall.http.response import encode_headers
from lastcall.logs.setup import LOG_LEVELS
from lastcall.parent.settings import Settings

ALIASES = {"timeout_graceful_shutdown": "requests_timeout", "timeout_lame_duck": "notice"}
CHOICES = {
    "http": ("auto", "h11", "httptools"),
    "ws": ("auto", "none", "websockets", "websockets-sansio", "wsproto"),
}


def _headers(
    context: click.Context, option: click.Parameter, lines: Iterable[str]
) -> list[tuple[str, str]]:
    headers = []
    for line in lines:
        name, colon, value = line.partition(":")
        try:
            encode_headers([(name.encode("latin-1"), value.encode("latin-1"))])
        except (RuntimeError, UnicodeError):
            colon = ""
        if not colon:
            raise click.BadParameter(f"{line!r} is not a header of the form Name:Value")
        headers.append((name, value))
    return headers


def _duration(value: object) -> float:
    try:
        return parse_duration(value)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


# `lastcall run` takes these too, and must not load uvicorn to describe them.
_SHARED = (
    click.Option(
        ["--loop"], metavar="[auto|asyncio|uvloop]", help="Or a module:factory. Default: uvloop."
    ),
    click.Option(
        ["--env-file"], type=click.Path(exists=True), help="Read environment variables from it."
    ),
    click.Option(
        ["--log-config"],
        type=click.Path(exists=True),
        help="Configure logging from an .ini, .json or .yaml file.",
    ),
    click.Option(
        ["--log-level"],
        type=click.Choice(list(LOG_LEVELS), case_sensitive=False),
        help="Default: info.",
    ),
    click.Option(
        ["--use-colors/--no-use-colors"], default=None, help="Default: colours on a terminal."
    ),
    click.Option(["--app-dir"], help="Import from this folder. Default: the current one."),
)

# Flags that the oldest supported uvicorn lacks, or describes otherwise.
_NEWER = (
    click.Option(
        ["--header", "headers"],
        multiple=True,
        callback=_headers,
        metavar="NAME:VALUE",
        help="Add this header to every response.",
    ),
    click.Option(
        ["--http2"], is_flag=True, help="Serve HTTP/2 too, on the same port. Needs lastcall[http2]."
    ),
    click.Option(["--timeout-lame-duck"]),
    click.Option(
        ["--timeout-worker-healthcheck"],
        type=_duration,
        metavar="DURATION",
        help="Replace a worker whose event loop is blocked for this long. Default: never.",
    ),
    click.Option(
        ["--limit-max-requests-jitter"],
        type=int,
        help="Add up to this many, at random, to --limit-max-requests.",
    ),
    click.Option(
        ["--limit-connection-max-age"],
        type=int,
        help="A connection's next response is its last once it is about this many seconds old.",
    ),
    click.Option(
        ["--reset-contextvars"],
        is_flag=True,
        help="Start each request with no context variable set, not even from the app's import.",
    ),
    click.Option(["--ssl-ciphers"], help="An OpenSSL cipher list. Default: Python's."),
)


def own_options(*, http: bool) -> dict[str, click.Option]:
    """By name. Their values stay text, which `Settings` reads."""
    return {
        each.name: click.Option(
            [flag(each.name)],
            metavar=each.metadata["metavar"],
            help=each.metadata["help"],
            multiple=each.default == (),
        )
        for each in fields(Settings)
        if http or not each.metadata["serve_only"]
    }


def uvicorn_options(*, http: bool) -> dict[str, click.Option]:
    """By name. They are uvicorn's own, so that names, types and help stay as users know them."""
    if not http:
        return {str(each.name): each for each in _SHARED}
    import uvicorn

    options = {
        str(each.name): copy.copy(each)
        for each in (*uvicorn.main.params, *_NEWER, *_SHARED)
        if isinstance(each, click.Option) and each.expose_value
    }
    for alias, name in ALIASES.items():
        option = options[alias]
        option.type = click.types.FuncParamType(_duration)
        option.metavar, option.show_default = "DURATION", False
        option.help = f"The same as {flag(name)}."
    for name, choices in CHOICES.items():  # checked later, since older versions would refuse some
        options[name].type, options[name].metavar = click.STRING, f"[{'|'.join(choices)}]"
    return options

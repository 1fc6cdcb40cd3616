"""`lastcall ctl`."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import click

from lastcall.cli.ctl.client import Failed, Unreachable, plain, request
from lastcall.cli.ctl.view import render
from lastcall.parent.settings import positive_duration

_QUICK = 10.0
_REFRESH = 0.5


def _remember(context: click.Context, option: click.Parameter, value: str | None) -> None:
    """The options may stand before the command or after it."""
    if value is None:
        return
    try:
        parse = str if option.name == "control" else positive_duration
        context.meta[str(option.name)] = parse(value)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _options(command: Callable[..., Any]) -> Callable[..., Any]:
    for name, metavar, help in (
        ("--timeout", "DURATION", "The longest wait. Default: 10s for status, or else none."),
        ("--control", "PATH", "The process's control socket. Default: LASTCALL_CONTROL."),
    ):
        option = click.option(
            name, metavar=metavar, help=help, callback=_remember, expose_value=False
        )
        command = option(command)
    return command


def _send(command: str, **arguments: object) -> dict[str, Any]:
    given = click.get_current_context().meta
    if not (path := given.get("control") or os.environ.get("LASTCALL_CONTROL")):
        raise click.UsageError("name the control socket with --control PATH or LASTCALL_CONTROL")
    timeout = given.get("timeout", _QUICK if command == "status" else None)
    return request(path, command, timeout, **arguments)


@click.group()
@_options
def ctl() -> None:
    """Look at, or steer, a process that was started with --control.

    Each command waits for its result. It exits 0 if it succeeded, 1 if it failed, and 4 if the
    process could not be reached.
    """


@ctl.command()
@_options
@click.option("--watch", is_flag=True, help="Keep it up to date, until the process is gone.")
@click.option("--json", "as_json", is_flag=True, help="As JSON; with --watch, one line each time.")
def status(watch: bool, as_json: bool) -> None:
    """What a stop would wait for, or is waiting for."""
    first = _send("status")
    if not watch:
        click.echo(json.dumps(first, indent=2) if as_json else render(first, stacks=True))
        return
    with suppress(KeyboardInterrupt):
        if as_json or not sys.stdout.isatty():
            for each in _updates(first):
                click.echo(json.dumps(each) if as_json else render(each, stacks=False) + "\n")
        else:
            _redraw(_updates(first))
        click.echo("The process has gone.", err=True)


def _updates(first: dict[str, Any]) -> Iterator[dict[str, Any]]:
    latest = first
    while True:
        yield latest
        time.sleep(_REFRESH)
        try:
            latest = _send("status")
        except Unreachable:
            return
        except Failed as error:
            latest = {**latest, "outdated": error.message}


def _redraw(updates: Iterator[dict[str, Any]]) -> None:
    """Cut to the terminal's size. The last one stays on the screen."""
    from rich.live import Live
    from rich.text import Text

    with Live(auto_refresh=False) as live:
        for each in updates:
            lines = Text.from_ansi(render(each, stacks=False), no_wrap=True, overflow="ellipsis")
            live.update(lines, refresh=True)


@ctl.command()
@_options
def cordon() -> None:
    """Leave the rotation: fail /readyz, keep no connection alive, claim no new job."""
    _send("cordon")
    click.echo("Cordoned.")


@ctl.command()
@_options
def uncordon() -> None:
    """Come back into the rotation."""
    _send("uncordon")
    click.echo("Uncordoned.")


@ctl.command()
@_options
def stop() -> None:
    """Drain as SIGTERM does, and print the report. Exits 0, or after a loss as the process did."""
    verdict = _send("stop")
    click.echo(plain(verdict["report"]))
    sys.exit(verdict["exit_code"] if verdict["verdict"] == "lost" else 0)


@ctl.command()
@_options
def reload() -> None:
    """Replace each worker with one that runs the code as it is now."""
    _send("reload")
    click.echo("Reload complete.")


@ctl.command()
@_options
@click.argument("count", type=click.IntRange(1, 1024))
def workers(count: int) -> None:
    """Change the number of workers."""
    _send("workers", count=count)
    click.echo(f"Workers: {count}.")

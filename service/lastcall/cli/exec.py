"""`lastcall exec`."""

from typing import Any

import click

from lastcall.cli.launch import Launch
from lastcall.logs.setup import LOG_LEVELS
from lastcall.parent.main import exec_command
from lastcall.parent.settings import Settings
from lastcall.server.options import own_options

# The command starts its own workers.
_OF_A_GROUP = ("worker_start_timeout", "limit_max_age", "limit_max_memory")
_OPTIONS: list[click.Parameter] = [
    *(option for name, option in own_options(http=True).items() if name not in _OF_A_GROUP),
    click.Option(
        ["--log-level"],
        type=click.Choice(list(LOG_LEVELS), case_sensitive=False),
        envvar="LASTCALL_LOG_LEVEL",
        help="Of lastcall's own lines. The command's logs stay its own. Default: info.",
    ),
]


@click.command(cls=Launch, params=_OPTIONS, context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def exec(command: tuple[str, ...], log_level: str | None = None, **given: Any) -> None:
    """Run COMMAND, and at a stop drain every uvicorn server that it has started."""
    exec_command(command, Settings.load(given), {"log_level": log_level})

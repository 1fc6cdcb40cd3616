"""`lastcall run`."""

from typing import Any

import click

from lastcall.cli.launch import Launch, options
from lastcall.server import running


@click.command(cls=Launch, params=options(http=False))
@click.argument("function")
def run(function: str, **given: Any) -> None:
    """Call FUNCTION (module:function) with the lifecycle, and drain it at a stop."""
    running.run(function, **given)

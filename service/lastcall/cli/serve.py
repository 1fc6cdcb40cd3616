"""`lastcall serve`."""

from typing import Any

import click

from lastcall.cli.launch import Launch, options
from lastcall.server import serving


@click.command(cls=Launch, params=options(http=True))
@click.argument("app", envvar=["LASTCALL_APP", "UVICORN_APP"])
def serve(app: str, **given: Any) -> None:
    """Serve the ASGI app APP (module:app), and drain it at a stop."""
    serving.serve(app, **given)

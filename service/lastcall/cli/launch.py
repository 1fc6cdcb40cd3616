"""What `lastcall serve`, `run` and `exec` share."""

from typing import Any

import click
from click.core import ParameterSource

from lastcall.core.errors import SettingsError
from lastcall.server.options import own_options, uvicorn_options

_EPILOG = (
    "Each option is also LASTCALL_<OPTION> in the environment. Durations read 30, 500ms, 30s or 1m."
)


class Launch(click.Command):
    """Its function gets only the values that were given, and may raise `SettingsError`."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.epilog = _EPILOG

    def invoke(self, ctx: click.Context) -> Any:
        for name in [*ctx.params]:
            if ctx.get_parameter_source(name) is ParameterSource.DEFAULT:
                del ctx.params[name]
        try:
            return super().invoke(ctx)
        except SettingsError as error:
            raise click.UsageError(str(error), ctx) from None


def options(*, http: bool) -> list[click.Parameter]:
    return [*own_options(http=http).values(), *uvicorn_options(http=http).values()]

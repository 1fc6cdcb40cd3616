"""Graceful shutdown for ASGI apps and batch workers."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lastcall.core.durations import parse_duration
    from lastcall.core.errors import Rejected, SettingsError
    from lastcall.core.lifecycle import Lifecycle, current
    from lastcall.core.report import Report
    from lastcall.core.sizes import parse_size
    from lastcall.core.token import StopToken
    from lastcall.server.graceful import Graceful
    from lastcall.server.running import run
    from lastcall.server.server import Server
    from lastcall.server.serving import serve

__all__ = [
    "Graceful",
    "Lifecycle",
    "Rejected",
    "Report",
    "Server",
    "SettingsError",
    "StopToken",
    "current",
    "parse_duration",
    "parse_size",
    "run",
    "serve",
]

# Names load on first use: the command takes hold of signals before it imports anything slow,
# and an app under another server never loads uvicorn.
_HOMES = {
    "Graceful": "server.graceful",
    "Lifecycle": "core.lifecycle",
    "Rejected": "core.errors",
    "Report": "core.report",
    "Server": "server.server",
    "SettingsError": "core.errors",
    "StopToken": "core.token",
    "current": "core.lifecycle",
    "parse_duration": "core.durations",
    "parse_size": "core.sizes",
    "run": "server.running",
    "serve": "server.serving",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'lastcall' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"lastcall.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

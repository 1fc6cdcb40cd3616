"""Connections that have been handed to one of uvicorn's WebSocket protocols."""

import asyncio
import copy
from collections.abc import Callable
from typing import Any

import uvicorn
from uvicorn.server import ServerState

from lastcall.asgi.types import App
from lastcall.http.head import Header

_LOOK = 0.005  # the protocols only enter and leave a set, which tells nobody


class WebSockets:
    def __init__(self, config: uvicorn.Config, app_state: dict[str, Any]) -> None:
        self._state = ServerState()
        self.open: set[Any] = self._state.connections
        self._config = config
        self._app_state = app_state
        self._close_timeout: float | None = None

    def serving(self, app: App) -> Callable[[list[Header]], asyncio.Protocol] | None:
        """What makes a protocol for `app`, unless WebSockets are off."""
        self._config = copy.copy(self._config)  # the protocols find their app there
        self._config.loaded_app = app
        return self._protocol if self._config.ws_protocol_class else None

    def _protocol(self, default_headers: list[Header]) -> asyncio.Protocol:
        self._state.default_headers = default_headers
        make: Any = self._config.ws_protocol_class
        made: asyncio.Protocol = make(
            config=self._config, server_state=self._state, app_state=self._app_state
        )
        self._set_close_timeout(made)
        return made

    def hurry_closes(self, seconds: float) -> None:
        """`--ws websockets` holds an app for 10 s if its client does not echo the close."""
        self._close_timeout = seconds
        for protocol in self.open:
            self._set_close_timeout(protocol)

    def _set_close_timeout(self, protocol: Any) -> None:
        if self._close_timeout and hasattr(protocol, "close_timeout"):
            protocol.close_timeout = self._close_timeout

    async def closed(self) -> None:
        while self.open:
            await asyncio.sleep(_LOOK)

    def abort(self) -> None:
        for protocol in list(self.open):
            protocol.transport.abort()

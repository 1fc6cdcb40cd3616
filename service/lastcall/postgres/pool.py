"""An asyncpg pool in which every wait has a limit."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import asyncpg

from lastcall.core.arguments import duration
from lastcall.postgres.connector import Connector
from lastcall.postgres.contract import require_known_asyncpg
from lastcall.postgres.driver import Connection, Pool
from lastcall.postgres.failover import PrimaryWatch
from lastcall.postgres.url import read_url

_DEFAULTS: dict[str, Any] = {
    "command_timeout": 5.0,
    "timeout": 5.0,
    # The rest are create_pool's defaults, which Pool itself does not have.
    "loop": None,
    "max_inactive_connection_lifetime": 300.0,
    "max_queries": 50_000,
    "record_class": asyncpg.Record,
}


@asynccontextmanager
async def open_pool(
    dsn: str,
    *,
    min_size: int = 1,
    max_size: int = 10,
    acquire_timeout: float = 2,
    close_timeout: float = 2,
    **asyncpg_options: Any,
) -> AsyncIterator[asyncpg.Pool[asyncpg.Record]]:
    """Open an asyncpg pool that raises one of `Unavailable` where a plain one would hang.

    `min_size` connections are opened at once, the rest when needed. On exit, borrowed connections
    have `close_timeout` seconds to come back; then every socket is aborted. Other keywords are
    those of `asyncpg.create_pool`; `command_timeout` and `timeout` default to 5 seconds. Raises
    `ValueError` for a URL that cannot be used, and `ImportError` for such a version of asyncpg.
    """
    require_known_asyncpg()
    waits = duration("acquire_timeout", acquire_timeout), duration("close_timeout", close_timeout)
    url, watch = read_url(dsn), PrimaryWatch()
    options = _DEFAULTS | url.options | asyncpg_options
    options["connect"] = Connector(options.get("connect") or asyncpg.connect, watch)
    own_class = options.get("connection_class", asyncpg.Connection)
    options["connection_class"] = type("Connection", (Connection, own_class), {"__slots__": ()})
    pool = Pool(url, watch, waits, min_size=min_size, max_size=max_size, **options)
    try:
        yield await pool
    finally:
        await pool.close()  # Before 0.32, asyncpg keeps the connections of a failed start.

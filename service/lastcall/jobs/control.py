"""A worker's own connection, outside the pool, so that its lease never waits for a batch."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from lastcall.jobs.transaction import Pool
from lastcall.postgres.connector import is_direct
from lastcall.postgres.driver import connect_beside

_SLOW = 1.0
_UPTIME = "SELECT extract(epoch FROM clock_timestamp() - pg_postmaster_start_time())::float8"


@dataclass
class ControlConnection:
    _db: Pool
    timeout: float
    _on_notify: Callable[[str], None]
    unhealthy_at: float = -1.0  # when the database last failed to answer, or was slow to
    unicode: bool = True
    _connection: Any = None
    _limit: asyncio.Timeout | None = None

    async def fetch(self, sql: str, *args: object) -> list[Any]:
        began = time.monotonic()
        try:
            async with asyncio.timeout(self.timeout) as self._limit:
                if self._connection is None:
                    await self._connect()
                rows: list[Any] = await self._connection.fetch(sql, *args)
        except Exception:
            # A cancellation keeps the connection, so that the next statement waits for this one.
            # From a new one, a worker could leave before its last claim had committed.
            self.unhealthy_at = time.monotonic()
            self.close()
            raise
        finally:
            self._limit = None
        if (now := time.monotonic()) - began > _SLOW:
            self.unhealthy_at = now
        return rows

    async def check(self, since: float) -> None:
        """Note an outage unless the database has been up `since`, and admits a new connection.

        A server that is stopping ends its sessions one by one, so this one may still be answered.
        A pooler keeps it open through a whole restart.
        """
        with suppress(Exception):
            async with asyncio.timeout(self.timeout):
                connection = await connect_beside(self._db)
                try:
                    uptime = await connection.fetchval(_UPTIME)
                finally:
                    connection.terminate()
            if uptime > time.monotonic() - since:
                return
        self.unhealthy_at = time.monotonic()

    def shorten_timeout(self, seconds: float) -> None:
        """Give the statement under way, if any, only this much longer."""
        if self._limit and not self._limit.expired():
            self._limit.reschedule(asyncio.get_running_loop().time() + seconds)

    def close(self) -> None:
        if self._connection is not None:
            self._connection.terminate()
            self._connection = None

    async def _connect(self) -> None:
        self._connection = connection = await connect_beside(self._db)
        self.unicode = getattr(connection.get_settings(), "server_encoding", "") == "UTF8"
        # Behind a pooler, LISTEN would stay on a shared backend.
        if await is_direct(connection):
            # At a stricter level, two workers that claim at once would make each other fail.
            await connection.execute("SET default_transaction_isolation = 'read committed'")
            await connection.add_listener("lastcall_jobs", lambda *said: self._on_notify(said[-1]))

"""Replicas behind a balancer, and the steps of a rollout."""

import asyncio
import math
import tempfile
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from lastcall.drill.errors import DrillError
from lastcall.drill.replicas import proxy_configs
from lastcall.drill.replicas.balancers import PROXIES, Balancer
from lastcall.drill.replicas.child import reserved_port
from lastcall.drill.replicas.replica import Replica, Server
from lastcall.drill.replicas.sighup import Reloader

_SLACK = 0.25  # A client may notice a loss this long after the step that caused it.


@dataclass(frozen=True)
class Platform:
    """What stands around the server."""

    replicas: int = 2
    restarts: int = 4
    pause: float = 1.0
    balancer: str = "kubernetes"
    balancer_config: str | None = None
    http2: bool = False  # from the balancer to the replicas
    lag: float = 1.0
    grace: float = 30.0
    notice: float = 5.0  # the longest, if it is automatic
    auto_notice: bool = False
    ready_path: str = "/readyz"
    start_timeout: float = 60.0
    postgres: bool = False
    sighup: bool = False

    @property
    def routing(self) -> str:
        name = "Kubernetes-style routing" if self.balancer == "kubernetes" else self.balancer
        if self.sighup:
            return "SIGHUP" if self.balancer == "kubernetes" else f"SIGHUP behind {name}"
        return name if name == "haproxy" else f"{name}, {self.lag:g}s lag"


class Fleet:
    """Made by `deployed`. Take one step at a time: there is one spare port."""

    def __init__(
        self, server: Server, platform: Platform, folder: Path, cleanup: AsyncExitStack
    ) -> None:
        self.serving: list[Replica] = []  # the oldest first
        self.history: list[Replica] = []
        self.balancer = Balancer(platform.lag)
        self.env = {"LASTCALL_GRACE": f"{platform.grace:f}"}
        self.env["LASTCALL_NOTICE"] = "auto" if platform.auto_notice else f"{platform.notice:f}"
        if proxy := PROXIES.get(platform.balancer):
            shipped = proxy_configs.shipped(platform.balancer, http2=platform.http2)
            self.balancer = proxy(platform.lag, platform.balancer_config or shipped, cleanup)
            if not (platform.balancer_config or server.is_lastcall):
                self.env["UVICORN_TIMEOUT_KEEP_ALIVE"] = "75"  # above the shipped configs' 60 s
        if platform.sighup:
            self._reloader = Reloader()
            cleanup.callback(self._reloader.close)
            self.env |= self._reloader.env
        self._server = server
        self._platform = platform
        self._folder = folder
        self._cleanup = cleanup
        self._last_stop: tuple[str | None, float] = (None, 0)  # whose it is, and its end
        self._vacant = deque(
            cleanup.enter_context(reserved_port()) for _ in range(platform.replicas + 1)
        )

    async def start(self) -> None:
        for _ in range(self._platform.replicas):
            await self._start_replica()
        await self.balancer.start([each.address.port for each in self.serving], self._vacant)

    async def add(self) -> Replica:
        replica = await self._start_replica()
        await self.balancer.add(replica.address.port)
        return replica

    async def retire(self, replica: Replica, *, kill: bool = False) -> None:
        """The signal and the balancer's change start together, and neither waits for the other."""

        async def unroute() -> None:
            await self.balancer.remove(replica.address.port, self._platform.grace)
            replica.unrouted = time.monotonic()

        self.serving.remove(replica)
        self._last_stop = (replica.name, math.inf)
        unrouting = asyncio.create_task(unroute())
        self._cleanup.callback(unrouting.cancel)
        if kill:
            replica.kill()
        else:
            await replica.stop(self._platform.grace)
        await unrouting
        self._last_stop = (replica.name, time.monotonic())
        self._vacant.append(replica.address.port)

    async def replace_oldest(self) -> None:
        """The new replica first, as with Kubernetes' maxSurge: 1 and maxUnavailable: 0."""
        await self.add()
        self.check()
        await self.retire(self.serving[0])

    async def reload(self, replica: Replica) -> None:
        patience = self._platform.start_timeout + self._platform.grace
        self._last_stop = (replica.name, math.inf)
        replica.enter("reloading")
        await self._reloader.reload(replica.child, replica.address.port, patience)
        replica.enter("running")
        self._last_stop = (replica.name, time.monotonic())

    def stopping(self, since: float) -> str | None:
        """The replica that has been stopping or reloading at some time between `since` and now."""
        name, ended = self._last_stop
        return name if since <= ended + _SLACK else None

    def check(self) -> None:
        for replica in self.serving:
            if (code := replica.child.exit_code) is not None:
                replica.kill()
                raise replica.child.failure(f"exited by itself, with code {code}")

    async def _start_replica(self) -> Replica:
        name = f"replica-{len(self.history) + 1}"
        replica = Replica(name, self._server, self._vacant.popleft(), self._folder, self.env)
        self._cleanup.callback(replica.child.close)
        self.history.append(replica)
        await replica.wait_until_ready(self._platform.ready_path, self._platform.start_timeout)
        self.serving.append(replica)
        return replica


@asynccontextmanager
async def deployed(server: Server, platform: Platform) -> AsyncIterator[Fleet]:
    """A fleet that is ready for traffic. No process or file of it outlasts the block."""
    cleanup = AsyncExitStack()
    try:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="lastcall-drill-")))
        fleet = Fleet(server, platform, folder, cleanup)
        if platform.postgres:
            from lastcall.postgres import EmbeddedError, embedded

            try:
                url = await cleanup.enter_async_context(embedded(folder / "postgres"))
            except EmbeddedError as error:
                raise DrillError(f"PostgreSQL did not start: {error}") from None
            fleet.env["DATABASE_URL"] = url
        await fleet.start()
        yield fleet
    finally:
        # A Ctrl-C that comes only now must not cut short the wait for PostgreSQL.
        closing = asyncio.create_task(cleanup.aclose())
        try:
            await asyncio.shield(closing)
        finally:
            await closing

"""The ways that requests reach replicas: as in Kubernetes, or through a real nginx or haproxy."""

import asyncio
import os
import random
import re
import shutil
import signal
import socket
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from lastcall.drill.clients.connection import LOOPBACK, Address
from lastcall.drill.errors import DrillError
from lastcall.drill.replicas import proxy_configs
from lastcall.drill.replicas.child import Child, reserved_port

_PATIENCE = 60


class Balancer:
    """Routes as a Kubernetes Service does: a new connection goes to any routed replica, and stays.

    A balancer knows replicas by their ports.
    """

    def __init__(self, lag: float) -> None:
        self._lag = lag
        self._routed: list[int] = []

    async def start(self, ports: Sequence[int], vacant: Sequence[int]) -> None:
        """Route to `ports`. Later replicas may use those, or the `vacant` ones."""
        self._routed = list(ports)

    def route(self) -> Address:
        """Where a client's next connection goes."""
        return Address(LOOPBACK, random.choice(self._routed))

    async def add(self, port: int) -> None:
        """Returns once a replica that is ready gets traffic."""
        self._routed.append(port)

    async def remove(self, port: int, grace: float = 0) -> None:
        """Call this as a replica is told to stop. Returns once it gets no new connections."""
        await asyncio.sleep(self._lag)
        self._routed.remove(port)


class _Proxy(Balancer):
    """Its process and its files are left to `cleanup`."""

    def __init__(self, lag: float, config: str, cleanup: AsyncExitStack) -> None:
        super().__init__(lag)
        self._template = config
        self._cleanup = cleanup
        self._port = cleanup.enter_context(reserved_port())
        self._folder = Path(cleanup.enter_context(TemporaryDirectory(prefix="lastcall-proxy-")))
        self._config = self._folder / "config"

    def route(self) -> Address:
        return Address(LOOPBACK, self._port)

    async def _run(self, name: str, *arguments: str) -> None:
        if not (path := shutil.which(name, path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin")):
            raise DrillError(f"{name} is not installed, or not on the PATH")
        self._child = Child(name, [path, *arguments], self._folder / "log")
        self._cleanup.callback(self._child.close)
        await self._child.expect(self._listens, _PATIENCE, "start")

    def _listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, self._port)) == 0


class Nginx(_Proxy):
    """It has no health checks, so each change is an edit of the upstream and a reload."""

    async def start(self, ports: Sequence[int], vacant: Sequence[int]) -> None:
        await super().start(ports, vacant)
        self._workers: set[str] = set()
        self._reloading = asyncio.Lock()
        self._folder.chmod(0o711)  # Under root its workers are nobody, and spool bodies here.
        self._write()
        # The notices are how it tells of its workers.
        directives = "daemon off; pid nginx.pid; error_log stderr notice;"
        await self._run("nginx", "-p", str(self._folder), "-c", str(self._config), "-g", directives)
        await self._child.expect(self._accepting, _PATIENCE, "start")

    async def add(self, port: int) -> None:
        await super().add(port)
        await self._reload()

    async def remove(self, port: int, grace: float = 0) -> None:
        await super().remove(port)
        await self._reload()

    def _write(self) -> None:
        self._config.write_text(proxy_configs.nginx(self._template, self._port, self._routed))

    async def _reload(self) -> None:
        async with self._reloading:
            old = set(self._accepting())
            self._write()
            self._child.signal(signal.SIGHUP)
            await self._child.expect(lambda: not old & self._accepting(), _PATIENCE, "reload")

    def _accepting(self) -> set[str]:
        for line in self._child.new_lines():
            if started := re.search(r": start worker process (\d+)$", line):
                self._workers.add(started[1])
            elif ended := re.search(r"(\d+)#\d+: gracefully shutting down$", line):
                self._workers.discard(ended[1])
        return self._workers


class Haproxy(_Proxy):
    """It is told of every port once. Its own health checks do the rest, and set the lag."""

    async def start(self, ports: Sequence[int], vacant: Sequence[int]) -> None:
        every = [*ports, *vacant]
        self._up = dict.fromkeys(every, True)  # as it assumes, until the first check
        self._config.write_text(proxy_configs.haproxy(self._template, self._port, every))
        await self._run("haproxy", "-db", "-f", str(self._config))
        for port in vacant:
            await self.remove(port)

    async def add(self, port: int) -> None:
        await self._child.expect(lambda: self._is_up(port), _PATIENCE, "see a new replica pass")

    async def remove(self, port: int, grace: float = 0) -> None:
        to = "see a replica fail its health check"
        await self._child.expect(lambda: not self._is_up(port), grace + _PATIENCE, to)

    def _is_up(self, port: int) -> bool:
        for line in self._child.new_lines():
            if change := re.search(r"Server \S+/port-(\d+) is (UP|DOWN)", line):
                self._up[int(change[1])] = change[2] == "UP"
        return self._up[port]


PROXIES = {"nginx": Nginx, "haproxy": Haproxy}

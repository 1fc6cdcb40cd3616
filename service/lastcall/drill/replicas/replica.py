"""One running copy of the server, and the record of its life."""

import asyncio
import json
import signal
import sys
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from lastcall.core.report import Report, Verdict
from lastcall.drill.clients.client import Fate
from lastcall.drill.clients.connection import LOOPBACK, Address
from lastcall.drill.clients.http1 import Http1Client
from lastcall.drill.clients.request import Request
from lastcall.drill.replicas.child import Child
from lastcall.drill.replicas.environment import inherited


@dataclass(frozen=True)
class Server:
    """How to run a replica. `{port}` in the command is its port."""

    name: str
    command: tuple[str, ...]
    is_lastcall: bool = False
    shown: str = ""  # the command as the results give it, without secrets
    pre_stop: float = 0  # a wait before SIGTERM, which counts against the grace


def in_python(*arguments: str) -> tuple[str, ...]:
    return (sys.executable, "-m", *arguments, "--host", LOOPBACK, "--port", "{port}")


class Replica:
    """Starts at once, and its `child` must be closed. Its times are on the monotonic clock."""

    def __init__(
        self, name: str, server: Server, port: int, folder: Path, env: Mapping[str, str]
    ) -> None:
        self.name = name
        self.address = Address(LOOPBACK, port)
        self.changes = [("starting", time.monotonic())]  # each state, and when it began
        self.signalled: float | None = None
        self.unrouted: float | None = None
        self.exited: float | None = None
        self.killed = False
        self.report: Report | None = None
        self.is_lastcall = server.is_lastcall
        self._pre_stop = server.pre_stop
        self._report = folder / f"{name}.json"
        self._worker_reports = folder / f"{name}.workers.jsonl"
        env = {**inherited(), "PYTHONUNBUFFERED": "1", **env}
        env["LASTCALL_REPORT"] = str(self._report)
        env["LASTCALL_WORKER_REPORTS"] = str(self._worker_reports)
        command = [word.replace("{port}", str(port)) for word in server.command]
        self.child = Child(name, command, folder / f"{name}.log", env)

    async def wait_until_ready(self, path: str, seconds: float) -> None:
        """Any answer but a 5xx will do, since another server's app may have no such path."""
        probe = Request(path=path)
        deadline = time.monotonic() + seconds
        with closing(Http1Client(lambda: self.address, keep_alive=False, timeout=2)) as client:
            while (outcome := await client.send(probe)).fate is not Fate.ANSWERED:
                if (code := self.child.exit_code) is not None:
                    raise self.child.failure(f"did not start: it exited with code {code}")
                if time.monotonic() > deadline:
                    raise self.child.failure(
                        f"did not start within {seconds:g}s "
                        f"({probe} on port {self.address.port}: {outcome.detail})"
                    )
                await asyncio.sleep(0.02)
        self.enter("running")

    def enter(self, state: str) -> None:
        self.changes.append((state, time.monotonic()))

    async def stop(self, grace: float) -> None:
        """SIGTERM, and SIGKILL when the grace is over."""
        self.signalled = time.monotonic()
        await asyncio.sleep(self._pre_stop)
        self.child.signal(signal.SIGTERM)
        self.killed = not await self.child.exits_within(grace - self._pre_stop)
        self.kill()
        with suppress(OSError, ValueError, KeyError):
            self.report = Report.from_dict(json.loads(self._report.read_bytes()))
            self.is_lastcall = True  # even behind a wrapper in --command

    def reports(self) -> list[Report]:
        """Those of the workers that died or were retired while it served, and then its own."""
        lines: list[bytes] = []
        with suppress(FileNotFoundError):
            *lines, _ = self._worker_reports.read_bytes().split(b"\n")
        early = [Report.from_dict(json.loads(line)) for line in lines]
        return [*early, self.report] if self.report else early

    def kill(self) -> None:
        self.child.kill()
        self.exited = self.exited or time.monotonic()

    @property
    def state(self) -> str:
        if self.signalled:
            return "stopping" if self.unrouted else "stopping, still routed to"
        return self.changes[-1][0]

    @property
    def verdict(self) -> Verdict | None:
        """The worst of its drains'. None for another server, or before any drain."""
        own = self.report
        # A good report is not enough: the process can still hang or crash on its way out.
        ended_well = own and own.finished and own.exit_code in (None, self.child.exit_code)
        if self.is_lastcall and self.signalled and (self.killed or not ended_well):
            return Verdict.LOST
        return max((each.verdict for each in self.reports()), key=list(Verdict).index, default=None)

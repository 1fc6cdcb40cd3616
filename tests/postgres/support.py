"""Real PostgreSQL servers for tests. Nothing here needs an event loop, or minds a running one."""

import asyncio
import os
import signal
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import asyncpg

from lastcall.postgres.server import Server
from tests.polling import wait_until


class PrivatePostgres:
    """A server that a test may stop, start, freeze and thaw. Its URL and its data stay the same."""

    def __init__(self, data_dir):
        self.data_dir = data_dir
        self.url = None
        self._server = None
        self._frozen = []

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exc_info):
        self.stop()

    @property
    def pid(self):
        return self._server.pid

    def start(self):
        assert self._server is None, "already running"
        self._server = Server(self.data_dir)
        try:
            self.url = self._server.url.result(timeout=90)
        except BaseException:
            self.stop()
            raise

    def stop(self):
        self.thaw()
        if server := self._server:
            self._server = None
            server.stop().result(timeout=30)

    def freeze(self):
        """Stop every process of the server: sockets stay open, and nothing is answered."""
        self._suspend([self.pid])  # First, so that it forks no more.
        self._suspend([pid for pid, (parent, _) in processes().items() if parent == self.pid])

    def thaw(self):
        while self._frozen:
            with suppress(ProcessLookupError):
                os.kill(self._frozen.pop(), signal.SIGCONT)

    def _suspend(self, pids):
        self._frozen += pids
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGSTOP)
        wait_until(lambda: all(s in "TZ" for p, (_, s) in processes().items() if p in pids))


def processes():
    """Each pid's parent and state letter."""
    if not os.path.exists("/proc/self/stat"):
        table = subprocess.check_output(["ps", "-axo", "pid=,ppid=,stat="], text=True)
        return {int(p): (int(pp), s[0]) for p, pp, s in map(str.split, table.splitlines())}
    found = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, ValueError), open(f"/proc/{pid}/stat", errors="replace") as stat:
            state, parent, *_ = stat.read().rpartition(")")[2].split()
            found[int(pid)] = (int(parent), state)
    return found


def is_running(pid):
    return processes().get(pid, (0, "Z"))[1] != "Z"


def query(url, sql, *args):
    """Run one statement on a connection of its own, and return its rows as tuples."""

    async def run():
        connection = await asyncpg.connect(url)
        try:
            return [tuple(row) for row in await connection.fetch(sql, *args)]
        finally:
            await connection.close()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(lambda: asyncio.run(run())).result()


@contextmanager
def fresh_database(server_url, template="template1"):
    name = f"test_{uuid.uuid4().hex}"
    query(server_url, f"CREATE DATABASE {name} TEMPLATE {template}")
    try:
        yield urlsplit(server_url)._replace(path=f"/{name}").geturl()
    finally:
        query(server_url, f"DROP DATABASE {name} WITH (FORCE)")

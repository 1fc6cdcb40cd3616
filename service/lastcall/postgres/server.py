"""The embedded PostgreSQL server."""

import asyncio
import logging
import os
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from lastcall.core.own_threads import OwnThread
from lastcall.postgres import binaries
from lastcall.postgres.errors import EmbeddedError
from lastcall.postgres.folder import CLUSTER_NAME, Folder
from lastcall.postgres.launcher import Launcher, unprivileged_account

log = logging.getLogger("lastcall.postgres")

_PREDECESSOR_TIMEOUT = 30
_RESTART_DELAY = 1.0

# Trust is safe here: the only way in is a socket inside a folder that others cannot enter.
_INITDB_OPTIONS = (
    "--username=postgres",
    "--auth-local=trust",
    "--auth-host=reject",
    "--encoding=UTF8",
    "--locale=C",
)
_SERVER_OPTIONS = (
    "--listen_addresses=",
    "--port=5432",
    "--fsync=on",
    f"--cluster_name={CLUSTER_NAME}",
    # The default logs a failed statement, and with it whatever secrets it spells out.
    "--log_min_error_statement=panic",
)


@asynccontextmanager
async def embedded(data_dir: str | os.PathLike[str]) -> AsyncIterator[str]:
    """Run a private PostgreSQL on the data in `data_dir`, made if need be, and yield its URL.

    Raises `EmbeddedError` if it cannot start.
    """
    server = Server(data_dir)
    try:
        yield await asyncio.wrap_future(server.url)
    finally:
        await asyncio.wrap_future(server.stop())


class _StopRequested(Exception):
    pass


class Server:
    """One thread owns the server from first file to last, so no cancellation lands in between."""

    def __init__(self, data_dir: str | os.PathLike[str]) -> None:
        self.url: Future[str] = Future()
        self.pid: int | None = None
        self._folder = Folder(data_dir)
        self._stop = threading.Event()
        self._stopped: Future[None] = Future()
        for future in self.url, self._stopped:
            future.set_running_or_notify_cancel()  # From now on, a waiter cannot cancel it.
        OwnThread(target=self._main, name="embedded-postgres", daemon=True).start()

    def stop(self) -> Future[None]:
        self._stop.set()
        return self._stopped

    def _main(self) -> None:
        try:
            with suppress(_StopRequested), self._folder.claimed():
                self._supervise()
        except Exception as error:
            if self.url.done():
                log.exception("The embedded PostgreSQL did not stop cleanly")
            elif isinstance(error, OSError | subprocess.SubprocessError):
                failure = f"cannot run PostgreSQL in {self._folder.data_dir}: {error}"
                self.url.set_exception(EmbeddedError(failure))
            else:
                self.url.set_exception(error)
        finally:
            if not self.url.done():
                self.url.set_exception(EmbeddedError("PostgreSQL was stopped while it started"))
            self._stopped.set_result(None)

    def _supervise(self) -> None:
        with self._folder.socket_folder() as sockets:
            while True:
                try:
                    self._serve(sockets)
                except (EmbeddedError, OSError) as error:
                    if not self.url.done():
                        raise
                    log.error("Restarting the embedded PostgreSQL: %s", error)
                self._pause(_RESTART_DELAY)

    def _serve(self, sockets: Path) -> None:
        folder = self._folder
        account = unprivileged_account()
        launcher = Launcher(account, folder.log, folder.server_lock)
        self._outwait_predecessor()
        with ExitStack() as stack:
            if folder.log.exists():
                folder.log.replace(folder.log.with_suffix(".log.1"))
            programs = binaries.find(folder.major())
            if account and not binaries.open_to_all(programs / "postgres"):
                scratch = stack.enter_context(folder.scratch("programs", _public_temp()))
                programs = binaries.copy_for_all(programs, scratch)
            if not folder.cluster.exists():
                self._initialise(launcher, programs)
            folder.clear_stale_locks(sockets)
            cluster = stack.enter_context(launcher.lend(folder.cluster))
            listen = stack.enter_context(launcher.lend(sockets))
            command = [str(programs / "postgres"), "-D", cluster, "-k", listen, *_SERVER_OPTIONS]
            process = stack.enter_context(launcher.run(command))
            self.pid = process.pid
            # No limit: recovery after a crash takes as long as it takes, and the caller can cancel.
            self._until(lambda: process.poll() is not None or folder.is_ready(process.pid))
            if process.returncode is None and not self.url.done():
                self.url.set_result(f"postgresql://postgres@/postgres?host={sockets}&port=5432")
            self._until(lambda: process.poll() is not None, every=0.25)
            raise self._failure("postgres", process.returncode)

    def _outwait_predecessor(self) -> None:
        """The server of a process that was killed a moment ago may still be shutting down."""
        deadline = time.monotonic() + _PREDECESSOR_TIMEOUT
        while self._folder.has_server():
            if time.monotonic() > deadline:
                raise EmbeddedError(
                    f"an earlier PostgreSQL has not stopped in {_PREDECESSOR_TIMEOUT} s: "
                    f"end the processes that have {self._folder.server_lock} open"
                )
            self._pause(0.01)

    def _initialise(self, launcher: Launcher, programs: Path) -> None:
        unfinished = self._folder.unfinished
        if unfinished.exists():
            shutil.rmtree(unfinished)
        unfinished.mkdir(mode=0o700)
        with (
            launcher.lend(unfinished) as cluster,
            launcher.run([programs / "initdb", "-D", cluster, *_INITDB_OPTIONS]) as process,
        ):
            self._until(lambda: process.poll() is not None)
        if process.returncode != 0:
            raise self._failure("initdb", process.returncode)
        self._folder.adopt_unfinished()

    def _until(self, condition: Callable[[], bool], every: float = 0.005) -> None:
        while not condition():
            self._pause(every)

    def _pause(self, seconds: float) -> None:
        if self._stop.wait(seconds):
            raise _StopRequested

    def _failure(self, program: str, code: int | None) -> EmbeddedError:
        return EmbeddedError(
            f"{program} exited with code {code}. {self._folder.log} ends:\n"
            f"{self._folder.log_tail()}"
        )


def _public_temp() -> Path:
    for folder in map(Path, (tempfile.gettempdir(), "/tmp", "/var/tmp")):
        if folder.is_dir() and binaries.open_to_all(folder) and os.access(folder, os.W_OK):
            runs_programs = not os.statvfs(folder).f_flag & getattr(os, "ST_NOEXEC", 0)
            if runs_programs:
                return folder
    raise EmbeddedError(
        "PostgreSQL's programs lie in a folder that only root can enter, and no temporary folder "
        "can run a copy: set TMPDIR to one that can, or run as an ordinary user"
    )

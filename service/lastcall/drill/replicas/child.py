"""A program that the drill runs, with a log, a process group and no way to outlive the drill."""

import asyncio
import os
import secrets
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired

from lastcall.drill.clients.connection import LOOPBACK
from lastcall.drill.errors import DrillError

_POLL = 0.01
_LAST_WORDS = 3.0
_LOG_LINES = 40
# It waits on a pipe that only the drill holds. However the drill ends, SIGKILL included, it then
# kills its own group, and each descendant that has left the group but still has the mark.
_KEEPER = """
trap '' HUP INT TERM; read _
kill -s KILL $(grep -Flszx "LASTCALL_DRILL_MARK=$0" /proc/[0-9]*/environ | cut -d/ -f3) 0
"""


@contextmanager
def reserved_port() -> Iterator[int]:
    """A port that our servers can bind, and that Linux gives to nobody else between two of them.

    So a client that outlasts its server is refused, and never reaches a stranger or itself.
    """
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((LOOPBACK, 0))
        port = holder.getsockname()[1]
        if sys.platform != "linux":
            holder.close()
        yield port


async def until(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        await asyncio.sleep(_POLL)
    return True


class Child:
    def __init__(
        self, name: str, command: Sequence[str], log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.name = name
        self._log = log
        self._read = 0
        mark = secrets.token_hex(16)
        keeper = ["/bin/sh", "-c", _KEEPER, mark]
        self._keeper = Popen(keeper, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, process_group=0)
        with log.open("ab") as output:
            try:
                self._process = Popen(
                    command,
                    env={**(env or os.environ), "LASTCALL_DRILL_MARK": mark},
                    stdin=DEVNULL,
                    stdout=output,
                    stderr=output,
                    process_group=self._keeper.pid,
                )
            except OSError as error:
                self._keeper.communicate()
                raise DrillError(f"{name} could not run {command[0]}: {error.strerror}") from None
        self.pid = self._process.pid

    @property
    def exit_code(self) -> int | None:
        """Negative after a signal; None while it runs."""
        return self._process.poll()

    def signal(self, number: int) -> None:
        self._process.send_signal(number)

    async def exits_within(self, seconds: float) -> bool:
        return await until(lambda: self.exit_code is not None, seconds)

    async def expect(self, condition: Callable[[], object], seconds: float, to: str) -> None:
        """Wait for `condition`. `to` completes the error, as in "did not ..."."""
        in_time = await until(lambda: condition() or self.exit_code is not None, seconds)
        if self.exit_code is not None:
            raise self.failure(f"did not {to}: it exited with code {self.exit_code}")
        if not in_time:
            raise self.failure(f"did not {to} within {seconds:g}s")

    def failure(self, what: str) -> DrillError:
        with self._log.open("rb") as log:
            log.seek(max(0, self._log.stat().st_size - 16_384))
            lines = log.read().decode(errors="replace").splitlines()
        return DrillError(f"{self.name} {what}", "\n".join(lines[-_LOG_LINES:]))

    def new_lines(self) -> list[str]:
        """The whole lines that it has logged since the last call."""
        with self._log.open("rb") as log:
            log.seek(self._read)
            text, newline, _ = log.read().rpartition(b"\n")
        self._read += len(text + newline)
        return text.decode(errors="replace").splitlines()

    def kill(self) -> None:
        """End it and all that it started at once, as the end of a container does."""
        if self._keeper.returncode is None:
            self._keeper.communicate()
        self._process.kill()  # It may have left the group.
        self._process.wait()

    def close(self) -> None:
        """Stop it as Ctrl-C would, then kill what is left. It blocks, so nothing can cancel it."""
        self.signal(signal.SIGINT)
        with suppress(TimeoutExpired):
            self._process.wait(_LAST_WORDS)
        self.kill()

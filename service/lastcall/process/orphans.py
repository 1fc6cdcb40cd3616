"""As PID 1, reaps the processes that the kernel hands over when their parents die.

It leaves the app's own children alone, however late the app asks for their exit status.
"""

import asyncio
import os
import sys
import threading
import time
from contextlib import suppress

from lastcall.core.processes import processes

_PAUSE = 0.5
_PID_BYTES = 4


class Orphans:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._own = {each.pid for each in processes() if each.parent == 1}
        # A pipe, because after a fork only the child knows its id.
        self._reader, self._writer = os.pipe()
        os.set_blocking(self._reader, False)

    def start(self) -> None:
        threading.Thread(target=self._reap, name="lastcall-orphans", daemon=True).start()

    def spare(self, pid: int) -> None:
        """From any thread, or from the child itself."""
        os.write(self._writer, pid.to_bytes(_PID_BYTES, sys.byteorder))

    def _reap(self) -> None:
        suspects: set[int] = set()
        while True:
            time.sleep(_PAUSE)
            with suppress(BlockingIOError):
                while True:
                    self._own.add(int.from_bytes(os.read(self._reader, _PID_BYTES), sys.byteorder))
            children = {each.pid: each.ended for each in processes() if each.parent == 1}
            self._own &= children.keys()
            ended = {pid for pid in children.keys() - self._own if children[pid]}
            # Only at the second sight, by which time C code has waited for a child of its own.
            for pid in ended & suspects:
                with suppress(ChildProcessError):
                    os.waitpid(pid, os.WNOHANG)
            if suspects := ended:
                self._wait_for_the_loop()

    def _wait_for_the_loop(self) -> None:
        """uvloop starts its children unseen, and can wait for them only while it is not blocked."""
        turned = threading.Event()
        with suppress(RuntimeError):  # it has closed
            self._loop.call_soon_threadsafe(turned.set)
            turned.wait()

"""What a process has written to its pipe."""

import io
import os
import selectors
import threading
from contextlib import suppress

_PIPE_CAPACITY = 1 << 20  # the most that Linux allows by default, so one read empties it


class Output:
    def __init__(self) -> None:
        self.ended = False
        self._pipe: int | None = None
        self._bytes = bytearray()
        self._grew = threading.Condition()

    def attach(self, pipe: int) -> None:
        os.set_blocking(pipe, False)
        self._pipe = pipe

    def follow(self) -> None:
        """Keep the pipe empty until it ends, so that its writers never wait."""
        assert self._pipe is not None
        with selectors.DefaultSelector() as selector:
            selector.register(self._pipe, selectors.EVENT_READ)
            while not self.ended:
                selector.select()
                self._take()

    def text(self) -> str:
        """Every line written before this call, even if `follow` has not yet come to it."""
        with self._grew:
            self._take()
            end = None if self.ended else max(map(self._bytes.rfind, b"\r\n")) + 1
            lines = io.BytesIO(self._bytes[:end])
        return io.TextIOWrapper(lines, errors="replace").read()

    def wait_for(self, text: str, count: int, timeout: float) -> bool:
        with self._grew:
            self._grew.wait_for(lambda: self.text().count(text) >= count or self.ended, timeout)
        return self.text().count(text) >= count

    def _take(self) -> None:
        with self._grew, suppress(BlockingIOError):
            if self._pipe is not None and not self.ended:
                more = os.read(self._pipe, _PIPE_CAPACITY)
                self._bytes += more
                self.ended = not more
                self._grew.notify_all()

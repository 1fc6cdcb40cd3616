"""The link between a parent and a guest: lines of JSON, each a topic and a value.

JSON, because a parent that is root must not unpickle what a guest wrote. Times are
`time.monotonic()`, which every process on a machine shares.

| From the parent | Means                                                                    |
|-----------------|--------------------------------------------------------------------------|
| `welcome`       | The first message. `server/parents.py` has its fields                    |
| `accept`        | With the listening sockets. Its value says whether they are inherited    |
| `stop`, `hurry` | Drain. Skip to the hooks                                                 |
| `release`       | The guest may go, since nothing would now start another in its place     |
| `ask`           | Answer under the topic that is named                                     |
| `cordon`, `checks`, `group's last request` | What holds for all the guests together        |

| From a guest          | Means                                                              |
|-----------------------|--------------------------------------------------------------------|
| `started`, `url`, `phase`, `closed` | How far it has come                                  |
| `shares`              | The inodes of the listening sockets that its program gave it       |
| `sidecars`            | The children that its process had before it became Python          |
| `undrained`           | It is no guest, since its server has been left to uvicorn          |
| `signal`, `replace`   | It was signalled itself. It has reached a limit                    |
| `in flight`           | The names of its requests, twice a second, in case it dies         |
| `stop`                | It has begun to drain                                              |
| `account`             | Its report, or four times a second what a kill would lose          |
| `exiting`             | Its program is exiting, with no stop                               |
| `give up`             | It cannot drain, and is to be reported and ended now               |
| `done`                | Its exit handlers have run, and the verdict stands                 |
| `cordon`, `checks`    | Its own, when they change                                          |
"""

import json
import os
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from lastcall.core.forks import keep_from_children

ADDRESS = "LASTCALL_PARENT"  # the variable by which `lastcall exec` is found
_MOST_DESCRIPTORS = 253  # Linux passes no more at once


class Stop(NamedTuple):
    reason: str
    at: float
    signum: int | None = None
    whole: bool = True  # or else one guest leaves, and the others serve on
    error: str | None = None  # why start-up failed


class Link:
    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        self.descriptors: list[int] = []
        self._unread = bytearray()
        self._sending = threading.Lock()
        sock.settimeout(None)
        keep_from_children(sock)

    def send(self, topic: str, value: object = None, descriptors: Sequence[int] = ()) -> None:
        """From any thread. Nothing is said of a reader that has gone: its end is seen anyway."""
        line = json.dumps([topic, value]).encode() + b"\n"
        with self._sending, suppress(OSError):
            sent = socket.send_fds(self.socket, [line], descriptors) if descriptors else 0
            self.socket.sendall(line[sent:], getattr(socket, "MSG_NOSIGNAL", 0))

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return self

    def __next__(self) -> tuple[str, Any]:
        while (end := self._unread.find(b"\n")) < 0:
            try:
                data, descriptors, *_ = socket.recv_fds(self.socket, 1 << 16, _MOST_DESCRIPTORS)
            except OSError:
                raise StopIteration from None
            if not data:
                raise StopIteration
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
            self.descriptors += descriptors
            self._unread += data
        topic, value = json.loads(self._unread[:end])
        del self._unread[: end + 1]
        return topic, value

    def hang_up(self) -> None:
        """Ends the reading at both ends, once each has read what was sent."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)


def accepted(listener: socket.socket) -> Iterator[socket.socket]:
    """Each connection, until the listener is closed."""
    while listener.fileno() != -1:
        try:
            yield listener.accept()[0]
        except OSError:  # out of descriptors
            time.sleep(0.1)


def socket_address(text: str) -> str:
    """A leading @ stands for Linux's abstract namespace."""
    return "\0" + text[1:] if text.startswith("@") else text

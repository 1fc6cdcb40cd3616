"""Reload a replica's workers by SIGHUP, and tell when that has ended. Linux only."""

import os
import secrets
import signal
import socket
from contextlib import suppress
from glob import glob
from pathlib import Path

from lastcall.drill.replicas.child import Child
from lastcall.parent.processes import children_of

_LISTENING = "0A"
_GAVE_UP = "STATUS=Reload failed"


class Reloader:
    """Give `env` to the replicas: a server that speaks systemd's protocol then reports here."""

    def __init__(self) -> None:
        name = f"lastcall-drill-{secrets.token_hex(8)}"
        self.env = {"NOTIFY_SOCKET": f"@{name}"}
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(f"\0{name}")
        self._socket.setblocking(False)

    def close(self) -> None:
        self._socket.close()

    async def reload(self, child: Child, port: int, seconds_each: float) -> None:
        old, heard = _workers(child.pid, port), ""

        def ended() -> bool:
            nonlocal heard
            heard += self._messages()
            _, began, since = heard.partition("RELOADING=1")
            if began or _GAVE_UP in heard:
                return "READY=1" in since or _GAVE_UP in heard
            return bool(old) and not any(Path(f"/proc/{pid}").exists() for pid in old)

        self._messages()
        child.signal(signal.SIGHUP)
        await child.expect(ended, seconds_each * max(1, len(old)), "reload on SIGHUP")
        if _GAVE_UP in heard:
            raise child.failure("could not reload: its new workers did not start")

    def _messages(self) -> str:
        text = ""
        with suppress(BlockingIOError):
            while True:
                text += self._socket.recv(4096).decode(errors="replace")
        return text


def _workers(parent: int, port: int) -> set[int]:
    """The children that hold the listener, which leaves out helpers that no reload replaces."""
    listeners = set()
    for table in Path("/proc/net").glob("tcp*"):
        for row in map(str.split, table.read_text().splitlines()):
            if row[1].endswith(f":{port:04X}") and row[3] == _LISTENING:
                listeners.add(f"socket:[{row[9]}]")
    workers = set()
    for pid in children_of(parent):
        for descriptor in glob(f"/proc/{pid}/fd/*"):
            with suppress(OSError):  # It has been closed meanwhile.
                if os.readlink(descriptor) in listeners:
                    workers.add(pid)
    return workers

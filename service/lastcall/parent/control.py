"""The control socket, through which `lastcall ctl` reads and steers the guests.

A client sends one line of JSON with a `command`, and gets one line back: a result, or an `error`.
"""

import errno
import json
import os
import signal
import socket
import stat
import time
from contextlib import suppress
from typing import Any

from lastcall.core.errors import Refused, StartupError
from lastcall.core.events import logger
from lastcall.core.forks import keep_from_children
from lastcall.core.own_threads import in_thread
from lastcall.parent.guests import Guests, Stopping
from lastcall.parent.link import Stop, accepted
from lastcall.parent.overview import ask_all, status

_LONGEST_REQUEST = 4096
_CLIENT_TIMEOUT = 10.0
_VERDICT_TIMEOUT = 0.05


class ControlSocket:
    def __init__(self, path: str, guests: Guests) -> None:
        """Raises `StartupError` if it cannot listen at `path`."""
        self._path = path
        self._guests = guests
        self._stoppers: list[socket.socket] = []  # the clients who wait for the verdict
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            _make_way(path)
            self._socket.bind(path)
            os.chmod(path, 0o600)  # nobody can connect before `listen`
            self._file = os.stat(path)
            self._socket.listen()
        except OSError as error:
            self._socket.close()
            raise StartupError(f"--control {path}: {error.strerror or error}") from None
        self._socket.settimeout(None)
        keep_from_children(self._socket)
        in_thread(self._listen)

    def close(self) -> None:
        with self._guests.lock:
            with self._socket, suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)  # which ends the wait in `accept`
            with suppress(OSError):
                if os.path.samestat(self._file, os.stat(self._path)):  # or it is a successor's
                    os.unlink(self._path)
            for client in self._stoppers:
                with client:
                    _send(client, self._verdict(), _VERDICT_TIMEOUT)

    def _listen(self) -> None:
        for client in accepted(self._socket):
            in_thread(self._serve, client)

    def _serve(self, client: socket.socket) -> None:
        client.settimeout(_CLIENT_TIMEOUT)
        with client, suppress(OSError), client.makefile("rb") as stream:
            line = stream.readline(_LONGEST_REQUEST)
            try:
                with self._guests.lock:
                    answer = self._obey(_parse(line), client)
            except Stopping:
                answer = {"error": "the process is stopping"}
            except Refused as refusal:
                answer = {"error": str(refusal)}
            except Exception as error:
                logger.exception("A command of lastcall ctl failed")
                answer = {"error": f"the command failed with {type(error).__name__}; see the log"}
            if answer is not None:
                _send(client, answer, _CLIENT_TIMEOUT)

    def _obey(self, request: object, client: socket.socket) -> dict[str, Any] | None:
        guests = self._guests
        match request:
            case {"command": "status"}:
                return status(guests, "stacks")
            case {"command": "stop"} if self._socket.fileno() == -1:
                return self._verdict()
            case {"command": "stop"}:
                self._stoppers.append(client.dup())
                guests.request_stop(Stop("lastcall ctl stop", time.monotonic(), signal.SIGTERM))
                return None
            case _ if guests.stop:
                raise Stopping
            case {"command": "cordon" | "uncordon" as command}:
                guests.cordon(command == "cordon")
                ask_all(guests, "ping")  # by its answer, a guest has obeyed
            case {"command": "reload"}:
                guests.reload()
            case {"command": "workers", "count": int(count)} if count > 0:
                guests.resize(count)
            case _:
                raise Refused("this process does not know that command")
        return {}

    def _verdict(self) -> dict[str, Any]:
        report = self._guests.report
        fields = {name: getattr(report, name) for name in ("verdict", "clean", "exit_code")}
        return {**fields, "report": str(report)}


def _parse(line: bytes) -> object:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        raise Refused("a request is one line of JSON; use lastcall ctl") from None


def _send(client: socket.socket, answer: object, timeout: float) -> None:
    client.settimeout(timeout)
    with suppress(OSError):
        client.sendall(json.dumps(answer).encode() + b"\n")


def _make_way(path: str) -> None:
    """Remove a socket that a killed process left behind, and nothing else."""
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(os.lstat(path).st_mode):
        raise OSError(errno.EEXIST, "a file that is not a socket is in the way")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(path)
        except ConnectionRefusedError:
            logger.warning("Replacing the stale control socket %s, which nothing listens on", path)
            os.unlink(path)
            return
    raise OSError(errno.EADDRINUSE, "another process is using it; give each one a path of its own")

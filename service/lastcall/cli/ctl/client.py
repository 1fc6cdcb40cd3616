"""The other end of the control socket."""

import json
import os
import socket
import stat
from typing import Any

import click

from lastcall.core.redaction import as_one_record


def plain(text: str) -> str:
    """Without control characters, which a request's path or an error may hold."""
    return "\n".join(map(as_one_record, text.split("\n")))


class Failed(click.ClickException):
    """The command did not succeed."""

    def format_message(self) -> str:
        return plain(self.message)


class Unreachable(Failed):
    """No lastcall process answers at that path."""

    exit_code = 4  # 1, 2, 3 and 124 are the process's own, which `stop` passes on


def request(path: str, command: str, timeout: float | None, **arguments: object) -> dict[str, Any]:
    """Returns the result. After `stop`, it returns once the process has gone."""
    with socket.socket(socket.AF_UNIX) as sock:
        sock.settimeout(timeout)
        try:
            sock.connect(path)
        except OSError as error:
            raise Unreachable(_why_not(path, error)) from None
        try:
            sock.sendall(json.dumps({"command": command, **arguments}).encode() + b"\n")
            with sock.makefile("rb") as stream:
                line = stream.readline()
                if command == "stop" and b'"exit_code"' in line:
                    stream.read()
        except TimeoutError:
            raise Failed(f"no result within {timeout:g}s from the process at {path}") from None
        except OSError:
            line = b""
    if not line:
        raise Unreachable(f"the process at {path} ended before it answered")
    try:
        answer = dict(json.loads(line))
    except (ValueError, TypeError):
        raise Unreachable(f"{path} is not the control socket of a lastcall process") from None
    if "error" in answer:
        raise Failed(answer["error"])
    return answer


def _why_not(path: str, error: OSError) -> str:
    match error:
        case FileNotFoundError():
            return f"there is no control socket at {path}. Is a process running with --control?"
        case PermissionError():
            return f"permission denied for {path}. Only the user that runs the process may use it"
        case ConnectionRefusedError() if stat.S_ISSOCK(os.stat(path).st_mode):
            return f"the control socket {path} is stale: the process that made it has gone"
        case ConnectionRefusedError():
            return f"{path} is not a socket"
    return f"cannot connect to {path}: {error.strerror or error}"

"""Every setting of lastcall's own: those of the layers below, a parent's and a connection's."""

import os
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from lastcall.asgi.settings import AsgiSettings
from lastcall.core.durations import parse_duration
from lastcall.core.settings import duration_setting, one_of, setting, writable
from lastcall.core.sizes import parse_size

_LONGEST_SOCKET_PATH = 107


def positive_duration(value: object) -> float:
    if not (seconds := parse_duration(value)):
        raise ValueError("it must be more than 0")
    return seconds


def _timeout(help: str, default: float | None = None) -> Any:
    return setting(default, positive_duration, "DURATION", help, serve_only=True)


def _port(value: str | int) -> int:
    if not (str(value).isdecimal() and int(value) < 65536):
        raise ValueError(f"{value!r} is not a port from 0 to 65535")
    return int(value)


def _socket_path(value: str | os.PathLike[str]) -> str:
    path = os.path.abspath(value)  # the app may change its folder
    if len(os.fsencode(path)) > _LONGEST_SOCKET_PATH:
        raise ValueError(f"{path} is too long: a socket's path has {_LONGEST_SOCKET_PATH} bytes")
    if not os.path.isdir(folder := os.path.dirname(path)):
        raise ValueError(f"there is no folder {folder}")
    return path


def _url(value: str) -> str:
    """The error does not show it, since it may hold a key."""
    url = urlsplit(value)
    plain = value.isascii() and value.isprintable() and " " not in value
    if not plain or url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError("it must be an http:// or https:// URL, in ASCII and with no spaces")
    return value


def _memory(value: str | int) -> int:
    if (size := parse_size(value)) < 1 << 20:
        raise ValueError(f"{value!r} is only {size} bytes; give a size such as 512MiB or 2GiB")
    return size


@dataclass(frozen=True, repr=False, eq=False)
class Settings(AsgiSettings):
    is_whole = True

    report_url: str | None = setting(None, _url, "URL", "POST the report there, as JSON.")
    log_format: str = setting("text", one_of("text", "json"), "[text|json]", "Default: text.")
    admin_port: int | None = setting(
        None, _port, "PORT", "Serve /livez, /readyz, /metrics and /status on this port."
    )
    admin_host: str | None = setting(
        None, str, "HOST", "The admin port's address. Default: --host, or 127.0.0.1."
    )
    control: str | None = setting(
        None, _socket_path, "PATH", "A private unix socket for `lastcall ctl`."
    )
    worker_start_timeout: float = _timeout(
        "With --workers, the time a replacement has to start. Default: 1m.", 60.0
    )
    worker_reports: str | None = setting(
        None, writable, "PATH", "Append the report of each worker that ends early.", serve_only=True
    )
    limit_max_age: float | None = _timeout("Replace a worker once it has served this long.")
    limit_max_memory: int | None = setting(
        None,
        _memory,
        "SIZE",
        "Replace a worker whose resident memory is above it.",
        serve_only=True,
    )
    idle_grace: float = duration_setting(
        "The time an idle connection has to send a last request. Default: 1s.", 1.0, serve_only=True
    )
    limit_header_size: int = setting(
        65536,
        parse_size,
        "SIZE",
        "The most that a request's line and headers may take. Default: 64KiB.",
        serve_only=True,
    )
    timeout_headers: float = _timeout(
        "The time a client has to send a request's headers. Default: 30s.", 30.0
    )
    timeout_progress: float = _timeout(
        "How long an upload or a download may go without a byte. Default: 60s.", 60.0
    )

    @property
    def has_worker_limits(self) -> bool:
        return bool(self.limit_max_age or self.limit_max_memory)

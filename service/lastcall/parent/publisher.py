"""Puts the report where it is looked for: in files, in the log, and at `--report-url`."""

import json
import os
import socket
import stat
import threading
import time
from base64 import b64encode
from collections.abc import Callable
from contextlib import closing, suppress
from importlib import import_module
from urllib.parse import unquote, urlsplit

from lastcall.core.events import log_event, logger
from lastcall.core.own_threads import in_thread
from lastcall.core.platforms import in_kubernetes
from lastcall.core.report import Report, Verdict
from lastcall.logs.streams import flush_streams
from lastcall.parent.settings import Settings

_TERMINATION_LOG = "/dev/termination-log"
_TERMINATION_LOG_BYTES = 4096  # the kubelet keeps no more
_POST = 2.0  # the longest wait for the address of `--report-url`
_FLUSH = 0.2


class Publisher:
    def __init__(self, settings: Settings, log: Callable[[Report], None] = log_event) -> None:
        self._settings = settings
        self._log = log
        self._writing = threading.Lock()
        self._final = False
        if settings.report_url:
            import_module("http.client")  # now, since at the stop there may be no time to spare

    def take_over(self) -> str | None:
        """The last run's verdict. Its file is marked, so that it cannot pass for this run's."""
        path = self._settings.report
        with suppress(OSError, ValueError, LookupError, TypeError):
            if path and not own_stream(path) and os.path.isfile(path):
                with open(path, "rb") as file:
                    found = json.load(file)
                verdict = Verdict.CLEAN if found["clean"] else found.get("verdict", Verdict.LOST)
                _overwrite(path, json.dumps({**found, "stale": True}, indent=2).encode() + b"\n")
                return str(Verdict.LOST if "stale" in found else verdict)  # then it left none
        return None

    def write_ahead(self, report: Report) -> None:
        with self._writing:
            if not self._final:
                self._write(report)

    def publish(self, report: Report, deadline: float) -> None:
        """In threads, since a disk, a log handler or a network may each stall."""
        self._final = True
        threads = [in_thread(self._store, report)]
        if url := self._settings.report_url:
            threads.append(in_thread(_post, url, report))
        for thread in threads:
            thread.join(max(_FLUSH / 2, min(_POST, deadline - time.monotonic())))
        if url and threads[-1].is_alive():
            logger.error("The report could not be sent to --report-url: no answer in time")
        flush_streams(_FLUSH / 2)

    def _store(self, report: Report) -> None:
        is_logged = self._settings.report and own_stream(self._settings.report)
        if is_logged:
            self._log(report)  # so that the report is the stream's last line
            flush_streams(_FLUSH)
        with self._writing:
            self._write(report)
        if not is_logged:
            self._log(report)  # last, since a log handler can block

    def _write(self, report: Report) -> None:
        if path := self._settings.report:
            indent = None if own_stream(path) else 2  # in a log, a record is one line
            _write(path, json.dumps(report.as_dict(), indent=indent).encode() + b"\n", report)
        path = self._settings.termination_log
        if not path and in_kubernetes() and os.access(_TERMINATION_LOG, os.W_OK):
            path = _TERMINATION_LOG
        if path:
            summary = report.waterfall(stacks=False).encode("ascii", "backslashreplace")
            _write(path, summary[:_TERMINATION_LOG_BYTES], report)

    def append(self, report: Report) -> None:
        """`--worker-reports`: a guest that ends before the others is in no report of theirs."""
        try:
            if path := self._settings.worker_reports:
                with open(path, "a") as file:
                    file.write(json.dumps(report.as_dict()) + "\n")
        except OSError as error:
            logger.error("A worker's report could not be written: %s", error)


def own_stream(path: str) -> int | None:
    """The descriptor behind a path such as /dev/stdout. Opening that would empty a log file."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(os.stat(path), os.fstat(descriptor)):
                return descriptor
    return None


def _write(path: str, content: bytes, report: Report) -> None:
    stream = own_stream(path)
    try:
        if stream or (os.path.exists(path) and not stat.S_ISREG(os.stat(path).st_mode)):
            if report.finished:  # what a stream has taken cannot be replaced
                with open(stream or path, "wb", closefd=not stream) as file:
                    file.write(content)
            return
        _overwrite(path, content)
    except OSError as error:
        if report.finished:
            logger.error("The report could not be written: %s", error)


def _overwrite(path: str, content: bytes) -> None:
    """In place, since the path may be a mounted file. The old text is covered in one write, so that
    a kill never leaves the file empty or mixed."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb", buffering=0) as raw:
        raw.write(content.ljust(os.fstat(raw.fileno()).st_size))
        raw.truncate(len(content))


def _post(address: str, report: Report) -> None:
    from http.client import HTTPConnection, HTTPException, HTTPSConnection

    url, headers = urlsplit(address), {"Content-Type": "application/json"}
    if url.username:
        user = f"{unquote(url.username)}:{unquote(url.password or '')}"
        headers["Authorization"] = f"Basic {b64encode(user.encode()).decode()}"
    body = json.dumps({"host": socket.gethostname(), **report.as_dict()})
    connect = HTTPSConnection if url.scheme == "https" else HTTPConnection
    try:
        with closing(connect(url.netloc.rpartition("@")[2], timeout=2 * _POST)) as client:
            client.request(
                "POST", (url.path or "/") + f"?{url.query}" * bool(url.query), body, headers
            )
            if (status := client.getresponse().status) >= 300:
                raise HTTPException(f"it answered {status}")
    except (OSError, HTTPException) as error:
        logger.error("The report could not be sent to --report-url: %s", error)

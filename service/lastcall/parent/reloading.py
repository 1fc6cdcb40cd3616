"""`--reload`: a group of one worker, which is restarted when its files change."""

import logging
import os
import threading
import time
from pathlib import Path
from typing import Any

import watchfiles
from uvicorn.supervisors.watchfilesreload import FileFilter

from lastcall.core.errors import Refused, StartupError
from lastcall.core.events import logger
from lastcall.parent.child import Child
from lastcall.parent.group import Group
from lastcall.parent.guests import Guests
from lastcall.parent.settings import Settings
from lastcall.parent.systemd import Notifier

_WORK = 3.0  # the time that requests and background work get at a change
_HOOKS = 5.0
_MOST_NAMED = 5


class ReloadingGroup(Group):
    """The old worker exits before the new one starts, so the two never compete for a file or a
    port. Connections wait in the socket's queue meanwhile."""

    def __init__(self, settings: Settings, terms: Any) -> None:
        super().__init__(settings, terms)
        self._edited: set[str] = set()
        self._watching = False
        self._unwatch = threading.Event()

    def start(self) -> str:
        """Returns once a worker serves, however many edits that takes."""
        self._sockets.open()
        self.run(self._watch)
        self.until_or_stop(lambda: self._watching)  # before the worker reads any file
        while self._restart():
            self._await_change()
        self._first_start = 1.0
        return self._sockets.url

    def keep(self, notifier: Notifier, status: str) -> None:
        while True:
            self._await_change()
            askers, self._reloads = self._reloads, []
            if not (error := self._restart()):
                logger.info("Reload complete")
            for outcome in askers:
                outcome.append(error)
            self.lock.notify_all()

    def finish(self) -> None:
        self._unwatch.set()
        super().finish()
        self.until(lambda: not self._watching, 1)  # or the interpreter would exit under it

    def on_signal(self, signum: int) -> bool:
        """Here SIGHUP means that the developer has closed the terminal."""
        return Guests.on_signal(self, signum)

    def resize(self, workers: int) -> None:
        raise Refused("--reload runs one worker")

    def _watch(self) -> None:
        logging.getLogger("watchfiles").setLevel(logging.WARNING)
        wanted = FileFilter(self.terms)
        wanted.exclude_dirs = [folder.resolve() for folder in wanted.exclude_dirs]
        with self.unlocked():
            for changes in watchfiles.watch(
                *self.terms.reload_dirs,
                watch_filter=lambda _, path: wanted(Path(path)),
                ignore_permission_denied=True,
                stop_event=self._unwatch,
                rust_timeout=200,
                yield_on_timeout=True,
            ):
                with self.lock:
                    self._watching = True
                    self._edited.update(path for _, path in changes)
                    self.lock.notify_all()
        self._watching = False

    def _await_change(self) -> None:
        """An edit, a limit that the worker has reached, or `lastcall ctl reload`."""

        def others() -> list[str]:
            limits = [each.said["replace"] for each in self.serving if "replace" in each.said]
            return limits + ["lastcall ctl reload"] * bool(self._reloads)

        self.until_or_stop(lambda: self._edited or others())
        self.until_or_stop(lambda: False, self.terms.reload_delay)  # an editor may save several
        names = ", ".join(sorted(map(os.path.relpath, self._edited))[:_MOST_NAMED])
        logger.info("Reloading: %s", f"{names} changed" if names else ", ".join(others()))

    def _restart(self) -> StartupError | None:
        """Returns why the new worker does not serve, if it does not."""
        for old in self.children.copy():
            self._see_off(old)
        self._edited.clear()
        new = self.spawn()
        # A start that hangs may be what the next edit mends.
        self.until_or_stop(lambda: new.started or new.leaving or self._edited)
        if new.started and not new.leaving:
            self.let_accept(new)
            self.until_or_stop(lambda: new.joined or new.leaving)
        self.reloads["complete" if new.joined else "failed"] += 1
        if new.joined:
            return None
        if not new.leaving:
            return StartupError("a file changed while the worker was starting")
        self.until_or_stop(lambda: new.ended or self._edited)
        logger.error("Waiting for a change, since worker %d %s", new.pid, new.departure)
        return StartupError(f"worker {new.pid} {new.departure}")

    def _see_off(self, child: Child) -> None:
        work = max(self.settings.budget.timeouts.values(), default=_WORK)
        self.retire(child, "--reload")
        self.kill_by(child, time.monotonic() + work + max(work, _HOOKS))
        if not self.until_or_stop(lambda: child.ended, work):
            child.link.send("hurry")
        self.wait_until_gone(child)

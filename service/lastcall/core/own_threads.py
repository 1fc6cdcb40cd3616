"""lastcall's own threads, which are never the app's work."""

import threading
from collections.abc import Callable
from contextlib import suppress


class OwnThread(threading.Thread):
    """The census knows one by this class."""

    _has_run = False

    def join(self, timeout: float | None = None) -> None:
        """Python 3.12.0 to 3.12.2 start no thread once they exit, so its caller does its work."""
        if self.ident is not None:
            super().join(timeout)
        elif not self._has_run:
            self._has_run = True
            self.run()


def in_thread(function: Callable[..., object], *args: object) -> threading.Thread:
    thread = OwnThread(target=function, args=args, name="lastcall", daemon=True)
    with suppress(RuntimeError):  # the interpreter is exiting
        thread.start()
    return thread

"""Hears the parent's signals in a thread, each with the time at which it came."""

import os
import signal
import time
from collections.abc import Callable
from queue import SimpleQueue

from lastcall.core.own_threads import in_thread

STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}
# At this signal, which apps leave alone, `faulthandler` writes a stack with neither loop nor GIL.
STACK_SIGNAL = signal.SIGVTALRM
# All else that an app may want, and that would otherwise end or suspend only the parent.
_OTHERS = ["HUP", "QUIT", "ABRT", "USR1", "USR2", "ALRM", "WINCH", "TSTP", "TTIN", "TTOU", "CHLD"]
_REAL_TIME = range(getattr(signal, "SIGRTMIN", signal.NSIG), signal.NSIG)
SIGNALS = {*STOP_SIGNALS, *(getattr(signal, f"SIG{name}") for name in _OTHERS), *_REAL_TIME}


class Signals:
    def __init__(self) -> None:
        """From now on no signal is fatal, and none is lost."""
        self.stop_at: float | None = None  # when the first that asks for a stop came
        self._queue: SimpleQueue[tuple[int, float]] = SimpleQueue()
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        # A Python handler waits for the main thread. The interpreter writes here at once.
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        for signum in SIGNALS:
            nohup = signum == signal.SIGHUP and signal.getsignal(signum) is signal.SIG_IGN
            if not nohup:
                signal.signal(signum, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        in_thread(self._read, reader)

    def deliver_to(self, receive: Callable[[int, float], None]) -> None:
        """`receive` gets the signals so far now, and later ones in a thread."""
        while not self._queue.empty():
            receive(*self._queue.get())
        in_thread(self._deliver, receive)

    def _read(self, reader: int) -> None:
        while signum := os.read(reader, 1)[0]:
            self._queue.put((signum, now := time.monotonic()))
            if signum in STOP_SIGNALS:
                self.stop_at = self.stop_at or now

    def _deliver(self, receive: Callable[[int, float], None]) -> None:
        while True:
            receive(*self._queue.get())

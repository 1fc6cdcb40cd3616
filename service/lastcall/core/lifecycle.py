"""What an app sees of the runtime."""

import asyncio
import math
import threading
from collections.abc import Awaitable, Callable
from types import TracebackType
from typing import Any, TypeVar, overload

from lastcall.core.arguments import Duration, duration
from lastcall.core.calls import Call, Spawned, name_of, require_callable
from lastcall.core.checks import Check, Checks
from lastcall.core.hooks import Hook
from lastcall.core.internals import running_loop
from lastcall.core.phases import DRAIN, Phase
from lastcall.core.report import Outcome
from lastcall.core.runtime import Runtime, find_runtime
from lastcall.core.schedule import Periodic
from lastcall.core.token import StopToken
from lastcall.core.work import Ledger, Work

T = TypeVar("T")


class Lifecycle:
    """Get one from `lastcall.current()`. Every method is safe in any thread."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    @property
    def phase(self) -> Phase:
        """A string: starting, running, notice, requests, tasks, hooks or stopped."""
        return self._runtime.phase

    @property
    def stop(self) -> StopToken:
        """Set the moment that a stop is requested."""
        return self._runtime.tokens[Phase.NOTICE]

    def stop_at(self, phase: str) -> StopToken:
        """A token that is set when `phase` begins."""
        if phase not in DRAIN:
            raise ValueError(f"{phase!r} is not a phase; use one of {', '.join(DRAIN)}")
        return self._runtime.tokens[Phase(phase)]

    def request_stop(self, reason: str = "requested") -> None:
        """Begin the drain, and return at once."""
        self._runtime.request_stop(str(reason), whole_group=True)

    @property
    def cordoned(self) -> bool:
        """Whether the process has been taken out of the rotation."""
        return self._runtime.cordoned

    def cordon(self) -> None:
        """Leave the rotation: fail `/readyz`, keep no connection alive, and claim no new job."""
        self._runtime.cordon(True)

    def uncordon(self) -> None:
        """Come back into the rotation."""
        self._runtime.cordon(False)

    def check(
        self,
        name: str,
        fn: Callable[..., object],
        /,
        *args: object,
        every: Duration = 5,
        timeout: Duration = 2,
        required: bool = True,
    ) -> None:
        """Run `fn(*args)` in the background. It fails if it raises, returns False or times out.

        A `required` check fails `/readyz` until it passes. Any other is only shown.
        """
        require_callable(fn)
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise ValueError(f"A check's name must be a line of text, not {name!r}")
        times = duration("timeout", timeout), duration("every", every)
        check = Check(name, fn, args, self._runtime.untracked.context(), *times, bool(required))
        self._runtime.part(Checks).add(check)

    @overload
    def spawn(
        self,
        fn: Callable[..., Awaitable[T]],
        /,
        *args: object,
        name: str | None = None,
        critical: bool = False,
    ) -> Spawned[T]: ...

    @overload
    def spawn(
        self,
        fn: Callable[..., T],
        /,
        *args: object,
        name: str | None = None,
        critical: bool = False,
    ) -> Spawned[T]: ...

    def spawn(
        self,
        fn: Callable[..., Any],
        /,
        *args: object,
        name: str | None = None,
        critical: bool = False,
    ) -> Spawned[Any]:
        """Run `fn(*args)` as work that the drain waits for; a plain function gets a thread.

        If `critical` work raises, the process drains and exits 1. Raises `Rejected` once the
        `tasks` phase has ended.
        """
        require_callable(fn)
        call = Call(name or name_of(fn), fn, args, self._runtime.tracked.context())
        return self._runtime.spawn(call, critical=critical)

    def every(
        self,
        seconds: float,
        fn: Callable[..., object],
        /,
        *args: object,
        name: str | None = None,
        delay: float | None = None,
    ) -> Spawned[None]:
        """Run `fn(*args)` every `seconds` until a stop, first after `delay` (one period).

        Runs never overlap, and one that raises is logged and does not end the series.
        """
        require_callable(fn)
        name, context = name or name_of(fn), self._runtime.tracked.context()
        series = Periodic(name, fn, args, context, seconds, delay, self.stop, self._runtime.clock)
        return self._runtime.spawn(series)

    def track(self, name: str) -> "Tracked":
        """A `with` block that the drain waits for. Raises `Rejected` once `tasks` has ended."""
        return Tracked(name, self._runtime.tasks)

    def on_stop(self, fn: Callable[..., object], /, *args: object) -> None:
        """Spawn `fn(*args)` as soon as a stop is requested, to pause a scheduler or a consumer."""
        require_callable(fn)
        self._runtime.on_stop(Call(name_of(fn), fn, args, self._runtime.tracked.context()))

    def on_shutdown(
        self,
        fn: Callable[..., object],
        /,
        *args: object,
        order: float = 0,
        timeout: float | None = None,
        name: str | None = None,
    ) -> Hook:
        """Run `fn(*args)` once, after all work has ended and after hooks of a lower `order`.

        Raises `Rejected` once hooks have run.
        """
        require_callable(fn)
        if not isinstance(order, int | float) or not math.isfinite(order):
            raise ValueError(f"order must be a finite number, not {order!r}")
        call = Call(name or name_of(fn), fn, args, self._runtime.untracked.context())
        seconds = None if timeout is None else duration("timeout", timeout, 0)
        return self._runtime.hooks.add(call, order, seconds)


def current() -> Lifecycle:
    """The lifecycle that the calling code runs under. Raises `RuntimeError` if there is none."""
    if runtime := find_runtime():
        return runtime.part(Lifecycle)
    raise RuntimeError(
        "No lifecycle is running here. Start the app with `lastcall serve module:app`, or call "
        "app.add_middleware(lastcall.Graceful) and current() from the lifespan or a request. "
        "In a test, use lastcall.testing"
    )


class Tracked(Work):
    def __init__(self, name: str, ledger: Ledger) -> None:
        self.name = str(name)
        self._ledger = ledger

    def __enter__(self) -> None:
        if self in self._ledger.active:
            raise RuntimeError(f"{self.name} is already entered; call life.track() for each block")
        self.task = asyncio.current_task() if running_loop() else None
        self.thread = None if self.task else threading.current_thread()
        self._ledger.admit(self)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        # An error is left to the code around the block, which may well handle it.
        was_cut = self.cut and error is not None
        self.task = None
        self._ledger.settle(self, Outcome.CANCELLED if was_cut else Outcome.COMPLETED)

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, *exit: Any) -> None:
        self.__exit__(*exit)

    def cancel(self) -> None:
        """Its task may be other work too, or run on another thread's loop."""
        if (task := self.task) and not task.get_loop().is_closed():
            self.cut = True
            task.get_loop().call_soon_threadsafe(self._cancel_once)

    def _cancel_once(self) -> None:
        if self.task and not self.task.cancelling():
            self.task.cancel()

"""One call that was given to a pool."""

import asyncio
import contextvars
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lastcall.core.calls import Invocation, name_of
from lastcall.core.token import StopToken


@dataclass(eq=False, repr=False)
class Submission:
    """What hooks and `on_full` are shown, and what `shutdown_now` returns."""

    fn: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    priority: float
    future: Any  # asyncio's in a TaskPool, a concurrent one in a ThreadPool

    @property
    def name(self) -> str:
        """The name of its function, as errors and the report show it."""
        return name_of(self.fn)

    def __repr__(self) -> str:
        return f"<Submission {self.name}>"  # arguments may hold secrets


class Item(Invocation):
    """A submission as its pool and the drain see it. It is `waiting` until it has a worker."""

    waiting = True
    future: Any = None
    periodic = False
    abandoned = False
    refusal: str | None = None  # why it was dropped
    room: StopToken | None = None  # ends its submitter's wait for room
    timer: asyncio.TimerHandle | None = None

    def __init__(
        self,
        pool: str,
        fn: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        priority: float = 0,
    ) -> None:
        self.pool = pool
        self.fn = fn
        self.args = args
        self.kwargs = kwargs
        self.priority = priority
        self.context = contextvars.copy_context()

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{name_of(self.fn)} in {self.pool}"

    @cached_property
    def submission(self) -> Submission:
        return Submission(self.fn, self.args, self.kwargs, self.priority, self.future)

    def begin(self, now: float) -> None:
        self.started, self.waiting = now, False

    def abandon(self) -> None:
        self.abandoned = True


def for_asyncio(name: str, error: BaseException) -> BaseException:
    """The first two would escape the event loop, and no asyncio future can hold the third."""
    if not isinstance(error, SystemExit | KeyboardInterrupt | StopIteration):
        return error
    wrapper = RuntimeError(f"{name} raised {error!r}")
    wrapper.__cause__ = error
    return wrapper

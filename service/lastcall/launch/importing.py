"""Imports an ASGI app so that its top-level code finds the event loop as it would under uvicorn.

uvicorn's workers import inside the running loop, as its lone process did in older releases, and
some apps rely on that. Others call `asyncio.run` at import, which works only outside a loop.
"""

import asyncio
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import uvicorn

from lastcall.core.events import logger
from lastcall.launch.setup import load

_ALWAYS_IN_THE_LOOP = not hasattr(uvicorn.Config, "load_app")


def import_app(target: object, loop: asyncio.AbstractEventLoop, *, in_a_worker: bool) -> None:
    """An app that turns out to need a running loop is left for the server's start-up to import."""
    try:
        with _lent(loop) if in_a_worker or _ALWAYS_IN_THE_LOOP else nullcontext():
            load(target)
    except Exception as error:
        if "RuntimeError: no running event loop\n" not in traceback.format_exception(error):
            raise
        logger.info("The app needs a running event loop at import, so it is imported again in one")


@contextmanager
def _lent(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """For `get_event_loop().create_task`. The app may take the loop for its own, and close it."""
    asyncio.set_event_loop(loop)
    vars(loop)["close"] = lambda: None
    try:
        yield
    finally:
        del loop.close

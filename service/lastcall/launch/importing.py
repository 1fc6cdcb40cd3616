"""Imports an ASGI app so that its top-level code finds the event loop as it would under uvicorn.

uvicorn's workers import inside the running loop, as its lone process did in older releases, and
some apps rely on that. Others call `asyncio.run` at import, which works only outside a loop.
"""

import asyncio

import uvicorn

from lastcall.core.events import logger
from lastcall.launch.setup import load


def import_app(target: object, loop: asyncio.AbstractEventLoop, *, in_a_worker: bool) -> None:
    """An app that turns out to need a running loop is left for the server's start-up to import."""
    if in_a_worker or not hasattr(uvicorn.Config, "load_app"):
        asyncio.set_event_loop(loop)  # for `get_event_loop().create_task`
        vars(loop)["close"] = lambda: None  # the app may take the loop for one of its own
    try:
        load(target)
    except RuntimeError as error:
        if str(error) != "no running event loop":
            raise
        logger.info("The app needs a running event loop at import, so it is imported again in one")
    finally:
        vars(loop).pop("close", None)

"""Receiving a request's body, within a size and a time."""

import asyncio
import logging
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from starlette.requests import Request
from starlette.types import Message, Receive

from lastcall.pools import ThreadPool
from stockroom.api.errors import Refusal
from stockroom.sheets import Sheet

log = logging.getLogger("stockroom")


def bounded(request: Request, limit: int, seconds: float) -> Receive:
    """The request's `receive`, refusing a body that is too large, late or cut. Time starts now."""
    deadline = asyncio.get_running_loop().time() + seconds
    size, more = 0, True

    def check(size: float) -> None:
        if size > limit:
            raise Refusal(413, f"The body is over the limit of {limit} bytes.")

    async def receive() -> Message:
        nonlocal size, more
        if not more:
            return await request.receive()
        try:
            async with asyncio.timeout_at(deadline):
                message = await request.receive()
        except TimeoutError:
            raise Refusal(
                408,
                f"The body did not arrive within the limit of {seconds:g} s.",
                headers={"Connection": "close"},
            ) from None
        if message["type"] == "http.disconnect":
            # Not 400, which would be kept as the answer to the request's Idempotency-Key.
            raise Refusal(408, "The connection closed before the body ended.")
        check(size := size + len(message.get("body", b"")))
        more = message.get("more_body", False)
        return message

    # The server has already refused a length that is not a number.
    check(float(request.headers.get("content-length", 0)))
    return receive


@asynccontextmanager
async def received_sheet(request: Request, threads: ThreadPool) -> AsyncIterator[Sheet]:
    """The body, in a file that has no name: not even a killed process leaves it behind."""
    file = None
    try:
        try:
            file = tempfile.TemporaryFile()  # noqa: SIM115
            async for chunk in request.stream():
                await threads.run(file.write, chunk)
            await threads.run(file.seek, 0)
            sheet = await threads.run(Sheet, file)
        except OSError as error:
            log.error("Cannot hold an upload in TMPDIR, which must be writable: %s", error)
            raise Refusal(503, "The server has no room for the file.") from None
        yield sheet
    finally:
        if file:
            with suppress(OSError):  # on a full disk, closing tries the failed write again
                file.close()

"""Keeping a request's body within a size and a time."""

import asyncio

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stockroom.api.errors import Refusal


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


class EarlyAnswers:
    """Ends a connection whose request was answered before its body had arrived.

    Left alone, the server would read and discard the rest for ever.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not _may_be_long(scope):
            return await self._app(scope, receive, send)
        unread = True

        async def receive_part() -> Message:
            nonlocal unread
            message = await receive()
            unread = message.get("more_body", False)
            return message

        async def send_then_close(message: Message) -> None:
            if unread and message["type"] == "http.response.start":
                MutableHeaders(scope=message)["connection"] = "close"
            await send(message)

        return await self._app(scope, receive_part, send_then_close)


def _may_be_long(scope: Scope) -> bool:
    headers, limit = Headers(scope=scope), scope["state"]["settings"].body_limit
    return "transfer-encoding" in headers or float(headers.get("content-length", 0)) > limit

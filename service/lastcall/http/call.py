"""The coroutines of an ASGI call: the one that runs the app, and its `receive` and `send`.

They do the waiting and little else, since they stay Python when `request.py` is compiled.
"""

import asyncio
from types import MethodType
from typing import Any

from lastcall.asgi.types import App, Message, Receive, Scope, Send
from lastcall.http.request import Request
from lastcall.http.response import plain_messages
from lastcall.http.service import Service, logger


async def run(app: App, request: Request[Any], service: Service) -> None:
    if service.aborted:  # it has been counted as never read
        return
    request.called = True
    try:
        result = await app(request.scope, MethodType(receive, request), MethodType(send, request))  # type: ignore[func-returns-value]
    except GeneratorExit:
        raise
    except BaseException as error:
        logger.error("Exception in ASGI application\n", exc_info=error)
        request.fail()
    else:
        if result is not None:
            logger.error("ASGI callable should return None, but returned '%s'.", result)
        if not request.ended:
            request.left_unanswered()
    finally:
        service.running -= 1


async def receive(request: Request[Any]) -> Message:
    while (message := request.next_message()) is None:
        await request.changed()
    return message


async def send(request: Request[Any], message: Message) -> None:
    while request.paused and not (request.gone or request.ended):
        await request.changed()
    if not request.take(message):
        await asyncio.sleep(0)  # a loop that only sends must still let others run


async def shed(scope: Scope, receive: Receive, send: Send) -> None:
    """The app of a request that is over the limit on concurrency."""
    for message in plain_messages(503, b"Service Unavailable"):
        await send(message)

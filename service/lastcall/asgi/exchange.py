"""One HTTP request as work in flight."""

import asyncio
import shlex
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from lastcall.asgi import sse_starlette
from lastcall.asgi.nesting import Nesting, cancel_those_left
from lastcall.asgi.rejections import rejection_behind_500
from lastcall.asgi.responses import Response, problem, shutting_down
from lastcall.asgi.routes import request_name, template_of
from lastcall.asgi.states import CANCELLED, MOVES, MUTED, Event, State
from lastcall.asgi.types import Message, Scope, Send
from lastcall.census.activity import thread_result
from lastcall.core.events import logger
from lastcall.core.report import Outcome
from lastcall.core.waiting import own_task
from lastcall.core.work import Work

GOODBYE = 1.0  # the longest wait for each step of a close
AGAIN = 0.05  # nothing tells of a handler's coming to rest, so it is looked at again

_CUT = shutting_down("The server shut down before this request finished")
_TOO_LATE = shutting_down("The server is shutting down, and did not start this request")
_BUSY = problem(503, "The server cannot take this work now", headers={"retry-after": "1"})
_OF_THE_500 = (b"content-", b"transfer-encoding", b"etag", b"retry-after")
# By their own standards these have no whole: each part stands alone.
_FEEDS = (b"text/event-stream", b"multipart/x-mixed-replace")


class Exchange(Work):
    """Made for every request, so it sets only what every request reads, and `send` does little."""

    task: asyncio.Task[Any]
    state = State.RUNNING
    outcome = Outcome.COMPLETED  # unless it is cut
    spoke = 0.0  # when it last sent a part of a streamed body, or a WebSocket's message
    asked = 0.0  # when the app was last given a WebSocket's message
    # Asked at the deadline. Returns whether it has closed this one, which then is not cut.
    spare: Callable[["Exchange"], bool] | None = None
    _concluding: asyncio.Task[None] | None = None
    _held: asyncio.Event

    def __init__(self, scope: Scope, send: Send, nesting: Nesting, started: float) -> None:
        self.scope = scope
        self.started = started
        self._send = send
        self._nesting = nesting
        self.head: Message | None = None  # the message that began the response
        self.muted = False
        self.owes_answer = True

    def move(self, event: Event) -> None:
        self.state = MOVES[self.state].get(event, self.state)
        self.muted, self.cut = self.state in MUTED, self.state is State.CUT

    @property
    def name(self) -> str:  # type: ignore[override]
        return request_name(self.scope, self._nesting.app)

    @property
    def route(self) -> str | None:
        return template_of(self.scope, self._nesting.app)

    @property
    def hint(self) -> str | None:  # type: ignore[override]
        if self.outcome is Outcome.UNSURE or self.is_streaming:
            glob = shlex.quote(self.name.partition(" ")[2].replace("[", "[[]").replace(",", "?"))
            return f"If this is meant never to end, add --close-streams {glob}"
        return None

    @property
    def is_streaming(self) -> bool:
        """A response of a stated length is finite, and ending it early would truncate it."""
        return bool(self.head and self.owes_answer) and self.header(b"content-length") is None

    @property
    def is_broken_off(self) -> bool:
        return bool(self.head) and self.owes_answer and self.state in CANCELLED

    @property
    def is_feed(self) -> bool:
        return (self.header(b"content-type") or b"").lower().startswith(_FEEDS)

    def header(self, name: bytes) -> bytes | None:
        headers = self.head.get("headers", ()) if self.head else ()
        return next((bytes(value) for key, value in headers if key.lower() == name), None)

    async def send(self, message: Message) -> None:
        if self.muted:
            await asyncio.sleep(0)  # a loop that only sends must still let others run
        elif self.head is None and message["type"] == "http.response.start":
            if message["status"] == 500 and (why := rejection_behind_500(self.scope)):
                await self.turn_away(why, message.get("headers", ()))
                return
            self.head = message
            await self._send(message)
        else:
            await self._send(message)
            self.owes_answer = message.get("more_body", False)
            # A line that begins with a colon is an event stream's ping, which says nothing.
            if self.owes_answer and (body := message.get("body") or b"")[:1] != b":":
                self.spoke = time.monotonic()
                if self.state is State.HOLDING and self._ends_an_event(bytes(body[-4:])):
                    self.move(Event.EVENT_SENT)
                    await self._held.wait()

    def _ends_an_event(self, tail: bytes) -> bool:
        kind = (self.header(b"content-type") or b"").lower()
        if kind.startswith(b"text/event-stream"):
            return tail.endswith((b"\n\n", b"\r\n\r\n", b"\r\r"))
        return tail.endswith(b"\n") or not kind.endswith((b"ndjson", b"jsonl"))

    def hold(self) -> None:
        """Once the stream has sent its next event, keep it from going on."""
        if self.state is State.RUNNING:
            self._held = asyncio.Event()
            self.move(Event.HOLD)

    async def turn_away(self, why: str, headers: Iterable[tuple[bytes, bytes]] = ()) -> None:
        """Answer 503, keeping those `headers` of the app's 500 that are not about its body."""
        logger.warning("%s was answered 503: %s", self.name, why)
        self.move(Event.REJECT)
        kept = [pair for pair in headers if not pair[0].lower().startswith(_OF_THE_500)]

        async def send(message: Message) -> None:
            if self.head is None:
                self.head = message = {**message, "headers": [*message["headers"], *kept]}
            await self._send(message)

        await _BUSY.send_to(send)

    def tasks(self) -> list[asyncio.Task[Any]]:
        return self._nesting.family(self.task)

    def relatives(self) -> list[asyncio.Task[Any]]:
        return self._nesting.family(self.task, whole=True)

    def kin(self) -> list[asyncio.Task[Any]]:
        """Its relatives, and whatever other tasks it has started."""
        return self._nesting.kin(self.task)

    def note(self, outcome: Outcome) -> None:
        """A doubt is never taken back."""
        if self.outcome is not Outcome.UNSURE:
            self.outcome = outcome

    def close(self, outcome: Outcome) -> None:
        """Begin to end it, in the gentlest way that it has."""
        self.note(outcome)
        if self.state is State.HELD:
            asyncio.get_running_loop().call_later(AGAIN, self._held.set)
        if self.owes_answer and self.outcome is Outcome.CLOSED and sse_starlette.end(self.kin()):
            self.move(Event.TELL)
        else:
            self.dismiss()

    def dismiss(self) -> None:
        if self.state not in CANCELLED:
            self.move(Event.DISMISS)
            self.interrupt()

    def cancel(self) -> None:
        if self.state is State.DISMISSED or (self.spare and self.spare(self)):
            return
        # A plain endpoint that returns before it is abandoned may still give its answer.
        if self.head or not thread_result(self.tasks()[-1]):
            self.move(Event.CUT)
        self.interrupt()

    def interrupt(self) -> None:
        """Cancel the app's code. That cuts it, unless it has been dismissed."""
        family = self.tasks()
        innermost = family[-1]

        def cancel(_: object = None) -> None:
            if innermost.cancel():
                self.move(Event.CUT)
            if len(family) > 1:
                self._unwinding = cancel_those_left(family)

        if result := thread_result(innermost):
            # Cancelling now would close the request's resources under the running thread.
            result.add_done_callback(cancel)
        else:
            cancel()

    def abandon(self) -> asyncio.Future[None]:
        self.move(Event.CUT)
        return self.conclude()

    async def refuse(self) -> None:
        await self._answer(_TOO_LATE)

    def conclude(self) -> asyncio.Future[None]:
        """Say to the client, once, what the app no longer will."""
        self._concluding = self._concluding or own_task(self._end_response())
        return self._concluding

    async def _end_response(self) -> None:
        if self.head is None and self.state in CANCELLED:
            await self._answer(_CUT)
        elif self.state in (State.DISMISSED, State.TOLD) and self.owes_answer:
            # What may have been an answer is broken off, so that it cannot pass for whole.
            if self.outcome is Outcome.CLOSED:
                with suppress(OSError):  # or a timeout, if the client has stopped reading
                    async with asyncio.timeout(GOODBYE):
                        await self._send({"type": "http.response.body", "body": b""})
                    self.owes_answer = False
            self.scope["lastcall.broken_off"] = self.owes_answer

    async def _answer(self, response: Response) -> None:
        await response.send_to(self._send)

"""A WebSocket as work in flight: its messages are finished, it is closed, and it cleans up."""

import asyncio
import time
from collections import deque
from contextlib import suppress
from typing import Any

from lastcall.asgi.exchange import GOODBYE, Exchange
from lastcall.asgi.nesting import Nesting
from lastcall.asgi.responses import Response
from lastcall.asgi.states import CONNECTED, Event, State
from lastcall.asgi.types import Message, Receive, Scope, Send
from lastcall.census.snapshot import Member
from lastcall.census.stacks import stack_at
from lastcall.core.report import Outcome

_SERVICE_RESTART = 1012
_TO_REST = 2.0  # for a client that gives its handler no rest, after the deadline
_TO_READ = 0.02  # the messages that come within this time had already arrived


class Closed(OSError):
    """ASGI's way to tell an app that it sent on a closed connection."""


class WebSocket(Exchange):
    state = State.HANDSHAKE
    _reader: asyncio.Task[Any] | None = None  # the task that was given the last message
    working: Member | None = None  # set by the drain: what is at work on a message
    backlog: deque[Message] | None = None  # what had arrived when the drain began
    _close_was_tried = _close_is_sent = False
    deadline = 0.0  # set by the drain: after this time, it is closed at its first rest

    def __init__(
        self, scope: Scope, receive: Receive, send: Send, nesting: Nesting, started: float
    ) -> None:
        super().__init__(scope, send, nesting, started)
        self._receive = receive

    @property
    def is_open(self) -> bool:
        return self.state in CONNECTED

    @property
    def has_news(self) -> bool:
        """Whether a message is still to be read, or may have started a task that is not known."""
        return bool(self.backlog) or self.asked > self._nesting.listed

    def is_handling(self, task: object) -> bool:
        return self.state is State.HANDLING and task is self._reader

    async def receive(self) -> Message:
        self.move(Event.ASK)
        if self.deadline and self.backlog is None:
            await self._read_backlog(_TO_READ)  # sent before the client could know, so all owed
        elif self._is_overdue(0) and not self.backlog and self.kin() == [self.task]:
            await self._close_unless_spoken_to()
        message = self.backlog.popleft() if self.backlog else await self._next()
        if message["type"] == "websocket.receive":
            self.move(Event.MESSAGE)
            self.asked, self._reader = time.monotonic(), asyncio.current_task()
        elif message["type"] == "websocket.disconnect":
            self.move(Event.END)
        return message

    async def _close_unless_spoken_to(self) -> None:
        if not (self._is_overdue(_TO_REST) or await self._read_backlog(0)):
            self.close(Outcome.CLOSED)
            await self.close_at_once()

    def _is_overdue(self, seconds: float) -> bool:
        return self.is_open and 0 < self.deadline < time.monotonic() - seconds

    async def _read_backlog(self, seconds: float) -> bool:
        self.backlog = backlog = deque[Message]()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not (backlog and backlog[-1]["type"] != "websocket.receive"):
                    backlog.append(await self._receive())
        return bool(backlog)

    async def _next(self) -> Message:
        """A message that cannot be answered is not begun: the close tells its client to resend."""
        while (message := await self._receive())["type"] == "websocket.receive":
            if self._is_overdue(_TO_REST):
                self.outcome = Outcome.UNSURE
            elif not self.muted:
                break
        return message

    async def send(self, message: Message) -> None:
        kind = message["type"]
        if self.muted:
            await asyncio.sleep(0)
            # Any other task only pushes, and to die of this would count as its failure.
            if kind != "websocket.close" and asyncio.current_task() in (self.task, self._reader):
                raise Closed("The server is shutting down")
            return
        await self._send(message)
        if kind == "websocket.send":
            self.spoke = time.monotonic()
        else:
            self.head, self.owes_answer = message, False
            self.move(Event.ACCEPT if kind == "websocket.accept" else Event.END)

    def close(self, outcome: Outcome) -> None:
        self.note(outcome)
        if self.is_open:
            self.move(Event.CLOSE)
        else:
            self.dismiss()
        self.conclude()

    async def close_at_once(self) -> None:
        """`close` sends its frame a turn later, when the connection may have read one more message.

        That one would be dropped after the client had a pong for it. A frame that has to wait is
        left to `conclude`.
        """
        if self.state is State.CLOSED and not self._close_was_tried:
            self._close_was_tried = True
            self._close_is_sent = await self._send_close(0)

    def cancel(self) -> None:
        super().cancel()
        if self.cut and self.working and self.stack:  # the reader's own would say nothing of use
            self.stack = stack_at(self.working) or self.stack

    async def _end_response(self) -> None:
        if self.head is None:
            await super()._end_response()
        elif self.state is not State.OVER and not self._close_is_sent:
            await self._send_close()

    async def _send_close(self, seconds: float = GOODBYE) -> bool:
        with suppress(OSError, RuntimeError):  # the client closed first, or has stopped reading
            async with asyncio.timeout(seconds):
                await self._send({"type": "websocket.close", "code": _SERVICE_RESTART})
            return True
        return False

    async def _answer(self, response: Response) -> None:
        """Deny the handshake. A close would read as 403, on which clients do not try again."""

        async def deny(message: Message) -> None:
            await self._send({**message, "type": f"websocket.{message['type']}"})

        if "websocket.http.response" in (self.scope.get("extensions") or ()):
            with suppress(OSError):
                await response.send_to(deny)
        else:
            await self._send_close()

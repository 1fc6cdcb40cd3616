"""The states of a connection, and the moves between them. No I/O and no clock."""

from enum import StrEnum, auto
from typing import Final


class State(StrEnum):
    NEW = auto()  # open, and no request has begun yet
    IDLE = auto()  # between requests
    LAST_CALL = auto()  # between requests in a drain: the client may send one more
    HEAD = auto()  # part of a request line and its headers has come
    RECEIVING = auto()  # the app has the request, and its body is still coming
    RESPONDING = auto()  # the app has the whole request
    DISCARDING = auto()  # the app has answered early, and the rest of the body is dropped
    FLUSHING = auto()  # the app has answered, and the client is still reading
    UPGRADING = auto()  # about to be handed to a WebSocket protocol
    # HTTP/2 has these, and is RESPONDING while any stream is owed its response.
    ANNOUNCED = auto()  # the first GOAWAY and a PING are out, and streams on their way are taken
    EMPTYING = auto()  # instead, for a client that a GOAWAY would break: new streams are held back
    FINISHING = auto()  # the final GOAWAY is out, and the streams that it names are answered
    # Both end with these.
    LINGERING = auto()  # all is said, but a close now could cost the client its answer
    CLOSING = auto()  # the transport has been told to close
    GONE = auto()  # closed, or handed over


class Event(StrEnum):
    PART_OF_HEAD = auto()
    REQUEST = auto()  # a whole head, with no body to follow
    REQUEST_WITH_BODY = auto()
    WEBSOCKET_REQUEST = auto()
    BODY_ENDED = auto()
    RESPONSE_BUFFERED = auto()  # the response has ended, but the kernel does not have all of it
    RESPONSE_SENT = auto()
    DRAIN = auto()
    FIRST_GOAWAY = auto()
    HOLD_BACK = auto()
    FINAL_GOAWAY = auto()
    LINGER = auto()
    CLOSE = auto()
    LOST = auto()
    HANDED_OVER = auto()


# Before Python 3.12 it is slow to look up an enum's member, and every request meets these.
NEW: Final = State.NEW
IDLE: Final = State.IDLE
REQUEST: Final = Event.REQUEST
RESPONSE_SENT: Final = Event.RESPONSE_SENT

Moves = dict[State, dict[Event, State]]

_ENDINGS = {Event.LINGER: State.LINGERING, Event.CLOSE: State.CLOSING, Event.LOST: State.GONE}
_LAST_STATES: Moves = {
    State.LINGERING: {Event.CLOSE: State.CLOSING, Event.LOST: State.GONE},
    State.CLOSING: {Event.LOST: State.GONE},
    State.GONE: {},
}
_BEGINNINGS = {
    Event.PART_OF_HEAD: State.HEAD,
    Event.REQUEST: State.RESPONDING,
    Event.REQUEST_WITH_BODY: State.RECEIVING,
    Event.WEBSOCKET_REQUEST: State.UPGRADING,
}
HTTP1: Moves = {
    State.NEW: {**_BEGINNINGS, Event.DRAIN: State.LAST_CALL, **_ENDINGS},
    State.IDLE: {**_BEGINNINGS, Event.DRAIN: State.LAST_CALL, **_ENDINGS},
    State.LAST_CALL: {**_BEGINNINGS, **_ENDINGS},
    State.HEAD: {**_BEGINNINGS, **_ENDINGS},
    State.RECEIVING: {
        Event.BODY_ENDED: State.RESPONDING,
        Event.RESPONSE_BUFFERED: State.DISCARDING,
        Event.RESPONSE_SENT: State.DISCARDING,
        **_ENDINGS,
    },
    State.RESPONDING: {
        Event.RESPONSE_BUFFERED: State.FLUSHING,
        Event.RESPONSE_SENT: State.IDLE,
        **_ENDINGS,
    },
    State.DISCARDING: {Event.BODY_ENDED: State.FLUSHING, **_ENDINGS},
    State.FLUSHING: {Event.RESPONSE_SENT: State.IDLE, **_ENDINGS},
    State.UPGRADING: {Event.HANDED_OVER: State.GONE, **_ENDINGS},
    **_LAST_STATES,
}

_SERVING = {
    Event.REQUEST: State.RESPONDING,
    Event.FIRST_GOAWAY: State.ANNOUNCED,
    Event.HOLD_BACK: State.EMPTYING,
    **_ENDINGS,
}
_LEAVING = {Event.FINAL_GOAWAY: State.FINISHING, **_ENDINGS}
HTTP2: Moves = {
    State.NEW: _SERVING,
    State.RESPONDING: {**_SERVING, Event.RESPONSE_SENT: State.IDLE},
    State.IDLE: _SERVING,
    State.ANNOUNCED: {Event.REQUEST: State.ANNOUNCED, **_LEAVING},
    State.EMPTYING: {Event.REQUEST: State.EMPTYING, **_LEAVING},
    State.FINISHING: _ENDINGS,
    **_LAST_STATES,
}

# What becomes of bytes that arrive. In any other state they wait for their turn, unparsed.
READS_HEAD: Final = frozenset({State.NEW, State.IDLE, State.LAST_CALL, State.HEAD})
READS_BODY: Final = frozenset({State.RECEIVING, State.DISCARDING})
ENDED: Final = frozenset(_LAST_STATES)  # they are dropped


class IllegalMove(Exception):
    def __init__(self, state: StrEnum, event: StrEnum) -> None:
        super().__init__(f"{event.name} cannot happen to a connection that is {state.name}")

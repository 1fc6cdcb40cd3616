"""The library's session, set up with the limits on what one client can make the server hold."""

from functools import cache
from typing import Final

from ngh2 import Configuration, Role, Setting
from ngh2 import Connection as Session

__all__ = ["MOST_STREAMS", "Session", "new_session"]

MOST_STREAMS: Final = 128
STREAM_WINDOW = 256 * 1024  # of a request's body, which may come before the app reads it
# The streams' windows are the bound. A smaller one for the whole connection would let a handler
# that does not read starve the others.
_CONNECTION_WINDOW = 2**31 - 1
# Headers over the library's own limit end the connection, and every stream on it. Up to this far
# past ours, only the one request is refused.
_HEADER_SLACK = 65536
# A larger response head costs only its own stream. Sent, it could make the client end them all.
_MOST_SENT_HEADERS = 1024 * 1024
_SMALLEST_FIELD = 32
_SMALL_FRAME = 4096


@cache
def _configuration(most: int) -> Configuration:
    return Configuration(
        auto_window_update=False,
        max_inbound_header_list_size=most,
        max_inbound_header_count=most // _SMALLEST_FIELD,
        max_continuations=most // _SMALL_FRAME,
        max_send_header_block_length=_MOST_SENT_HEADERS,
    )


def new_session(limit_header_size: int) -> Session:
    session = Session(Role.SERVER, _configuration(limit_header_size + _HEADER_SLACK))
    session.initiate_connection(
        {
            Setting.MAX_CONCURRENT_STREAMS: MOST_STREAMS,
            Setting.INITIAL_WINDOW_SIZE: STREAM_WINDOW,
            Setting.MAX_HEADER_LIST_SIZE: min(limit_header_size, 2**32 - 1),
        }
    )
    session.set_local_window_size(_CONNECTION_WINDOW)
    return session

"""What only the kernel knows of a connection, and what a transport has no call for."""

import fcntl
import os
import select
import socket
import struct
import termios
from contextlib import suppress
from typing import Any

Address = tuple[Any, ...] | None  # a host and a port, or a path and None

_SIOCOUTQNSD = 0x894B


def has_unread(sock: socket.socket) -> bool:
    """Whether bytes have come that the loop has not read. The end of the stream is none."""
    try:
        return bool(sock.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT))
    except OSError:
        return False


def is_full(sock: socket.socket) -> bool:
    """Whether the kernel takes no more for now, because the client is not reading."""
    if sock.fileno() < 0:
        return False
    poll = select.poll()
    poll.register(sock.fileno(), select.POLLOUT)
    return not poll.poll(0)


def has_queue(listener: socket.socket) -> bool:
    """Whether a connection is waiting to be accepted."""
    poll = select.poll()
    poll.register(listener, select.POLLIN)
    return any(events & select.POLLIN for _, events in poll.poll(0))


def unsent(sock: socket.socket, request: int = _SIOCOUTQNSD) -> int:
    """The bytes that the kernel has taken and not yet sent. Only Linux tells, and only for TCP."""
    try:
        return int(struct.unpack("i", fcntl.ioctl(sock.fileno(), request, bytes(4)))[0])
    except (OSError, ValueError):
        return 0


def undelivered(sock: socket.socket) -> int:
    """Those, and the bytes that are on their way. A unix socket tells this too."""
    return unsent(sock, termios.TIOCOUTQ)


def lowest_free_descriptor() -> int | None:
    """At least this many are in use. None if all are."""
    try:
        os.close(lowest := os.open(os.devnull, os.O_RDONLY))
    except OSError:
        return None
    return lowest


def reset_at_close(sock: socket.socket) -> None:
    with suppress(OSError):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def stop_receiving(sock: socket.socket) -> None:
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RD)

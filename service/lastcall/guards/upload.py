"""A keyed request's body, which is received whole before its key takes a connection."""

import asyncio
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from tempfile import SpooledTemporaryFile
from typing import IO

from lastcall.asgi.routes import route_path
from lastcall.asgi.types import Message, Receive, Scope
from lastcall.guards.keys import hash_of
from lastcall.guards.refusal import Refusal

log = logging.getLogger("lastcall.guards")

_IN_MEMORY = 2**20
_CHUNK = 2**18
_BOUNDARY = re.compile(rb';[ \t]*boundary=(?:"([^"]+)"|([^\s;"]+))', re.IGNORECASE)
_LONGEST_TYPE = 1024  # The boundary is stored, and the standard gives it 70 characters at most.


def read_boundary(headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    """Empty unless the body is multipart. A client picks a new one each time it encodes a form."""
    value = next((value for name, value in headers if name == b"content-type"), b"")
    if len(value) > _LONGEST_TYPE or not value.lower().startswith(b"multipart/"):
        return b""
    match = _BOUNDARY.search(value)
    return match[1] or match[2] if match else b""


def swap_boundary(body: IO[bytes], old: bytes, new: bytes, size: int) -> Iterator[bytes]:
    """What `body` would have been with another boundary, in parts of about `size` bytes."""
    old, new, before = b"\n--" + old, b"\n--" + new, b"\n"  # The first delimiter starts a line too.
    # Reading on to the end of a line, or for a delimiter's length, leaves none cut in two.
    while part := body.read(size) + body.readline(len(old)):
        yield (before + part).replace(old, new)[1:]
        before = part[-1:]


class Upload(SpooledTemporaryFile[bytes]):
    def __init__(self, scope: Scope, receive: Receive) -> None:
        super().__init__(_IN_MEMORY)
        self.boundary = read_boundary(scope["headers"])
        self._receive = receive
        self._declared = dict(scope["headers"]).get(b"content-length", b"")
        self._size = 0
        self._delivered = False
        # The whole path, which tells one mounted app from another.
        path = scope.get("root_path", "") + route_path(scope)
        self._target = hash_of(
            scope["method"].encode(),
            path.encode(errors="surrogatepass"),
            scope.get("query_string", b""),
        )
        self.fingerprint = self._target.copy()

    async def store(self, most: int, seconds: float, silence: float) -> None:
        """Receive up to `most` bytes within `seconds`, with no pause longer than `silence`."""
        too_large = f"With an Idempotency-Key, a body may have {most} bytes at most."
        if self._declared.isdigit() and float(self._declared) > most:
            raise Refusal(413, too_large)
        clock = asyncio.get_running_loop().time
        deadline, more = clock() + seconds, True
        while more:
            try:
                async with asyncio.timeout_at(min(deadline, clock() + silence)):
                    message = await self._receive()
            except TimeoutError:
                raise Refusal(408, "The body came too slowly. Nothing was done.") from None
            if message["type"] == "http.disconnect":
                raise Refusal(400, "The body ended early. Nothing was done.")
            chunk, more = message.get("body", b""), message.get("more_body", False)
            self._size += len(chunk)
            if self._size > most:
                raise Refusal(413, too_large)
            self.fingerprint.update(chunk)
            try:
                self.write(chunk)
                self.flush()
            except OSError as error:
                with suppress(OSError):  # It fails again on what it could not write.
                    self.close()
                log.error("Answered 503, as a large body needs room in TMPDIR: %s", error)
                raise Refusal(503, "There is no room for the body.", retry=True) from error
        self.seek(0)

    async def receive(self) -> Message:
        """The stored body, and then whatever the server has to say."""
        if self._delivered:
            return await self._receive()
        if self.tell():
            await asyncio.sleep(0)  # Nothing else would let the loop run during a large body.
        chunk = self.read(_CHUNK)
        self._delivered = self.tell() == self._size
        return {"type": "http.request", "body": chunk, "more_body": not self._delivered}

    async def fingerprint_under(self, boundary: bytes) -> bytes:
        """What the request's hash would be if its form had this boundary."""
        if not (boundary and self.boundary) or boundary == self.boundary:
            return self.fingerprint.digest()
        swapped = self._target.copy()
        for part in swap_boundary(self, self.boundary, boundary, _CHUNK):
            swapped.update(part)
            await asyncio.sleep(0)
        return swapped.digest()

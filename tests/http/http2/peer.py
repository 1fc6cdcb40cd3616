"""A client that says exactly the frames that a test asks for. It shares no code with the server."""

import socket
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field

import hpack
from hyperframe import frame as frames

from lastcall.http.connections import Connections
from lastcall.http.http2.connection import Http2Connection
from lastcall.http.service import Options
from tests.http.rig import Wire, settle

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
HIGHEST = 2**31 - 1
FRAME = 16384
INTERNAL_ERROR, CANCEL = 2, 8


@dataclass
class Reply:
    statuses: list = field(default_factory=list)
    headers: dict = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)
    ended: bool = False
    reset: int | None = None
    credit: int = 0


class Peer:
    def __init__(self, write, window=HIGHEST):
        self.replies = defaultdict(Reply)
        self.farewell = []  # each GOAWAY's last stream, and "ping", in order
        self.settings = {}
        self._write = write
        self._encoder, self._decoder = hpack.Encoder(), hpack.Decoder(HIGHEST)
        self._buffer = self._block = b""
        self._next_id = 1
        write(PREFACE)
        self.say(frames.SettingsFrame(settings={frames.SettingsFrame.INITIAL_WINDOW_SIZE: window}))
        self.credit(0, HIGHEST - 65535)

    def say(self, *said):
        self._write(b"".join(each.serialize() for each in said))

    def request(self, path="/", *headers, method="GET", end=True):
        """Returns the stream's id."""
        id, self._next_id = self._next_id, self._next_id + 2
        pseudo = {":method": method, ":scheme": "http", ":authority": "shop", ":path": path}
        block = self._encoder.encode([*pseudo.items(), *headers], huffman=False)
        said = [frames.HeadersFrame(id, block[:FRAME], flags=["END_STREAM"] * end)]
        for at in range(FRAME, len(block), FRAME):
            said.append(frames.ContinuationFrame(id, block[at : at + FRAME]))
        said[-1].flags.add("END_HEADERS")
        self.say(*said)
        return id

    def upload(self, id, body, end=False):
        said = [frames.DataFrame(id, body[at : at + FRAME]) for at in range(0, len(body), FRAME)]
        self.say(*said, *[frames.DataFrame(id, flags=["END_STREAM"])] * end)

    def trailers(self, id):
        block = self._encoder.encode([("checksum", "0")])
        self.say(frames.HeadersFrame(id, block, flags=["END_HEADERS", "END_STREAM"]))

    def credit(self, id, size):
        self.say(frames.WindowUpdateFrame(id, size))

    def reset(self, id):
        self.say(frames.RstStreamFrame(id, CANCEL))

    def echo(self):
        self.say(frames.PingFrame(0, self._ping, flags=["ACK"]))

    def hear(self, data):
        self._buffer += data
        while len(self._buffer) >= 9:
            frame, length = frames.Frame.parse_frame_header(memoryview(self._buffer[:9]))
            if len(self._buffer) < 9 + length:
                break
            frame.parse_body(memoryview(self._buffer[9 : 9 + length]))
            self._buffer = self._buffer[9 + length :]
            self._take(frame, self.replies[frame.stream_id])

    def _take(self, frame, reply):
        reply.ended |= "END_STREAM" in frame.flags
        match frame:
            case frames.HeadersFrame() | frames.ContinuationFrame():
                self._block += frame.data
                if "END_HEADERS" in frame.flags:
                    reply.headers, self._block = dict(self._decoder.decode(self._block)), b""
                    reply.statuses.append(int(reply.headers.pop(":status")))
            case frames.DataFrame():
                reply.body += frame.data
            case frames.RstStreamFrame():
                reply.reset = frame.error_code
            case frames.WindowUpdateFrame():
                reply.credit += frame.window_increment
            case frames.SettingsFrame():
                self.settings |= frame.settings
            case frames.GoAwayFrame():
                self.farewell.append(frame.last_stream_id)
            case frames.PingFrame() if "ACK" not in frame.flags:
                self._ping = frame.opaque_data
                self.farewell.append("ping")


class MemoryPeer(Peer):
    """With the server's `connections`, its `wire`, and the `losses` that it told of."""

    async def listen(self):
        await settle()
        self.hear(self.wire.received)
        self.wire.writes.clear()

    async def get(self, *arguments, **keywords):
        id = self.request(*arguments, **keywords)
        await self.listen()
        return self.replies[id]


@contextmanager
def connected(app, window=HIGHEST, keep_alive=True, **options):
    losses = []
    connections = Connections(Options(app=app, lost=lambda loss, _: losses.append(loss), **options))
    connections.keep_alive(keep_alive)
    with socket.socket() as sock:
        wire = Wire(Http2Connection(connections.service, sock, None, None))
        wire.service = connections.service
        peer = MemoryPeer(wire.put, window)
        peer.connections, peer.wire, peer.losses = connections, wire, losses
        yield peer
        wire.close()

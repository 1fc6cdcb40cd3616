"""One connection's streams: which are owed a response, and which may run their app."""

from collections.abc import Callable
from contextlib import suppress

from ngh2 import ErrorCode, Event, RequestReceived, StreamClosed, StreamUnavailableError

from lastcall.asgi.types import Scope
from lastcall.http.admission import begin, make_scope
from lastcall.http.head import Refused
from lastcall.http.http2.fields import read_head, response_fields
from lastcall.http.http2.outbox import Outbox
from lastcall.http.http2.session import MOST_STREAMS, Session
from lastcall.http.request import HIGH_WATER, Request
from lastcall.http.response import PLAIN_TEXT, Body
from lastcall.http.service import Loss, Service, logger
from lastcall.http.sockets import Address

_MOST_CHUNKS = 256  # a body in tiny frames would cost many times its size


class Streams:
    def __init__(
        self,
        service: Service,
        session: Session,
        addresses: tuple[Address, Address],
        outbox: Outbox,
        flush: Callable[[], None],
    ) -> None:
        self.session = session
        self.owed: dict[int, Stream] = {}  # the session has not yet given up all of the response
        self.paused: set[Stream] = set()
        self.waiting: dict[Stream, None] = {}  # to be started
        self.holds_back = False  # none is started for now
        self.last_id = 0
        self._outbox = outbox
        self._service = service
        self._client, self._server = addresses
        self._flush: Callable[[], None] | None = flush
        self._flush_is_due = False
        # A stream that its client resets keeps its place until its app returns. Or else, by opening
        # and resetting streams, one client could start any number of them.
        self._running: set[Stream] = set()
        self._released: list[Stream] = []  # since the last write was accounted for
        self._early: set[Stream] = set()  # answered while the client is still uploading
        self._answered: list[Scope] = []

    # From the session

    def admit(self, event: RequestReceived) -> None:
        service = self._service
        self.last_id = id = event.stream_id
        try:
            head = read_head(event.headers, not event.end_stream, service.options.limit_header_size)
            scope = make_scope(service, head, self._client, self._server)
        except Refused as refusal:
            self._refuse(event, refusal)
        else:
            stream = self.owed[id] = Stream(self, service, scope, head)
            stream.id = id
            self.waiting[stream] = None

    def _refuse(self, event: RequestReceived, refusal: Refused) -> None:
        logger.warning("%s", refusal)
        lines = self._service.default_lines + b"content-type: " + PLAIN_TEXT
        text = b"" if (b":method", b"HEAD") in event.headers else str(refusal).encode()
        with suppress(StreamUnavailableError):  # its client has already reset it
            self.session.send_response(event.stream_id, response_fields(refusal.status, lines))
            self.session.send_data(event.stream_id, text, end_stream=True)

    def feed(self, id: int, data: bytes, more: bool) -> None:
        if stream := self.owed.get(id):
            stream.feed(data, more)
        else:
            # Dropped, and not reset: some clients would take a reset for the loss of their answer.
            self.session.acknowledge_received_data(len(data), id)

    def closed(self, event: StreamClosed) -> None:
        if not (stream := self.owed.pop(event.stream_id, None)):
            return
        if event.local_error:
            logger.error("A response could not be sent: %s", event.local_error)
        if not stream.ended:
            self.waiting.pop(stream, None)
            stream.disconnect()
            stream.drop_body()
        elif not event.error_code:
            self._answered.append(stream.scope)

    def ended_with(self, events: list[Event]) -> list[Scope]:
        """The session is over, and takes no more calls. Returns the last requests it answered."""
        for event in events:
            stream = self.owed.pop(event.stream_id, None) if type(event) is StreamClosed else None
            if stream and stream.ended:
                self._answered.append(stream.scope)
            elif stream:
                stream.disconnect()
        return self._answered

    # From the connection

    def start(self) -> None:
        """Call only once the session's events are handled, since an eager task runs at once."""
        while self.waiting and len(self._running) < MOST_STREAMS and not self.holds_back:
            stream = next(iter(self.waiting))
            del self.waiting[stream]
            self._running.add(stream)
            self._service.pace.start(begin, stream)

    def written(self) -> list[Scope]:
        """The session's output has been taken. Returns the requests whose responses it ended."""
        queued = self.session.queued_body_size
        for stream in [*self.paused] if self.paused else ():
            if queued(stream.id) <= HIGH_WATER:
                self.paused.remove(stream)
                stream.paused = False
                stream.wake()
        released, self._released = self._released, []
        for stream in released:
            self._running.discard(stream)
            if stream.id in self.owed:
                self._service.timeouts.stalls.watch(stream)
                if stream.ended and stream.is_uploading:
                    self._early.add(stream)
        # The session does not tell when it has sent the end of a stream that stays half open.
        for stream in [*self._early] if self._early else ():
            if stream.id not in self.owed:
                self._early.remove(stream)
            elif not (queued(stream.id) or self.session.want_write) and self._has_credit(stream):
                self._early.remove(stream)
                self._answered.append(self.owed.pop(stream.id).scope)
        answered, self._answered = self._answered, []
        return answered

    def _has_credit(self, stream: "Stream") -> bool:
        """Without any, the session holds back even the empty frame that ends a stream."""
        session = self.session
        return min(session.remote_window_size, session.stream_remote_window_size(stream.id)) > 0

    def reset(self) -> None:
        for id in self.owed:
            self.session.reset_stream(id, ErrorCode.CANCEL)

    def count_losses(self, *, apps_were_cut: bool) -> None:
        """A request whose app was cut is in the report already."""
        for stream in self.owed.values():
            if not stream.called:
                self._service.options.lost(Loss.UNREAD, stream.scope)
            elif stream.ended:
                self._service.options.lost(Loss.UNSENT, stream.scope)
            elif not (apps_were_cut or stream.gone):
                self._service.options.lost(Loss.BROKEN, stream.scope)

    def disconnect(self) -> None:
        self._flush = None  # it refers back to the connection
        for stream in self.owed.values():
            stream.disconnect()
        for each in (self.owed, self.paused, self.waiting, self._released, self._early):
            each.clear()

    # From a stream

    def release(self, stream: "Stream") -> None:
        """Its response is whole, or its app has returned. A background task holds no place."""
        self._released.append(stream)
        self.flush_soon()
        if self._flush:  # it is written now, and accounted for with the others of this turn
            self._outbox.fill(self.session)
            if not self.session.want_read:  # that has ended it, and it takes no more calls
                self._flush()

    def sent(self, stream: "Stream") -> object:
        """The progress of its response, or None if no part of that waits for the client."""
        id, session = stream.id, self.session
        if id not in self.owed or not (stream.ended or session.queued_body_size(id)):
            return None
        # A stream that has credit is behind the others, so it moves for as long as they do.
        has_credit = session.stream_remote_window_size(id) > 0
        return session.queued_body_size(id), has_credit and self._outbox.delivered()

    def flush(self) -> None:
        if self._flush:
            self._flush()

    def flush_soon(self) -> None:
        """For frames that no client waits for as an answer, and for streams that wait to start."""
        if not self._flush_is_due:
            self._flush_is_due = True
            self._service.pace.soon(self._flush_as_due)

    def _flush_as_due(self) -> None:
        self._flush_is_due = False
        self.flush()
        self.start()


class Stream(Request[Streams]):
    """Its response as frames, and its flow control in both directions."""

    __slots__ = ("id",)
    id: int

    def fail(self) -> None:
        super().fail()
        self._carrier.release(self)

    def break_off(self) -> None:
        self._reset(ErrorCode.CANCEL if self.service.time_is_up else ErrorCode.INTERNAL_ERROR)

    def _reset(self, code: ErrorCode) -> None:
        self._carrier.flush()  # a reset would overtake what has been sent
        if not self.gone:
            self._carrier.session.reset_stream(self.id, code)
            self._carrier.flush_soon()
            self.disconnect()

    def progress(self) -> object:
        if self.gone or (sent := self._carrier.sent(self)) is None:
            return super().progress()
        return sent, self._feeds, self._pieces

    def stalled(self) -> None:
        logger.warning("A client stopped sending its body, or reading its response.")
        self.service.options.lost(Loss.STOPPED, self.scope)
        if not self.started:
            fields = response_fields(408, self.service.default_lines)
            self._carrier.session.send_response(self.id, fields, end_stream=True)
        self._reset(ErrorCode.CANCEL if self.started else ErrorCode.NO_ERROR)

    # The request's body

    @property
    def is_uploading(self) -> bool:
        return self._more_body

    def feed(self, chunk: bytes, more: bool) -> None:
        super().feed(chunk, more)
        if self.ended or self.gone:
            self.drop_body()
        elif self._chunks and len(self._chunks) > _MOST_CHUNKS:
            self._chunks = [b"".join(self._chunks)]

    def drop_body(self) -> None:
        """Nobody will read what has come, so the client gets its credit back."""
        self._took(self.unread)
        self._chunks, self.unread = None, 0

    def _ask_for_body(self) -> None:
        self._carrier.session.send_informational_response(self.id, [(b":status", b"100")])
        self._carrier.flush_soon()

    def _took(self, size: int) -> None:
        if size:
            self._carrier.session.acknowledge_received_data(size, self.id)
            self._carrier.flush_soon()

    # The response

    def _write_head(
        self, status: int, lines: bytes, length: int | None, options: tuple[bytes, ...]
    ) -> None:
        fields = response_fields(status, lines)
        if length is not None:
            fields += ((b"content-length", b"%d" % length),)
        self._carrier.session.send_response(self.id, fields)
        self._carrier.flush_soon()

    def _write(self, body: Body, more: bool) -> None:
        carrier = self._carrier
        is_whole = not (more or self._left)
        carrier.session.send_data(self.id, b"" + body, end_stream=is_whole)  # it takes few buffers
        if is_whole:
            return
        carrier.flush()
        if not self.gone and (queued := carrier.session.queued_body_size(self.id)):
            self.service.timeouts.stalls.watch(self)
            if queued > HIGH_WATER:
                self.paused = True
                carrier.paused.add(self)

    def _end(self) -> None:
        if self.unread:
            self.drop_body()
        self._carrier.release(self)

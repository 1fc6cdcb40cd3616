"""Tells an answer, which is owed, from a subscription, and says when that may be closed.

| A streamed GET whose producer is     | Is closed                          | As       |
|--------------------------------------|------------------------------------|----------|
| In an endless loop                   | Between two events                 | `closed` |
| Waiting for news, in an event stream | Once it has been silent            | `closed` |
| In a loop that may or may not end    | At the deadline, or sooner if old  | `unsure` |
| At work, or sure to have more to say | Never: it is cut at the deadline   |          |
"""

import asyncio
import math
from typing import NamedTuple

from lastcall.asgi import sse_starlette
from lastcall.asgi.exchange import GOODBYE, Exchange
from lastcall.asgi.routes import route_path
from lastcall.asgi.settings import AsgiSettings
from lastcall.asgi.states import State
from lastcall.asgi.websocket import WebSocket
from lastcall.census import verdicts
from lastcall.census.activity import Activity, Doing, Reader, fetches_in_its_loop
from lastcall.census.apis import Role
from lastcall.census.verdicts import Ending, Job
from lastcall.core.events import logger
from lastcall.core.globs import compile_globs
from lastcall.core.report import Outcome
from lastcall.core.runtime import Runtime

_TO_ARRIVE = 0.15  # for the result of work that has just ended to reach a subscription
_FROM_OUTSIDE = (Role.READ, Role.REPLY, Role.WORK)


class Plan(NamedTuple):
    outcome: Outcome | None
    at: float = math.inf  # the earliest time to close it, if not the deadline


OWED = Plan(None)


class Rule:
    def __init__(self, runtime: Runtime, settings: AsgiSettings) -> None:
        self.worked = -math.inf  # when anything was last seen to be owed
        self.pending = verdicts.Answer.OWED  # the most that background work may owe
        self._clock = runtime.clock
        self._began = runtime.clock()
        self._grace = runtime.budget.grace
        self._settings = settings
        self._named = compile_globs(settings.close_streams)
        self._reader = Reader()
        self.forget = self._reader.forget
        self._jobs: dict[object, tuple[float, Job | None]] = {}
        self._endless: set[Exchange] = set()
        self._backlogs: dict[Exchange, tuple[int, float]] = {}  # its least, and when it got there
        self._laps: dict[Exchange, tuple[float, float]] = {}

    def plan(self, exchange: Exchange, *, closing: bool = False) -> Plan:
        """With `closing`, its turn has come, and an endless stream may be held between events."""
        try:
            return self._plan(exchange, closing)
        except Exception:  # one that cannot be read must not keep the others from closing
            logger.debug("%s could not be read", exchange.name, exc_info=True)
            return Plan(Outcome.UNSURE) if exchange.is_feed else OWED

    def is_named(self, exchange: Exchange) -> bool:
        """By `--close-streams`, which settles it."""
        names = (route_path(exchange.scope), exchange.route) if self._settings.close_streams else ()
        return any(map(self._named.match, filter(None, names)))

    def _plan(self, exchange: Exchange, closing: bool) -> Plan:
        is_named = self.is_named(exchange)
        if isinstance(exchange, WebSocket):
            plan = self._for_socket(exchange)
        elif exchange.is_streaming and is_named:
            plan = Plan(Outcome.CLOSED, self.worked + _TO_ARRIVE)
        elif exchange.is_streaming:
            plan = self._for_stream(exchange, closing)
        elif not exchange.owes_answer:
            plan = self._for_background_task(exchange)
        elif not exchange.head and exchange.scope["method"] == "GET":
            plan = self._for_long_poll(exchange)
        else:
            plan = OWED
        return plan._replace(outcome=Outcome.CLOSED, at=0) if is_named and plan.outcome else plan

    def _for_stream(self, exchange: Exchange, closing: bool) -> Plan:
        everything = self._reader.read_one_of_many(exchange.kin(), exchange.relatives)
        own = [each for each in everything if not each.is_beside]
        beside = _worst([each for each in everything if each.is_beside])
        # A middleware that waits for the client to read says nothing of the producer behind it.
        own = [each for each in own if each.ending is not None or not each.is_held_up] or own
        is_get, producer = exchange.scope["method"] == "GET", _worst(own)
        doings = [each for each in own if each.activity is producer]
        if doings and all(_goes_on_until_told(exchange, each) for each in doings):
            self._endless.add(exchange)  # which a later look, on its way round, may not show
        if beside is Activity.WORKING:
            return OWED
        if exchange in self._endless:
            if not is_get:
                return self._undecided(exchange, doings)
            looping = [each for each in own if each.ending is not None]
            plan = self._for_endless(exchange, looping, closing)
            wait = self._settings.unsure_wait if beside is Activity.UNDECIDED else -math.inf
            return plan._replace(at=max(plan.at, self._began + wait))
        if not (is_get and own) or producer is Activity.WORKING:
            return OWED
        if exchange.is_feed and Activity.UNDECIDED not in (producer, beside):
            if self.pending is not verdicts.Answer.IDLE:
                return Plan(Outcome.UNSURE)  # that work may be about to end it
            if producer in (Activity.RESTING, Activity.LAPPING):
                return self._for_endless(exchange, doings, closing)
            plan = self._once_silent(exchange, doings)
            if producer is Activity.STANDING_BY and plan.outcome is Outcome.CLOSED:
                # A library holds it open on an empty queue, with none of the app's code in it.
                sooner = max(0.0, self._settings.stream_grace - GOODBYE)
                is_librarys = any(each.verdict.wait is Role.QUEUE for each in doings)
                return plan._replace(at=plan.at - sooner * is_librarys)
            return plan
        is_a_download = self._silent_at(exchange) > self._clock() and _is_from_outside(doings)
        has_more = any(each.ending is None and each.verdict.followed for each in doings)
        if (is_a_download or has_more) and not exchange.is_feed:
            return OWED
        return self._undecided(exchange, everything)

    def _for_endless(self, exchange: Exchange, doings: list[Doing], closing: bool) -> Plan:
        now, grace = self._clock(), self._settings.stream_grace
        since = max(self._began, self.worked, exchange.started)
        # Behind a middleware, the producer is an event ahead of the one that is held.
        moving = [each for each in doings if not each.is_held_up]
        if exchange.state is State.HELD and not moving:
            return Plan(Outcome.CLOSED, 0)
        if _worst(doings) is Activity.RESTING:
            return Plan(Outcome.CLOSED, self._after_a_lap(exchange, doings))
        # It may finish the event that it is making. One that never rests may not begin another.
        queued = sum(each.verdict.queued for each in doings)
        patience = max(grace, GOODBYE) if queued else GOODBYE
        if now < self._last_shrank(exchange, queued) + patience:
            return Plan(Outcome.UNSURE)  # for as long as it works off its backlog
        if now > since + patience and closing:
            exchange.hold()
        if not any(each.verdict.busy and not each.is_waiting for each in moving):
            return Plan(Outcome.CLOSED, 0 if now > since + grace else math.inf)
        return Plan(Outcome.UNSURE)

    def _last_shrank(self, exchange: Exchange, queued: int) -> float:
        least, at = self._backlogs.get(exchange, (0, -math.inf))
        if queued and not 0 < least <= queued:
            self._backlogs[exchange] = queued, (at := self._clock() if least else at)
        return at

    def _after_a_lap(self, exchange: Exchange, doings: list[Doing]) -> float:
        """One that polls gets a look at what other work has left behind, if that is due soon."""
        if exchange not in self._laps or self._laps[exchange][0] != self.worked:
            now, pauses = self._clock(), [_pause(each) for each in doings]
            has_looked = self.worked < self._began
            soon = [each for each in pauses if each <= self._settings.stream_grace]
            lap = -math.inf if has_looked else now + max(soon, default=0) + _TO_ARRIVE
            self._laps[exchange] = self.worked, lap
        return self._laps[exchange][1]

    def _silent_at(self, exchange: Exchange) -> float:
        since = max(exchange.spoke, exchange.asked, exchange.started, self.worked)
        return since + self._settings.stream_grace

    def _once_silent(self, exchange: Exchange, doings: list[Doing]) -> Plan:
        """If it goes on talking with nothing at work here, what feeds it may be an answer."""
        at, since = self._silent_at(exchange), max(self._began, self.worked)
        if exchange.spoke > since + self._settings.stream_grace and at > self._clock():
            return Plan(Outcome.UNSURE, min(at, self._undecided(exchange, doings).at))
        return Plan(Outcome.CLOSED, at)

    def _undecided(self, exchange: Exchange, doings: list[Doing]) -> Plan:
        """A young one is likely an answer, and an old one a subscription."""
        if max(exchange.started, exchange.asked) > self._began - self._grace:
            return Plan(Outcome.UNSURE)
        at = max(self._began, self.worked) + self._settings.unsure_wait
        if exchange.is_streaming and (_is_from_outside(doings) or not exchange.is_feed):
            at = max(at, self._silent_at(exchange))
        return Plan(Outcome.UNSURE, at)

    def _for_background_task(self, exchange: Exchange) -> Plan:
        doings = self._reader.read(exchange.relatives())
        activity = _worst(doings)
        if activity is Activity.RESTING and all(each.ending is Ending.NEVER for each in doings):
            return Plan(Outcome.IDLE, self._after_a_lap(exchange, doings))
        is_open_ended = all(each.ending is not None and not each.verdict.busy for each in doings)
        may_never_end = Activity.STANDING_BY < activity < Activity.WORKING and is_open_ended
        return self._undecided(exchange, doings) if may_never_end else OWED

    def _for_long_poll(self, exchange: Exchange) -> Plan:
        """A library holds it open until its queue has something to say. Its client asks again."""
        doings = self._reader.read(exchange.relatives())
        on_a_queue = any(each.verdict.wait is Role.QUEUE for each in doings)
        if on_a_queue and _worst(doings) is Activity.STANDING_BY:
            return Plan(Outcome.CLOSED, max(exchange.started + GOODBYE, self.worked + _TO_ARRIVE))
        return OWED

    def _for_socket(self, socket: WebSocket) -> Plan:
        doings = self._reader.read(socket.kin() if socket.is_open else socket.relatives())
        if socket.state is State.HANDSHAKE:  # one that is checking credentials has longer
            patience = self._settings.stream_grace if _worst(doings) is Activity.WORKING else 0
            return Plan(Outcome.CLOSED, max(self._began, socket.started) + max(GOODBYE, patience))
        working = [each.member for each in doings if self._is_at_work(socket, each)]
        socket.working = working[0] if working else None
        if socket.has_news or working:
            return OWED
        if socket.is_open and self.pending is verdicts.Answer.UNSURE:
            return Plan(Outcome.UNSURE)  # for as long as the census waits for that work
        readers = [each for each in doings if socket.is_handling(each.member)]
        if _worst(readers) is Activity.LISTENING:
            return self._once_silent(socket, readers)
        if _worst(readers) is Activity.UNDECIDED:
            return self._undecided(socket, readers)
        if any(self._may_be_at_work(socket, each) for each in doings):
            if socket.asked and _worst(doings) is Activity.UNDECIDED:
                return self._undecided(socket, doings)
            return Plan(Outcome.UNSURE, max(self._began, self.worked) + self._settings.unsure_wait)
        return Plan(Outcome.CLOSED, self._after_a_lap(socket, doings))

    def _is_at_work(self, socket: WebSocket, doing: Doing) -> bool:
        """A loop that goes round with no new message, and with none queued, only pushes."""
        if doing.activity is Activity.RESTING and socket.is_handling(doing.member):
            # It has not asked for the next message, so this is no rest if its loop is going to.
            if doing.verdict.wait is not Role.FETCH and fetches_in_its_loop(doing.member):
                return True
            answer_by = socket.asked + self._settings.stream_grace
            return socket.spoke < socket.asked and self._clock() + _pause(doing) < answer_by
        if doing.activity is not Activity.LAPPING or not socket.asked:
            return doing.activity is Activity.WORKING
        if doing.is_held_up and socket.state is not State.HANDLING:
            return False
        job, (asked, earlier) = doing.verdict.job, self._jobs.get(doing.member, (0.0, None))
        endings = [each.ending for each in doing.verdict.loops if each.app]
        may_only_push = job and not job.items and endings[:1] == [Ending.NEVER]
        if asked != socket.asked or doing.verdict.queued:
            self._jobs[doing.member] = socket.asked, job
        elif job and may_only_push and (earlier is None or job.is_new_lap(earlier)):
            self._jobs[doing.member] = asked, None
            return False
        return doing.verdict.busy or socket.is_handling(doing.member)

    def _may_be_at_work(self, socket: WebSocket, doing: Doing) -> bool:
        """A loop until a flag may be a message's retry, unless it will not wake in time."""
        may_retry = doing.ending is Ending.FLAG and doing.verdict.state and socket.asked
        is_due = _pause(doing) <= self._settings.unsure_wait
        is_owed = doing.activity is Activity.LISTENING and doing.verdict.busy and socket.asked
        return bool(doing.activity is Activity.UNDECIDED or is_owed or (may_retry and is_due))


def _worst(doings: list[Doing]) -> Activity:
    return max((each.activity for each in doings), default=Activity.STANDING_BY)


def _goes_on_until_told(exchange: Exchange, doing: Doing) -> bool:
    has_a_flag = any(each.ending is Ending.FLAG and each.yields for each in doing.verdict.loops)
    return doing.ending is Ending.NEVER or (
        has_a_flag and doing.verdict.followed and sse_starlette.has_shutdown_event(exchange.kin())
    )


def _is_from_outside(doings: list[Doing]) -> bool:
    return any(each.verdict.wait in _FROM_OUTSIDE for each in doings)


def _pause(doing: Doing) -> float:
    """How long it may still sleep."""
    verdict = doing.verdict
    if verdict.due is not None:
        return verdict.due - asyncio.get_running_loop().time()
    return verdict.period if verdict.wait is Role.SLEEP and verdict.period else math.inf

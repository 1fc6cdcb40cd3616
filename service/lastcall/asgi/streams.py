"""Closes subscriptions, last: any work that is owed may be what their clients wait for."""

import asyncio
import math
import random
import time
from contextlib import nullcontext
from dataclasses import dataclass

from lastcall.asgi.exchange import AGAIN, GOODBYE, Exchange
from lastcall.asgi.settings import AsgiSettings
from lastcall.asgi.states import CONNECTED, State
from lastcall.asgi.subscriptions import OWED, Plan, Rule
from lastcall.asgi.websocket import WebSocket
from lastcall.census import verdicts
from lastcall.census.activity import thread_result
from lastcall.census.census import pending
from lastcall.census.stacks import collector_paused
from lastcall.core.phases import Phase
from lastcall.core.report import Outcome
from lastcall.core.runtime import Runtime
from lastcall.core.waiting import next_turns

_TO_NOTICE = 0.25  # a handler has this long to see the close for itself
_OVERTIME = 5.0  # for a client that goes on sending
_SLICE = 0.02  # of processor time, or a starved process would read one stream in each slice
_CROWD = 1000
_TO_CLOSE = 0.0005  # the time to keep for each connection of a crowd


@dataclass(slots=True)
class _Watch:
    turn: float  # its place in the spread of closes
    plan: Plan = OWED
    asked: float = 0.0  # the last message that its plan knew of
    step_at: float | None = None  # once its close has begun: when to take the next step


class Closer:
    """Runs through the `requests` phase. It comes to each request, so no request pays for it."""

    def __init__(self, runtime: Runtime, settings: AsgiSettings) -> None:
        self._runtime = runtime
        self._clock = runtime.clock
        self._settings = settings
        self._rule = Rule(runtime, settings)
        self._watches: dict[Exchange, _Watch] = {}
        self._began = self._other_work = runtime.clock()
        self._spread_from = math.inf
        self._deadline = math.inf
        self._is_quiet = False  # nothing was owed at the last look
        self._owing: list[Exchange] = []

    async def run(self) -> None:
        active = self._runtime.requests.active
        while not self._runtime.requests.closed:
            # Reading a crowd makes enough objects to set off collections of the whole heap.
            with collector_paused() if len(active) > _CROWD else nullcontext():
                wasted = await self._look()
            # The more there are to read, the longer, or the app would be left no time.
            await asyncio.sleep(AGAIN + min(wasted, self._time_left() / 4))

    async def _look(self) -> float:
        """Returns the time that it spent on those that stay as they are."""
        active, spread = self._runtime.requests.active, self._settings.close_spread
        self._plan_time()
        spread = min(spread, self._time_left() / 2)
        self._watches = {
            each: self._watches.get(each) or _Watch(random.uniform(0, spread))
            for each in active
            if isinstance(each, Exchange)
        }
        for exchange in self._watches:
            exchange.spare = self._spare
        self._rule.forget(places=True)
        wasted, rested = 0.0, -math.inf
        for exchange, watch in self._watches.items():
            if time.thread_time() > rested + _SLICE:
                await next_turns()  # so that what fell due meanwhile has come to rest again
                self._rule.forget()
                rested = time.thread_time()
            now, earlier = self._clock(), watch.plan
            if exchange in active and not self._step(exchange, watch, now):
                wasted += (self._clock() - now) * (watch.plan.outcome is earlier.outcome)
            elif isinstance(exchange, WebSocket):
                await exchange.close_at_once()
        self._note_work()
        return wasted

    def _plan_time(self) -> None:
        """The drain gives requests the time that it kept for background work, if there is none."""
        runtime = self._runtime
        assert runtime.stop
        budget = runtime.fitted_budget(background=self._rule.pending is not verdicts.Answer.IDLE)
        end = runtime.stop.at + budget.deadline(Phase.REQUESTS, self._began - runtime.stop.at)
        kept = GOODBYE / 2 + _TO_CLOSE * len(runtime.requests.active)
        self._deadline, self._last_call = end, end - min(kept, (end - self._began) / 4)

    def _time_left(self) -> float:
        return max(0.0, self._deadline - self._clock())

    def _note_work(self) -> None:
        rule, now, active = self._rule, self._clock(), self._runtime.requests.active
        plans = [(each, watch.plan) for each, watch in self._watches.items() if each in active]
        if not any(plan.outcome or isinstance(each, WebSocket) for each, plan in plans):
            self._is_quiet, self._owing = False, [each for each, _ in plans]
            rule.worked = self._other_work = now if plans else rule.worked
            return
        rule.pending = pending(self._runtime)
        owing = [each for each, plan in plans if plan is OWED and not self._is_chatter(each, now)]
        in_background, self._owing = rule.pending is verdicts.Answer.OWED, owing
        self._is_quiet = not (owing or in_background)
        if self._is_quiet:
            self._spread_from = min(self._spread_from, now)
        else:
            rule.worked = now
        if in_background or not all(isinstance(each, WebSocket) for each in owing):
            self._other_work = now

    def _is_chatter(self, exchange: Exchange, now: float) -> bool:
        """Some socket of a busy server always has a new message, which holds up no other."""
        is_new = isinstance(exchange, WebSocket) and not exchange.backlog
        return is_new and exchange.asked > max(self._began, now - GOODBYE)

    def _step(self, exchange: Exchange, watch: _Watch, now: float) -> bool:
        """Returns whether it has been brought nearer to its end."""
        if exchange.state is State.CLOSED and watch.step_at is None:  # by itself
            watch.step_at = now + _TO_NOTICE
        if watch.step_at is not None:
            return now >= watch.step_at and self._go_on(exchange, watch, now)
        may_close = self._is_quiet and now >= self._spread_from + watch.turn
        is_overdue = False  # its client goes on sending, and has had its time
        if isinstance(exchange, WebSocket):
            if not 0 < exchange.deadline < now or exchange.asked < self._began:
                is_behind = exchange.backlog or (
                    watch.plan is OWED and exchange.asked < self._began
                )
                last = now if is_behind else self._other_work
                exchange.deadline = max(exchange.deadline, last + _OVERTIME)
            is_overdue = exchange.deadline < min(now, exchange.asked + GOODBYE)
            may_close = may_close or is_overdue or not exchange.is_open
        is_late, is_due = now >= self._last_call, not now < watch.plan.at < math.inf
        was_at_rest = watch.plan is not OWED and watch.asked == exchange.asked
        if was_at_rest and not (is_late or (may_close and is_due)):
            return False
        plan = watch.plan = self._rule.plan(exchange, closing=may_close)
        watch.asked = exchange.asked
        # At rest twice, since a message may be on its way from the connection to the app.
        is_ready = (is_overdue and plan.at < math.inf) or (
            was_at_rest and may_close and now >= plan.at
        )
        if plan.outcome and (is_late or is_ready):
            self._close(exchange, plan.outcome, is_late)
            pause = _TO_NOTICE if isinstance(exchange, WebSocket) else GOODBYE
            watch.step_at = now + min(pause, self._time_left() / 4)
            return True
        return False

    def _close(self, exchange: Exchange, outcome: Outcome, is_late: bool) -> None:
        is_heard = exchange.is_streaming or exchange.state in CONNECTED
        if is_late and is_heard and not self._rule.is_named(exchange) and self._has_work(exchange):
            outcome = Outcome.UNSURE  # that work may be what its client is waiting for
        if outcome is Outcome.UNSURE:
            self._runtime.requests.note_stack(exchange)
        exchange.close(outcome)

    def _has_work(self, beside: Exchange) -> bool:
        active = self._runtime.requests.active
        unclosed = (each for each in self._owing if each.outcome is Outcome.COMPLETED)
        in_a_request = any(each is not beside and (each.cut or each in active) for each in unclosed)
        return in_a_request or pending(self._runtime) is verdicts.Answer.OWED

    def _go_on(self, exchange: Exchange, watch: _Watch, now: float) -> bool:
        """Its app has not ended by itself."""
        if exchange.state is State.DISMISSED:
            # The body's end reads as a disconnect, on which frameworks cancel `finally` blocks. So
            # it has been left until now. A thread that rests may do so for ever.
            for result in filter(None, map(thread_result, exchange.relatives())):
                if self._rule.plan(exchange).outcome:
                    result.cancel()
            exchange.conclude()
            watch.step_at = math.inf
            return True
        plan = self._rule.plan(exchange)
        if plan.outcome is Outcome.UNSURE and now >= min(plan.at, self._last_call):
            self._runtime.requests.note_stack(exchange)
            exchange.outcome = plan.outcome
        elif plan.outcome not in (Outcome.CLOSED, Outcome.IDLE, exchange.outcome):
            return False  # it is cleaning up
        exchange.dismiss()
        watch.step_at = now + min(GOODBYE, self._time_left() / 4)
        return True

    def _spare(self, exchange: Exchange) -> bool:
        """With nothing owed it is closed and not cut, however little time there has been."""
        self._rule.forget()
        if outcome := self._rule.plan(exchange).outcome:
            self._close(exchange, outcome, is_late=True)
            exchange.dismiss()
        return bool(outcome)

"""Owed, idle or unsure: what the place of a stack shows, given who started it.

| It is suspended                                                 | It is  |
|-----------------------------------------------------------------|--------|
| In the middle of a lap, in a loop that counts, or in plain work | Owed   |
| At the rest of an endless loop, holding nothing                 | Idle   |
| At the rest of start-up's loop that a flag or a marker ends     | Idle   |
| In a library's own wait for work                                | Idle   |
| At a rest or a wait that may or may not end, with work to come  | Unsure |
"""

import math

from lastcall.census.apis import PAUSES, TAKES, Role
from lastcall.census.backlog import Backlog
from lastcall.census.bytecode import Step
from lastcall.census.effects import does_work
from lastcall.census.exits import Exits
from lastcall.census.flow import normal, reach
from lastcall.census.lap import LONG_PAUSE, Lap
from lastcall.census.place import Enclosing, Level, Place
from lastcall.census.scope import Scope
from lastcall.census.verdicts import Answer, Born, Ending

IDLE, UNSURE, OWED = Answer
_SLOWEST_POLL = 5.0
_HOLDS_OPEN = 86_400.0  # a sleep this long with nothing after it may be meant never to end
_FOR_AN_ITEM = (Role.QUEUE, Role.FETCH)


class Rule:
    def __init__(self, place: Place, born: Born) -> None:
        self._place, self._wait, self._born = place, place.wait, born
        self.excusable, self.presumed = born is Born.STARTUP, False
        self.awaits_exit = self.may_be_work = False
        self.ahead: Backlog | None = None  # of a loop that has yet to begin
        self.loops = [*filter(self._counts, place.loops)]
        self.loop = next(filter(self._is_more_than_a_wait, self.loops), None)
        if place.is_housekeeping:
            self.state = IDLE
        else:
            self.state = self._in_a_loop(self.loop) if self.loop else self._in_no_loop()

    def _counts(self, loop: Enclosing) -> bool:
        """A library's loop that works toward an answer is only a part of the call that it is in."""
        place, level = self._place, loop.level
        if level.app or loop.ending is Ending.NEVER:
            return True
        if any(each.app for each in place.levels[loop.depth :]):  # it may only pass items on
            return not (level.flow.answers or level.step.kind == "next")
        if loop.yields:
            return loop.ending is Ending.FLAG or not place.has_app_code or self._wait in PAUSES
        return not level.flow.answers and not (place.has_app_code and place.last_of_app.step.used)

    def _outer(self, loop: Enclosing) -> list[Enclosing]:
        further = self.loops[self.loops.index(loop) + 1 :]
        return [each for each in further if each.ending is not Ending.SELF]

    def _is_more_than_a_wait(self, loop: Enclosing) -> bool:
        """An inner loop may only spell a pause out, or gather the items of a batch."""
        if not self._outer(loop) or loop.ending is Ending.NEVER:
            return True
        if loop.ending is Ending.SELF and self._wait in _FOR_AN_ITEM:
            return False
        if self._wait not in PAUSES:
            return True
        # As in `while True: for host in hosts: ...`, which has nowhere else to rest.
        outer = self._outer(loop)[0]
        rest = set(outer.steps).difference(loop.steps)
        is_all = outer.level is loop.level and not does_work(loop.level.scope, rest)
        takes_turns = is_all and loop.is_a_for and not Lap(self._place, outer).other_rests
        return loop.level.app and loop.works and not takes_turns

    def _in_a_loop(self, loop: Enclosing) -> Answer:
        if not any(each.app for each in self._place.levels[loop.depth :]):
            return self._in_a_library(loop)
        if not loop.level.app and self._wait not in _FOR_AN_ITEM:
            return OWED  # whatever of the app's a library's loop has called is a job
        if loop.ending is Ending.SELF:
            return OWED
        lap = Lap(self._place, loop)
        if self._wait is Role.FOREVER:
            return IDLE
        if lap.holds():
            return OWED
        if self._wait in PAUSES:
            return max(self._at_a_pause(lap), self._by_ending(loop))
        return max(self._at_a_call(lap, self._wait, app=True), self._by_ending(loop))

    def _in_a_library(self, loop: Enclosing) -> Answer:
        """Its loops do all sorts of things between their pauses, and have many ways out."""
        place, wait, lap = self._place, self._place.inner_wait, Lap(self._place, loop)
        is_at_work = wait not in (*PAUSES, *_FOR_AN_ITEM, Role.FOREVER)
        if lap.holds() or (is_at_work and loop.ending is Ending.SELF and loop.is_a_for):
            return OWED
        state = self._at_a_call(lap, wait, app=False) if is_at_work else IDLE
        if place.has_app_code and (loop.yields or not loop.works):
            return max(state, self._by_ending(loop) if loop.ending < Ending.SELF else UNSURE)
        is_a_service = self._born is Born.STARTUP and not place.has_app_code
        may_end = loop.ending is Ending.SELF or (is_at_work and loop.ending >= Ending.INPUT)
        is_a_poll = wait in PAUSES and loop.ending is Ending.RESULT and not loop.exits.has_a_flag
        may_end |= is_a_poll and self._born is Born.REQUEST
        return max(state, UNSURE) if may_end and not is_a_service else state

    def _at_a_pause(self, lap: Lap) -> Answer:
        """Idle if this is where the loop rests, and owed if the pause is a part of its work."""
        to_come, period = lap.to_come, self._place.period
        # With no timeout, it may as well be a second wait for something to do.
        in_mid_lap = UNSURE if period is None else OWED
        if lap.has_taken and (any(to_come) or period is None):
            self.excusable = False
            return in_mid_lap
        if lap.has_taken and lap.is_unconditional and not lap.may_have_acted:
            return OWED  # it has done nothing with its item, so the pause stands for that
        if not any(to_come):
            return IDLE
        holds = lap.holds(taken_only=False)
        if sum((lap.may_have_acted, any(to_come[1:]), bool(lap.other_rests))) > 1:
            self.excusable &= not holds
            return in_mid_lap
        if holds or (lap.other_rests and lap.leads_to_work):
            # The pause stands for a job that it has claimed, or it lies between two samples.
            self.excusable, self.may_be_work = False, True
            return in_mid_lap if holds and not lap.is_unconditional else UNSURE
        longest = max(lap.other_rests, default=0)
        return UNSURE if period is not None and longest > max(period, LONG_PAUSE) else IDLE

    def _at_a_call(self, lap: Lap, wait: Role, *, app: bool) -> Answer:
        """A call that the table does not know may be the loop's work, or its wait for more."""
        if wait in _FOR_AN_ITEM:
            is_a_reply = wait is Role.FETCH and lap.has_acted and lap.other_rests
            return UNSURE if is_a_reply else IDLE
        if lap.has_taken:
            return OWED
        place = self._place
        if app and place.last_of_app.action.role is Role.ADD and not lap.may_have_acted:
            return IDLE  # it keeps a queue full, as of tokens
        is_used = (place.last_of_app if app else place.levels[-1]).step.used
        rests_elsewhere = any(each >= LONG_PAUSE or not is_used for each in lap.other_rests)
        will_end = wait is not Role.WORK or (app and place.is_to_answer)
        if rests_elsewhere or (app and lap.has_acted and wait is not Role.READ):
            self.excusable = False
            return OWED if will_end else UNSURE
        self.excusable &= is_used or wait is not Role.REPLY
        if wait is Role.REPLY or (app and (wait is Role.WORK or lap.has_acted)):
            return UNSURE
        return UNSURE if (lap.other_rests if app else not is_used) else IDLE

    def _by_ending(self, loop: Enclosing) -> Answer:
        """Whether a loop that is at its rest will ever do more than go round."""
        place, wait, born = self._place, self._wait, self._born
        if loop.ending is Ending.NEVER:
            return IDLE
        outer = [Lap(place, each, loop) for each in self._outer(loop) if each.level.app]
        if any(lap.holds() or lap.has_taken for lap in outer):
            return OWED
        is_a_service = loop.exits.has_a_flag and wait in PAUSES and loop.ending is Ending.RESULT
        if loop.ending is Ending.RESULT and wait not in TAKES and not is_a_service:
            # A poll is quick, and is over when it succeeds. A heartbeat ends when it fails.
            pause = math.inf if wait is Role.EVENT and place.period is None else place.period
            is_poll = not loop.ends_on_failure and (pause or 0) <= _SLOWEST_POLL
            self.excusable, self.presumed = False, is_poll and born is not Born.STARTUP
            return OWED if self.presumed else UNSURE
        if loop.ending >= Ending.INPUT and wait not in _FOR_AN_ITEM and not is_a_service:
            return UNSURE  # it may be a download, or a subscription
        if outer and born is Born.STARTUP:
            return IDLE
        if wait in _FOR_AN_ITEM:
            may_end = loop.exits.reads_an_item or born is Born.REQUEST
            return UNSURE if may_end and place.is_followed(loop) else IDLE
        # A retry tries in each lap, until something is true. A service may find nothing to do.
        lap = Lap(place, loop)
        has_nothing_to_do = wait in PAUSES and not (lap.may_have_acted or any(lap.to_come))
        may_skip_work = wait in PAUSES and loop.ends_on_failure and loop.may_skip_work
        is_a_service = has_nothing_to_do or may_skip_work or not loop.cycle.is_a_loop
        if born is Born.STARTUP:
            is_a_service = True
            self.awaits_exit = loop.works and (wait is Role.EVENT or loop.may_skip_work)
        return IDLE if is_a_service and not place.is_followed(loop) else UNSURE

    def _in_no_loop(self) -> Answer:
        place, wait, born = self._place, self._wait, self._born
        if wait is Role.FOREVER:
            return IDLE
        if wait is Role.REPLY or not place.frames:
            return OWED
        if wait in (Role.WORK, Role.READ):  # start-up may have called something that never returns
            may_be_endless = not place.is_to_answer or (wait is Role.READ and not place.has_acted)
            self.excusable &= not (followed := place.is_followed())
            if place.levels and (last := place.levels[-1]).app and place.is_in_c:
                may_be_endless |= not (followed or last.step.used or last.step.awaited)
            return UNSURE if born is Born.STARTUP and may_be_endless else OWED
        if not place.has_app_code:  # a library's pause is housekeeping, unless it owes an answer
            answers = wait in PAUSES and any(each.flow.answers for each in place.levels)
            return IDLE if not answers else OWED if wait is Role.SLEEP else UNSURE
        followed, last = place.is_followed(), place.last_of_app
        self.ahead = _loop_after(last.scope, last.step) if wait in PAUSES else None
        if self.ahead:
            return IDLE
        if wait is Role.SLEEP:
            if followed or not (_forgets(last) or _HOLDS_OPEN <= (place.period or 0) < math.inf):
                return OWED
            return IDLE if _forgets(last) else UNSURE
        if followed:
            return UNSURE if place.period is None else OWED
        # Nobody can set an event or a future that is made just to be waited for.
        is_endless = last.action.role is Role.EVENT and last.action.owner.kind in ("call", "other")
        return UNSURE if born is Born.REQUEST and not is_endless else IDLE


def _forgets(level: Level) -> bool:
    """Whether it goes on to drop something from memory, which the exit does anyway."""
    return any(
        step.kind == "delete" or scope.action(step.expr).role in (Role.DROP, Role.CLEAR)
        for scope, step in level.scope.walk(level.after())
    )


def _loop_after(scope: Scope, start: Step) -> Backlog | None:
    """If no work comes after a first delay but that of a loop which goes on until it is stopped."""
    flow = scope.flow
    after = reach(start.after, normal) - flow.cleanup
    for cycle in reversed(flow.cycles):
        if cycle.head in after and Exits(scope, cycle).ending() <= Ending.FLAG:
            first = reach(start.after, normal, [cycle.head]) - flow.cleanup
            if does_work(scope, first) or not does_work(scope, cycle.steps):
                return None
            return Backlog(scope, cycle.steps, cycle.head)
    helpers = [scope.action(each.expr).helper for each in after if does_work(scope, [each])]
    only = helpers[0] if len(helpers) == 1 else None
    return _loop_after(only, only.flow.entry) if only else None

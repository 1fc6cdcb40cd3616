"""What a drill proved and what it did not, so that a pass promises no more than was checked."""

from collections.abc import Sequence

from lastcall.core.report import Verdict
from lastcall.drill.clients.client import LOST, Fate, in_words
from lastcall.drill.results.life import Life
from lastcall.drill.traffic.load import Kind, Route
from lastcall.drill.traffic.tally import LATE, RouteTally, Tally, times

FEWEST_SUCCESSES = 10
_MOST_LATE = 0.05
_NO_PROOF = "If work on them goes on after that, check its end with --verify-body."


class Findings:
    """To pass, a drill must have lost nothing and have proved something."""

    def __init__(self, tally: Tally, lives: Sequence[Life]) -> None:
        self.problems: list[str] = []
        self.warnings: list[str] = []
        self.checked: list[str] = []  # and held: a check that failed is a problem
        self.unchecked: list[str] = []
        self._of_the_load(tally)
        for route, own in tally.routes.items():
            self._of_answers(route, own)
            if own.successes:
                (self._of_bodies if route.kind is Kind.HTTP else self._of_ends)(route, own)
                self._of_effects(route, own)
        self.problems += tally.problems
        if tally.listed:
            self.checked.append(f"--verify accepted all {tally.listed:,} acknowledged values.")
        self._of_drains(lives)
        if all(route.kind is Kind.HTTP for route in tally.routes):
            self.unchecked.append("WebSockets and endless streams: add --websocket or --subscribe.")
        if not self.problems and tally.requests and tally.successes < FEWEST_SUCCESSES:
            self.problems.append(
                f"Only {tally.successes} requests succeeded, too few to prove anything. "
                "Raise --rate, or drill for longer."
            )
        if not self.problems and lives and not tally.under_load:
            self.problems.append(
                "No replica had any traffic as it stopped, so this proves nothing. "
                "Raise --rate, --connections or --restarts."
            )

    def _of_the_load(self, tally: Tally) -> None:
        load, sent = tally.load, tally.requests
        if sent and not any(loss.route.kind is Kind.HTTP for loss in tally.losses):
            self.checked.append(f"All {sent:,} requests got a whole answer below 500.")
        unsent = max(0, int((tally.seconds - LATE) * load.rate) - sent)
        if sent and tally.late + unsent > _MOST_LATE * (sent + unsent):
            self.warnings.append(
                f"The load did not keep its rate of {load.rate:g}/s: {tally.late:,} requests left "
                f"over {LATE:g}s late, which their latencies show, and {unsent:,} were never sent. "
                f"Either all {load.connections} connections were waiting for answers, or the drill "
                "was short of processor time: raise --connections, or lower --rate."
            )

    def _of_answers(self, route: Route, own: RouteTally) -> None:
        name, problem = route.name, self.problems.append
        if own.lost:
            problem(f"{name} lost {own.lost:,} of {own.sent:,}: {in_words(own.fates, LOST)}.")
        for missing, count in own.unfilled.items():
            problem(f"{count:,} answers of {name} had no {missing}, so they could not be verified.")
        if own.successes < own.rejections:
            check = "--path, --method, --header and --body, or name the status in --expect"
            problem(
                f"Only {own.successes:,} of {own.successes + own.rejections:,} answers of {name} "
                f"were a success ({times(own.statuses)}), so this proves nothing. "
                f"Check {check if route.kind is Kind.HTTP else 'its path and --header'}."
            )
        elif not own.successes and not own.lost:
            problem(f"{name} never succeeded, so this proves nothing about it.")
        elif (route.template or route.listed) and not own.acknowledged and not own.lost:
            problem(f"{name} acknowledged nothing, so nothing could be verified.")
        elif own.rejections:
            self.warnings.append(f"Some answers of {name} were no success: {times(own.statuses)}.")

    def _of_bodies(self, route: Route, own: RouteTally) -> None:
        if route.pattern and not own.lost:
            self.checked.append(f"Each answer of {route.name} matched --expect-body.")
        elif own.streamed and not route.pattern:
            text = f"{route.name} states no length, so an answer that ends early looks whole"
            self.unchecked.append(f"{text}: add --expect-body.")

    def _of_ends(self, route: Route, own: RouteTally) -> None:
        name, answered, crossed = route.name, own.fates[Fate.ANSWERED], own.fates[Fate.CROSSED]
        if route.kind is Kind.WEBSOCKET and route.request.body is None:
            self.unchecked.append(f"Messages on {name}: add --message.")
        elif answered and route.kind is Kind.WEBSOCKET and not own.lost:
            apart = f" {crossed:,} more crossed a close, and a client must send those again."
            text = f"{name} answered all {answered:,} messages that it read."
            self.checked.append(text + apart * bool(crossed))
        if not own.closes:
            self.unchecked.append(f"How {name} ends: the server closed none during the drill.")
        elif not own.lost:
            self.checked.append(f"{name} ended well {own.closes.total():,} times.")

    def _of_effects(self, route: Route, own: RouteTally) -> None:
        name, advice = route.name, "add --verify-path or --verify."
        if own.blind:
            text = f"GET {route.template} also succeeds for a value that was never sent"
            self.unchecked.append(f"{text}, so --verify-path proves nothing about {name}.")
        elif route.template and own.verified and own.verified == own.acknowledged:
            text = f"All {own.verified:,} that {name} acknowledged"
            proof = "Each matched --verify-body." if route.proof else _NO_PROOF
            self.checked.append(f"{text} were found at {route.template} afterwards. {proof}")
        elif route.template or route.listed:
            return
        elif accepted := own.statuses[202]:
            text = f"{name} answered 202 to {accepted:,} requests, and nobody checked the work"
            self.unchecked.append(f"{text}: {advice}")
        elif not route.request.reads:
            self.unchecked.append(f"Whether {name} kept its writes: {advice}")

    def _of_drains(self, lives: Sequence[Life]) -> None:
        drains = sum(len(life.drains) for life in lives)
        if unclean := [life for life in lives if life.verdict is Verdict.LOST]:
            self.problems.append(_unclean(*unclean))
        elif not lives:
            text = "The drains, and whether a rollout took place: --url sees only answers."
            self.unchecked.append(text)
        elif not drains:
            self.unchecked.append("The drains: this server wrote no report of them.")
        elif not any(life.verdict is Verdict.UNSURE for life in lives):
            text = f"lastcall's reports show {drains:,} clean drain{'s' * (drains > 1)}."
            self.checked.append(text)
        for life in lives:
            if life.killed and life.verdict is None:
                self.warnings.append(f"{life.name} outlasted the grace, and was killed.")


def _unclean(first: Life, *more: Life) -> str:
    how = "killed after the grace" if first.killed else f"exit code {first.exit_code}"
    lost = next((each for each in first.drains if each.verdict is Verdict.LOST), None)
    if lost and not first.killed and lost.workers and len(lost.workers) == 1:
        how = f"in worker {lost.workers[0].pid}"
    others = f", nor did {len(more)} more" if more else ""
    work = f": {'; '.join(first.unfinished)}" if first.unfinished else "."
    return f"{first.name} did not drain cleanly ({how}){others}{work}"

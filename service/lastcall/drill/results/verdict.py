"""Decides whether a drill passed. To pass, it must have lost nothing and have proved something."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from lastcall.core.report import Verdict
from lastcall.drill.clients.client import LOST, in_words
from lastcall.drill.results.life import Life
from lastcall.drill.traffic.load import Kind, Route
from lastcall.drill.traffic.tally import LATE, RouteTally, Tally

FEWEST_SUCCESSES = 10
_MOST_LATE = 0.05


def problems(tally: Tally, lives: Sequence[Life]) -> list[str]:
    found = [text for each in tally.routes.items() for text in _of_route(*each)]
    found += [*tally.problems, *_unclean(lives)]
    if not found and tally.requests and tally.successes < FEWEST_SUCCESSES:
        return [
            f"Only {tally.successes} requests succeeded, too few to prove anything. "
            "Raise --rate, or drill for longer."
        ]
    if not found and lives and not tally.under_load:
        return [
            "No replica had any traffic as it stopped, so this proves nothing. "
            "Raise --rate, --connections or --restarts."
        ]
    return found


def times(counts: Counter[Any]) -> str:
    return ", ".join(f"{each} x{count:,}" for each, count in counts.most_common())


def _of_route(route: Route, own: RouteTally) -> Iterator[str]:
    name = route.name
    if own.lost:
        yield f"{name} lost {own.lost:,} of {own.fates.total():,}: {in_words(own.fates, LOST)}."
    for placeholder, count in own.unfilled.items():
        yield f"{count:,} answers of {name} had no {placeholder}, so they could not be verified."
    if own.successes < own.rejections:
        check = "--path, --method, --header and --body, or name the status in --expect"
        yield (
            f"Only {own.successes:,} of {own.successes + own.rejections:,} answers of {name} were "
            f"a success ({times(own.statuses)}), so this proves nothing. "
            f"Check {check if route.kind is Kind.HTTP else 'its path and --header'}."
        )
    elif not own.successes and not own.lost:
        yield f"{name} never succeeded, so this proves nothing about it."
    elif (route.template or route.listed) and not own.acknowledged and not own.lost:
        yield f"{name} acknowledged nothing, so nothing could be verified."


def _unclean(lives: Sequence[Life]) -> list[str]:
    if not (unclean := [life for life in lives if life.verdict is Verdict.LOST]):
        return []
    first = unclean[0]
    how = "killed after the grace" if first.killed else f"exit code {first.exit_code}"
    lost = next((each for each in first.drains if each.verdict is Verdict.LOST), None)
    if lost and not first.killed and lost.workers and len(lost.workers) == 1:
        how = f"in worker {lost.workers[0].pid}"
    others = f", nor did {len(unclean) - 1} more" if unclean[1:] else ""
    work = f": {'; '.join(first.unfinished)}" if first.unfinished else "."
    return [f"{first.name} did not drain cleanly ({how}){others}{work}"]


def warnings(tally: Tally, lives: Sequence[Life], *, passed: bool) -> Iterator[str]:
    load, sent = tally.load, tally.requests
    unsent = max(0, int((tally.seconds - LATE) * load.rate) - sent)
    if sent and tally.late + unsent > _MOST_LATE * (sent + unsent):
        yield (
            f"The load did not keep its rate of {load.rate:g}/s: {tally.late:,} requests left over "
            f"{LATE:g}s late, which their latencies show, and {unsent:,} were never sent. Either "
            f"all {load.connections} connections were waiting for answers, or the drill was short "
            "of processor time: raise --connections, or lower --rate."
        )
    for route, own in tally.routes.items():
        if own.rejections and passed:
            yield f"Some answers of {route.name} were no success: {times(own.statuses)}."
    for life in lives:
        if life.killed and life.verdict is None:
            yield f"{life.name} outlasted the grace, and was killed."

"""The counts, the reports, and the verdict and advice that follow from them."""

import json
import time
import tracemalloc
from contextlib import closing

import pytest

from lastcall.core.budget import plan
from lastcall.core.phases import Phase
from lastcall.core.report import Report
from lastcall.drill.clients.client import Fate, Outcome
from lastcall.drill.options.servers import servers_from
from lastcall.drill.replicas.fleet import Platform
from lastcall.drill.replicas.replica import Replica, Server
from lastcall.drill.results.needs import needs_of
from lastcall.drill.results.result import Result, timeline
from lastcall.drill.traffic.load import Load
from lastcall.drill.traffic.tally import Tally
from lastcall.drill.views.page import render
from lastcall.drill.views.terminal import show
from tests.drill.support import options_of
from tests.polling import until

PORT = 8000  # Nothing listens or connects.


async def judged(server, folder, ready=lambda: True):
    tally = Tally(Load())
    replica = Replica("replica-1", server, PORT, folder, {})
    with closing(replica.child):
        await until(ready)
        await replica.stop(60)
    tally.ended = now = time.monotonic()
    for _ in range(20):
        tally.add(tally.load.routes[0], now, now, now, Outcome(Fate.ANSWERED, 200))
    tally.restarts, tally.under_load = 1, True
    return Result(server, tally, Platform(), [replica])


async def test_lastcall_by_command_is_unclean_if_it_leaves_no_report(tmp_path):
    program = tmp_path / "lastcall"
    program.write_text("#!/bin/sh\nexec sleep 60\n")
    program.chmod(0o700)
    (server,) = servers_from(options_of("--command", f"{program} {{port}}"), Platform())
    result = await judged(server, tmp_path)
    assert result.problems == ["replica-1 did not drain cleanly (exit code -15)."]


def report(*work, verdict="clean", exit_code=0, finished=True, timed_out=False, **seconds):
    work = [{"seconds": 0, "stack": [], **each} for each in work]
    phases = [
        {"name": name, "seconds": each, "timed_out": timed_out, "completed": 0, "work": work}
        for name, each in seconds.items()
    ]
    whole = {"reason": "SIGTERM", "verdict": verdict, "exit_code": exit_code, "seconds": 0}
    return {**whole, "phases": phases, "finished": finished}


def drain(**fields):
    return Report.from_dict(report(**fields))


async def leaving(report, folder, code=0):
    """The result for a replica that writes `report`, and exits with `code` at its SIGTERM."""
    script = f'trap "exit {code}" TERM; printf %s "$0" >"$LASTCALL_REPORT"; sleep 60 & wait'
    server = Server("lastcall", ("sh", "-c", script, json.dumps(report)))
    return await judged(server, folder, (folder / "replica-1.json").exists)


async def test_only_losses_are_unfinished(tmp_path):
    outcomes = ("completed", "idle", "closed", "left", "unsure", "cancelled", "cancelled")
    work = [{"name": "poll", "outcome": outcome, "count": 2} for outcome in outcomes]
    result = await leaving(report(*work, verdict="lost", exit_code=124, tasks=1), tmp_path, 124)
    assert result.problems == [
        "replica-1 did not drain cleanly (exit code 124): cancelled in tasks: poll x4"
    ]


async def test_an_unsure_drain_passes_and_shows_the_line_that_settles_it(tmp_path, capsys):
    hint = "If it owes nothing, put this under [tool.lastcall]: ignore-tasks = ['<b>" + "x" * 90
    work = {"name": "poll", "outcome": "unsure", "stack": ["shop.py:7 in poll"], "hint": hint}
    result = await leaving(report(work, work, verdict="unsure", tasks=20), tmp_path)
    (life,) = result.replicas
    assert (result.passed, life.verdict, life.clean) == (True, "unsure", False)
    assert not any("clean" in text for text in result.checked)
    assert (result.needs.grace, result.needs.enough) == (30, False)
    show(result)
    printed = capsys.readouterr().out
    assert printed.startswith("\nUNSURE  lastcall: 0 lost")
    assert printed.count(hint) == printed.count("shop.py:7 in poll") == 1
    page = render([result])
    assert "<b>unsure</b>" in page and "ignore-tasks = [&#39;&lt;b&gt;" in page


@pytest.mark.parametrize("verdict", ["clean", "lost"])
async def test_a_report_that_was_written_ahead_is_a_loss_whatever_it_says(tmp_path, verdict):
    work = {"name": "POST /orders", "outcome": "abandoned"}
    result = await leaving(report(work, verdict=verdict, finished=False, requests=1), tmp_path)
    assert (result.passed, result.replicas[0].verdict) == (False, "lost")
    assert result.problems[0].endswith("abandoned in requests: POST /orders")
    assert not result.needs.enough


@pytest.mark.parametrize("drilled", [Platform(), Platform(grace=10, notice=2)])
def test_a_quick_app_is_told_that_the_defaults_suffice(drilled):
    needs = needs_of([drain(requests=0.01)], 1, 0.01, drilled)
    assert needs.summary.startswith("The defaults suffice")
    assert (needs.notice, needs.grace, needs.kubernetes) == (5, 30, "")


def test_the_advice_never_takes_away_time_that_was_drilled():
    needs = needs_of([drain(requests=0.01)], 1, 0.01, Platform(grace=120, notice=15))
    assert needs.summary == "Keep --notice 15s --grace 120s"


@pytest.mark.parametrize("lag", [0, 1.004, 12])
@pytest.mark.parametrize(("requests", "tasks", "hooks"), [(0, 0, 0), (40, 0, 0), (1, 20, 9)])
def test_the_advised_settings_leave_twice_the_time_that_was_seen(lag, requests, tasks, hooks):
    seen = drain(requests=requests, tasks=tasks, hooks=hooks)
    needs = needs_of([seen], lag, 0, Platform(notice=5))
    assert lag + 0.99 <= needs.notice <= max(5, lag * 1.5 + 2)
    budget = plan(needs.grace, needs.notice, {})
    end = needs.notice
    for phase, seconds in {
        Phase.REQUESTS: requests,
        Phase.TASKS: tasks,
        Phase.HOOKS: hooks,
    }.items():
        end += 2 * seconds
        assert end <= budget.cancel_by(phase)
    assert 30 <= needs.grace <= max(30, end + 13)
    assert needs.flags == f"--notice {needs.notice}s --grace {needs.grace}s"
    in_the_spec = f"terminationGracePeriodSeconds: {needs.grace}\n" in needs.kubernetes
    assert in_the_spec == (needs.flags != "--notice 5s --grace 30s")


def test_advice_from_work_that_was_cut_says_so():
    needs = needs_of([drain(tasks=3, timed_out=True)], 1, 0, Platform())
    assert not needs.enough
    assert "tasks were cut" in needs.reasons[-1]


def test_percentiles_are_within_one_percent():
    tally = Tally(Load())
    ((route, own),), now = tally.routes.items(), tally.began
    for milliseconds in range(1, 10_001):
        tally.add(route, now, now, now + milliseconds / 1000, Outcome(Fate.ANSWERED, 200))
    assert own.latency_ms == pytest.approx({"p50": 5000, "p99": 9900, "max": 10_000}, rel=0.01)


def test_a_tally_keeps_every_count_and_nothing_for_each_request():
    tally = Tally(Load())
    (route,), tally.began, tally.ended = tally.routes, 0, 2000
    tracemalloc.start()
    try:
        for at in range(20_000):
            outcome = Outcome(Fate.RESET, reused=True) if at % 2 else Outcome(Fate.ANSWERED, 200)
            tally.add(route, at / 10, at / 10, at / 10 + 0.01, outcome)
        blocks = sum(each.count for each in tracemalloc.take_snapshot().statistics("filename"))
    finally:
        tracemalloc.stop()
    assert blocks < 2000
    intervals = timeline(tally)
    assert 60 <= len(intervals) <= 120
    assert sum(each.fates[Fate.RESET] for each in intervals) == tally.losses.total() == 10_000

"""The soak's checker passes a true report, and fails one that has been falsified."""

from copy import deepcopy
from dataclasses import replace

import pytest

from tests.benchmarks.soak.checker import FALSE_ALARM, NEEDLESS, UNREPORTED, WRONG_VERDICT, check
from tests.benchmarks.soak.clients import ANSWERED, TOLD, UNHEARD, Call
from tests.benchmarks.soak.launcher import launcher
from tests.benchmarks.soak.plan import Plan
from tests.benchmarks.soak.stop import carry_out


@pytest.fixture(scope="module")
def real_stop():
    plan = replace(
        Plan.of(0),
        signals="SIGTERM",
        early=False,
        workers=1,
        tls=False,
        polls=False,
        clients=(),
        trouble="hook",
    )
    with launcher() as address:
        return carry_out(plan, address, None, None)


@pytest.fixture
def seen(real_stop):
    return deepcopy(real_stop)


def kinds(seen):
    return {kind for kind, _ in check(seen)}


def test_a_true_report_of_a_loss_passes(seen):
    assert (seen.exit_code, list(seen.unfinished().values())) == (124, ["flush"])
    assert check(seen) == []


def test_a_loss_that_is_called_clean_fails(seen):
    seen.report["phases"][-1]["work"] = []
    seen.report |= {"verdict": "clean", "clean": True, "exit_code": 0}
    seen.exit_code = 0
    assert kinds(seen) == {UNREPORTED}


@pytest.mark.parametrize(("verdict", "faults"), [("unsure", set()), ("clean", {WRONG_VERDICT})])
def test_a_loss_may_be_called_unsure_if_the_verdict_says_so(seen, verdict, faults):
    (entry,) = (
        each for each in seen.report["phases"][-1]["work"] if each["name"].endswith("flush")
    )
    entry["outcome"] = "unsure"
    seen.report |= {"verdict": verdict, "clean": verdict == "clean", "exit_code": 0}
    seen.exit_code = 0
    assert kinds(seen) == faults


def test_one_reported_loss_does_not_cover_another(seen):
    seen.began["task0-1"] = "task0-1"
    assert kinds(seen) == {UNREPORTED}


def test_finished_work_that_is_called_lost_fails(seen):
    seen.ended |= dict.fromkeys(seen.unfinished(), seen.signalled)
    assert kinds(seen) == {FALSE_ALARM}


@pytest.mark.parametrize(("cut", "faults"), [(["retry0"], set()), (["retry1"], {FALSE_ALARM})])
def test_a_task_whose_work_has_ended_may_be_called_cancelled_only_if_it_was(seen, cut, faults):
    seen.began["retry0-1"], seen.ended["retry0-1"], seen.cut = "retry0", seen.signalled, cut
    seen.report["phases"][2]["work"].append({"name": "retry0", "outcome": "cancelled"})
    assert kinds(seen) == faults


def test_a_request_that_is_wrongly_counted_as_unanswered_fails(seen):
    seen.report["phases"][1]["unanswered"] = 1
    assert kinds(seen) == {FALSE_ALARM}


def test_a_loss_fails_if_everything_could_finish(seen):
    seen.plan = replace(seen.plan, trouble="")
    assert kinds(seen) == {NEEDLESS}


@pytest.mark.parametrize("change", [{"exit_code": 0}, {"report": None}])
def test_an_exit_that_disagrees_with_the_report_fails(seen, change):
    assert kinds(replace(seen, **change)) == {WRONG_VERDICT}


@pytest.mark.parametrize(
    ("outcome", "written_after", "reached_the_app", "faults"),
    [
        (ANSWERED, 0, True, set()),
        ("truncated", 0, True, {UNREPORTED}),
        ("status 503", 9, False, {UNREPORTED}),
        (UNHEARD, 0, False, {UNREPORTED}),
        (UNHEARD, 9, False, set()),
        (UNHEARD, 9, True, {UNREPORTED}),
        (TOLD, 0, False, set()),
        (TOLD, 0, True, {UNREPORTED}),
    ],
)
def test_only_a_call_that_crossed_a_close_may_fail_unreported(
    seen, outcome, written_after, reached_the_app, faults
):
    seen.calls.append(Call("a", "/plain/a", outcome, 0, seen.signalled + written_after))
    if reached_the_app:
        seen.began["a"], seen.ended["a"] = "/plain/a", seen.signalled
    assert kinds(seen) == faults

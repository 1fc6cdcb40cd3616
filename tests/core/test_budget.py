from dataclasses import replace
from datetime import timedelta

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lastcall.core.budget import plan
from lastcall.core.durations import format_duration, parse_duration
from lastcall.core.errors import SettingsError
from lastcall.core.phases import Phase
from lastcall.core.settings import DrainSettings

REQUESTS, TASKS, HOOKS = Phase.REQUESTS, Phase.TASKS, Phase.HOOKS
UNITS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600}
seeded = settings(derandomize=True, deadline=None, database=None)
timeouts = st.dictionaries(st.sampled_from([REQUESTS, TASKS, HOOKS]), st.floats(0, 500))


@pytest.mark.parametrize(
    ("grace", "expected"),
    [(30, (29, 24, 22, 21)), (10, (9.5, 7.5, 6.5, 6)), (5, (4.75, 3.75, 3.25, 3))],
)
def test_the_grace_is_divided_as_documented(grace, expected):
    budget = plan(grace, None, {})
    times = (budget.ends_by(TASKS), budget.ends_by(REQUESTS), budget.cancel_by(REQUESTS))
    assert (budget.gone_by, *times) == pytest.approx(expected)
    assert not budget.warnings


@seeded
@given(st.floats(0.01, 1000))
def test_the_lifespans_exit_has_time_even_after_work_that_ignores_its_cancellation(grace):
    budget = replace(plan(grace, None, {}), has_hooks=False, has_background=False)
    assert budget.cancel_by(HOOKS) - budget.ends_by(TASKS) == pytest.approx(budget.margin)


@seeded
@given(st.floats(5, 1000))
@example(5.0)
def test_requests_alone_get_four_fifths_of_any_platforms_grace(grace):
    budget = replace(plan(grace, None, {}), has_hooks=False, has_background=False)
    assert budget.cancel_by(REQUESTS) >= 0.8 * grace - 1e-9


def test_a_hooks_timeout_raises_the_reserve_up_to_half_the_grace():
    fits = plan(30, None, {HOOKS: 10})
    assert fits.cancel_by(HOOKS) - fits.ends_by(TASKS) == 10
    assert plan(30, None, {HOOKS: 25}).ends_by(TASKS) == 14
    assert plan(30, None, {HOOKS: 1}).ends_by(TASKS) == 24


def test_a_given_grace_wins_over_timeouts_with_a_warning():
    budget = plan(10, None, {REQUESTS: 60})
    assert budget.deadline(REQUESTS, 0) == 6
    assert "requests timeout of 60s does not fit" in budget.warnings[0]


def test_the_default_grace_grows_with_a_warning():
    budget = plan(None, None, {REQUESTS: 60})
    assert budget.grace == 69
    assert "The platform must allow" in budget.warnings[0]


def test_a_notice_that_leaves_requests_no_time_is_refused():
    with pytest.raises(SettingsError, match="--notice 6s leaves requests no time"):
        plan(10, 6, {})


def test_the_kubernetes_notice_shrinks_to_fit():
    assert plan(30, None, {}, kubernetes=True).notice == 5
    assert plan(5, None, {}, kubernetes=True).notice == pytest.approx(1.5)
    assert plan(30, 0, {}, kubernetes=True).notice == 0


@seeded
@given(timeouts, st.floats(0, 100))
@example({REQUESTS: 0, TASKS: 10}, 20.0)
def test_a_grace_that_was_not_given_fits_every_timeout(timeouts, notice):
    budget = plan(None, notice, timeouts)
    assert not [warning for warning in budget.warnings if "does not fit" in warning]


@seeded
@given(st.floats(0.01, 1000), timeouts)
def test_every_phase_has_time_and_they_keep_their_order(grace, timeouts):
    budget = plan(grace, None, timeouts, kubernetes=True)
    marks = [budget.notice]
    for phase in (REQUESTS, TASKS, HOOKS):
        marks += [budget.cancel_by(phase), budget.ends_by(phase)]
    marks += [budget.gone_by, grace]
    assert [round(mark, 9) for mark in marks] == sorted(round(mark, 9) for mark in marks)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("30", 30), ("500ms", 0.5), (" 1.5 s", 1.5), ("1m", 60), (0, 0), (timedelta(hours=1), 3600)],
)
def test_durations_are_read(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "-1", "nan", "inf", "1e3", "3 days", "9" * 400, float("nan"), 10**400, True, None]
)
def test_other_durations_are_refused(text):
    with pytest.raises(ValueError, match="is not a duration"):
        parse_duration(text)


@seeded
@given(st.decimals(0, 8000, places=3), st.sampled_from(list(UNITS)), st.sampled_from(["", " "]))
def test_any_number_with_any_unit_is_read(number, unit, space):
    seconds = parse_duration(f"{space}{number}{space}{unit}{space}")
    assert seconds == pytest.approx(float(number) * UNITS[unit])
    assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, abs=0.001)


@seeded
@given(st.text() | st.text("0123456789.smh -e_\u0663") | st.floats() | st.integers())
def test_anything_is_a_duration_in_range_or_is_refused(value):
    try:
        seconds = parse_duration(value)
    except ValueError as error:
        assert "is not a duration" in str(error)
    else:
        assert type(seconds) is float and 0 <= seconds <= 366 * 86400


def test_a_phase_of_its_own_wins_over_the_phase_timeout(monkeypatch):
    monkeypatch.setenv("LASTCALL_PHASE_TIMEOUT", "3s")
    monkeypatch.setenv("LASTCALL_TASKS_TIMEOUT", "9")
    assert DrainSettings.load({"tasks_timeout": 0}).budget.timeouts == {
        REQUESTS: 3,
        TASKS: 0,
        HOOKS: 3,
    }

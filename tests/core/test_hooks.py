import asyncio
import sys
from datetime import timedelta

from tests.core.virtual_time import drain, in_virtual_time, make_life, now, outcomes, stubborn


def timeline():
    began, events = now(), []

    async def hook(name, seconds=0):
        events.append((name, round(now() - began, 3)))
        await asyncio.sleep(seconds)

    return hook, events


@in_virtual_time
async def test_groups_run_in_order_and_a_group_runs_side_by_side():
    life, (hook, events) = make_life(), timeline()
    life.on_shutdown(hook, "last", order=10)
    life.on_shutdown(hook, "a", 2)
    life.on_shutdown(hook, "b", 3)
    life.on_shutdown(hook, "first", 1, order=-1)
    assert (await drain(life)).clean
    assert events == [("first", 0), ("a", 1), ("b", 1), ("last", 4)]


@in_virtual_time
async def test_a_hung_group_leaves_each_later_one_its_floor():
    life = make_life(hooks_timeout=5)
    life.on_shutdown(stubborn)
    life.on_shutdown(asyncio.sleep, 0.99, order=1, name="second")
    life.on_shutdown(asyncio.sleep, 0.99, order=2, name="third")
    assert outcomes(await drain(life)) == {
        "stubborn": "abandoned",
        "second": "completed",
        "third": "completed",
    }


@in_virtual_time
async def test_a_short_phase_is_shared_equally():
    life, (hook, events) = make_life(hooks_timeout=0.9), timeline()
    for order in range(3):
        life.on_shutdown(hook, order, 60, order=order)
    await drain(life)
    assert events == [(0, 0), (1, 0.3), (2, 0.6)]


@in_virtual_time
async def test_a_hook_with_its_own_timeout_is_cut_alone():
    life = make_life()
    life.on_shutdown(asyncio.sleep, 60, timeout=1, name="cut")
    life.on_shutdown(asyncio.sleep, 2, name="whole")
    report = await drain(life)
    assert outcomes(report) == {"cut": "cancelled", "whole": "completed"}
    assert (report.seconds, report.exit_code) == (2, 124)


@in_virtual_time
async def test_no_way_of_failing_costs_another_hook_its_turn():
    life = make_life()

    async def throw(error):
        raise error

    async def leave():
        sys.exit(3)

    life.on_shutdown(leave, name="exit")
    for error in (ValueError, KeyboardInterrupt, asyncio.CancelledError):
        life.on_shutdown(throw, error, name=error.__name__)
    life.on_shutdown(asyncio.sleep, 1, name="beside")
    life.on_shutdown(asyncio.sleep, 1, name="after", order=1)
    report = await drain(life)
    failed = {name for name, outcome in outcomes(report).items() if outcome != "completed"}
    assert failed == {"exit", "ValueError", "KeyboardInterrupt", "CancelledError"}
    assert (report.exit_code, report.seconds) == (1, 2)


@in_virtual_time
async def test_a_hook_may_add_and_remove_others():
    life, (hook, events) = make_life(), timeline()
    unwanted = life.on_shutdown(hook, "removed", order=1)

    async def rearrange():
        assert unwanted.remove()
        assert not own.remove()
        life.on_shutdown(hook, "added", order=-5)

    own = life.on_shutdown(rearrange)
    assert (await drain(life)).clean
    assert events == [("added", 0)]


@in_virtual_time
async def test_a_timeout_that_is_an_empty_timedelta_costs_no_later_hook():
    life = make_life()
    life.on_shutdown(asyncio.sleep, 60, timeout=timedelta(0), name="cut")
    life.on_shutdown(asyncio.sleep, 1, order=1, name="later")
    assert outcomes(await drain(life)) == {"cut": "cancelled", "later": "completed"}

"""Many results from one function, and work that runs later or again."""

import asyncio
import itertools
import threading
from contextlib import aclosing

import pytest

from lastcall import Rejected
from lastcall.pools import TaskPool, ThreadPool
from tests.core.virtual_time import in_virtual_time, now
from tests.polling import until
from tests.pools.support import PATIENCE, result


def ordered(pool):
    return pool.amap if isinstance(pool, ThreadPool) else pool.map


async def test_map_keeps_the_order_and_its_look_ahead(rig):
    source = itertools.count()
    async with aclosing(ordered(rig.pool(8))(rig.work, source, buffersize=3)) as results:
        first = asyncio.ensure_future(anext(results))
        rig.release(1, 2)
        await until(lambda: len(rig.started) == 3 and rig.running == {0})
        assert not first.done() and next(source) == 3
        rig.release()
        assert [await first, *[await anext(results) for _ in range(3)]] == [0, 1, 2, 4]


async def test_as_completed_gives_each_result_as_it_comes(rig):
    async def source():
        for each in "abc":
            yield each

    results = rig.pool(3).as_completed(rig.work, source())
    for each in "bca":
        rig.release(each)
        assert await anext(results) == each
    assert [each async for each in results] == []


async def test_a_map_is_refused_as_a_whole_or_waits_for_room(rig):
    pool = rig.pool(1, queue=0)
    [busy] = await rig.fill(pool, "busy")
    with pytest.raises(Rejected):
        await anext(ordered(pool)(rig.work, range(20)))
    rig.release()
    await result(busy)
    assert [each async for each in ordered(pool)(rig.work, range(20))] == [*range(20)]


async def test_an_error_ends_a_map_and_cancels_the_rest(rig):
    def parse(text):
        assert text != "never"
        return int(text)

    pool = rig.pool(1)
    with pytest.raises(ValueError):
        await anext(ordered(pool)(rig.function(parse), ["x", "1", "never"], buffersize=2))
    await until(lambda: pool.stats().active == 0)
    assert pool.stats().failed == 1 and pool.stats().submitted <= 2


@pytest.mark.parametrize(
    ("method", "starts"),
    [("at_fixed_rate", [1, 11, 41, 51]), ("with_fixed_delay", [1, 14, 49, 62])],
)
@in_virtual_time
async def test_a_series_keeps_its_beat_and_survives_errors(method, starts, caplog):
    began, seen, lengths = now(), [], iter([3, 25, 3, 3])

    async def beat():
        seen.append(round(now() - began))
        await asyncio.sleep(next(lengths))
        if len(seen) == 1:
            raise OSError

    async with TaskPool(4) as pool:
        series = getattr(pool, method)(10, beat, delay=1)
        await asyncio.sleep(starts[-1] + 1)
    assert round(now() - began) == starts[-1] + 3  # the last run was finished
    assert await series is None and seen == starts
    assert "beat in pool tasks failed, and will run again" in caplog.text


@in_virtual_time
async def test_delayed_work_outlasts_a_shutdown_and_a_full_pool():
    async def clock():
        return now()

    began = now()
    async with TaskPool(1, queue=0) as pool:
        early, late, unwanted = (pool.schedule(each, clock) for each in (5, "1m", 1000))
        await pool.submit(asyncio.sleep, 8)
        unwanted.cancel()
    assert [round(each - began) for each in (early.result(), late.result(), now())] == [8, 60, 60]


async def test_shutdown_now_returns_delayed_work_last(rig):
    pool = rig.pool(1)
    futures = [pool.schedule(each, rig.work, each) for each in (200, 100)]
    await rig.fill(pool, 1, 2)
    assert [each.args[0] for each in pool.shutdown_now()] == [2, 100, 200]
    assert all(isinstance(each.exception(), Rejected) for each in futures)
    for schedule in (pool.schedule, pool.at_fixed_rate, pool.with_fixed_delay):
        with pytest.raises(Rejected):
            schedule(1, rig.work, 3)
    assert pool.stats().rejected == 6


async def test_a_series_can_be_cancelled(rig):
    pool, runs = rig.pool(1), []
    with pytest.raises(ValueError, match="period must be at least"):
        pool.at_fixed_rate(0, rig.work)
    series = pool.at_fixed_rate(0.001, rig.function(runs.append), 1)
    await until(lambda: len(runs) >= 3)
    series.cancel()

    async def quiet():
        count = len(runs)
        await asyncio.sleep(0.05)
        return count == len(runs)

    assert any([await quiet() for _ in range(3)]) and series.cancelled()


def test_a_thread_pool_schedules_with_no_event_loop():
    beats = threading.Semaphore(0)
    with ThreadPool(1, name="timed") as pool:
        later = pool.schedule("5ms", lambda: threading.current_thread().name)
        series = pool.with_fixed_delay("1ms", beats.release)
        assert all(beats.acquire(timeout=PATIENCE) for _ in range(3))
    # The shutdown retires an idle thread, so work that falls due after it gets a new one.
    assert later.result(0) in ("timed-1", "timed-2") and series.result(PATIENCE) is None


@pytest.mark.parametrize("in_order", [True, False])
async def test_a_result_does_not_wait_for_the_sources_next_item(rig, in_order):
    inbox, closed = asyncio.Queue(), []

    async def source():
        try:
            while True:
                yield await inbox.get()
        finally:
            closed.append(True)

    pool = rig.pool(2)
    results = (ordered(pool) if in_order else pool.as_completed)(rig.function(abs), source())
    async with aclosing(results), asyncio.timeout(PATIENCE):
        for each in range(3):
            inbox.put_nowait(-each)
            assert await anext(results) == each
    assert closed == [True]


async def test_a_sources_error_follows_the_results_of_its_items(rig):
    def source():
        yield from (-1, -2)
        raise OSError

    seen = []
    with pytest.raises(OSError):
        async for each in ordered(rig.pool(2))(rig.function(abs), source()):
            seen.append(each)
    assert seen == [1, 2]

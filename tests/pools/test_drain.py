"""Pools in the `tasks` phase."""

import asyncio
import gc
import threading
import time
import weakref
from functools import partial

import pytest

import lastcall
from lastcall import Rejected, testing
from lastcall.core.backlogs import Stage
from lastcall.pools import TaskPool, ThreadPool
from tests.core.virtual_time import outcomes
from tests.polling import until, wait_until
from tests.pools.support import PATIENCE, Rig, result


async def begin_stop(running):
    stopping = asyncio.create_task(running.stop())
    await until(lambda: running.life._runtime.backlogs.stage >= Stage.WINDING_DOWN)
    assert not stopping.done()
    return stopping


def troubles(report):
    return sorted(
        (work.name.rpartition(".")[2], work.outcome)
        for work in report.phases[2].work
        if work.outcome != "completed"
    )


async def test_the_queue_is_finished_before_the_hooks(rig):
    async with testing.running() as running:
        ended = []
        pool = rig.pool(1, on_terminated=lambda: time.sleep(0.01) or ended.append("pool"))
        running.life.on_shutdown(ended.append, "hook")
        futures = await rig.fill(pool, 1, 2, 3)
        stopping = await begin_stop(running)
        with pytest.raises(Rejected, match="the drain is shutting"):
            await rig.fill(pool, "from outside")
        rig.release()
        report = await stopping
    assert report.clean and report.phases[2].completed == 3 and ended == ["pool", "hook"]
    assert [each.result() for each in futures] == [1, 2, 3] and pool.state == "terminated"


@pytest.mark.parametrize("round", range(10))
async def test_work_may_pass_between_pools_spawned_work_and_bare_tasks(round):
    async with testing.running() as running:
        life, tasks, threads, bare, ends = running.life, TaskPool(1), ThreadPool(1), [], []

        async def spawned(laps):
            await life.stop_at("tasks").wait()
            await tasks.submit(in_task_pool, laps)

        async def in_task_pool(laps):
            bare.append(asyncio.create_task(in_bare_task(laps)))

        async def in_bare_task(laps):
            await asyncio.sleep(0.001)
            threads.submit(in_thread_pool, laps)

        def in_thread_pool(laps):
            lastcall.current().spawn(spawned, laps - 1) if laps else ends.append(life.phase)

        life.spawn(spawned, 5)
        report = await running.stop()
    assert report.clean and ends == ["tasks"] and report.phases[2].completed >= 18


async def test_work_that_a_request_submitted_is_no_bare_task():
    async with testing.running(tasks_timeout=0.05) as running:
        pool = TaskPool(1, name="mail")
        await running.life.spawn(pool.submit, asyncio.sleep, 100)
        report = await running.stop()
    assert outcomes(report) == {"sleep in pool mail": "cancelled"}


async def test_what_was_cut_or_never_started_is_reported(rig):
    async with testing.running(tasks_timeout=0.05) as running:
        pool = rig.pool(1, name="p")
        futures = await rig.fill(pool, *range(104))
        await until(lambda: rig.started)
        report = await running.stop()
        async with pool:  # as a lifespan would leave it: there is nothing to wait for
            pass
        if rig.threaded:
            pool.shutdown(wait=True)
    name = f"{rig.work.__name__} in pool p"
    assert report.exit_code == 124 and rig.started == [0]
    assert troubles(report) == [
        (name, "abandoned" if rig.threaded else "cancelled"),
        (name, "skipped"),
    ]
    cut, rest = report.phases[2].work
    assert rest.count == 103 and rig.work.__name__ in "".join(cut.stack)
    assert all(isinstance(each.exception(), Rejected) for each in futures[1:])


async def test_a_cut_parent_and_its_submission_share_one_cancellation():
    cleaned = []

    async def work():
        try:
            await asyncio.sleep(100)
        finally:
            await asyncio.sleep(0.01)
            cleaned.append(True)

    async with testing.running(tasks_timeout=0.05) as running:
        running.life.spawn(TaskPool(1).run, work, name="parent")
        report = await running.stop()
    assert cleaned
    assert troubles(report) == [("parent", "cancelled"), ("work in pool tasks", "cancelled")]


@pytest.mark.parametrize("read", [True, False])
async def test_an_error_fails_the_drain_only_if_nothing_reads_it(rig, read):
    async with testing.running() as running:
        pool = rig.pool(1, name="p")
        await rig.fill(pool, 1)
        failing = await rig.submit(pool, rig.function(int), "x")
        if read:
            failing.add_done_callback(lambda future: future.exception())
        stopping = await begin_stop(running)
        rig.release()
        assert (await stopping).exit_code == (0 if read else 1)


async def test_a_series_stops_with_the_stop_and_its_last_error_counts(rig):
    def fail_in_the_drain():
        began.append(True)
        life.stop_at("tasks").wait_sync(PATIENCE)
        raise OSError

    async with testing.running() as running:
        life, began, pool = running.life, [], rig.pool(1, name="p")
        waiting = pool.at_fixed_rate(1000, rig.work, 1)
        pool.with_fixed_delay(0.001, fail_in_the_drain)
        await until(lambda: began)
        report = await running.stop()
        assert await result(waiting) is None
    assert troubles(report) == [("fail_in_the_drain in pool p", "failed")] and began == [True]


async def test_delayed_work_runs_if_there_is_time_and_is_reported_if_not(rig):
    async with testing.running() as running:
        pool = rig.pool(1, name="p")
        rig.release()
        soon, late = pool.schedule(0.05, rig.work, 1), pool.schedule("1h", rig.work, 2)
        report = await running.stop()
    assert soon.result() == 1 and isinstance(late.exception(), Rejected)
    assert troubles(report) == [(f"{rig.work.__name__} in pool p", "skipped")]
    assert not report.phases[2].timed_out


async def test_a_hook_may_make_a_pool_of_its_own(rig):
    async def hook():
        async with rig.pool(1) as pool:
            ran.append(await pool.run(rig.function(abs), -1))

    async with testing.running() as running:
        ran = []
        running.life.on_shutdown(hook)
    assert ran == [1]


@pytest.mark.parametrize("kind", [TaskPool, ThreadPool])
def test_a_pool_made_at_import_serves_one_lifecycle_after_another(kind):
    pool, ran = kind(1), []

    async def one_test():
        async with testing.running():
            for work in (time.sleep, ran.append):
                admitted = pool.submit(work, 0.02)
                if kind is TaskPool:
                    await admitted

    for count in (1, 2):
        asyncio.run(one_test())
        assert len(ran) == count and pool.state == "running"
    assert asyncio.run(pool.run(abs, -1)) == 1
    pool.shutdown()


async def test_closed_pools_leave_only_their_counts(rig):
    async with testing.running() as running:
        engines = weakref.WeakSet()
        for _ in range(50):
            async with rig.kind(1, name="brief") as pool:
                engines.add(pool._engine)
                await pool.run(rig.function(abs), 1)
        del pool
        await until(lambda: gc.collect() is None or not engines)
        samples = [each for sampler in running.life._runtime.samplers for each in sampler()]
    assert {each.labels["outcome"]: each.value for each in samples if each.value} == {
        "completed": 50
    }


async def test_a_pool_waits_again_once_its_abandoned_work_has_ended(rig):
    pool = rig.pool(1)
    async with testing.running(tasks_timeout=0.01, grace=1) as running:
        await rig.fill(pool, 1)
        assert not (await running.stop()).clean
    rig.release(1)
    await until(lambda: not pool._engine.pending)
    async with pool:
        later = await rig.submit(pool, time.sleep, 0.02)
    assert later.done()


async def test_work_delayed_during_the_drain_is_skipped_without_a_wait(rig):
    def retry_later():
        pool.schedule("1h", rig.work, 1)

    async with testing.running(grace=600) as running:
        pool = rig.pool(1, name="p")
        await rig.fill(pool, "first")
        await rig.submit(pool, rig.function(retry_later))
        stopping = await begin_stop(running)
        rig.release()
        await until(stopping.done)
    assert troubles(stopping.result()) == [(f"{rig.work.__name__} in pool p", "skipped")]


async def test_the_drain_waits_for_the_word_of_a_thread_that_is_slow_to_give_it(monkeypatch):
    """One worker has failed and is held up while the other ends."""
    rig, held, go_on = Rig(ThreadPool), threading.Event(), threading.Event()

    def fail():
        rig.work("failing")
        raise OSError

    async with testing.running() as running:
        pool = rig.pool(2, name="p")
        failing, review = pool.submit(fail), pool._engine._check_for_end

        def slow_review(item):
            if item and item.future is failing:
                held.set()
                go_on.wait(PATIENCE)
            review(item)

        monkeypatch.setattr(pool._engine, "_check_for_end", slow_review)
        await rig.fill(pool, "other")
        stopping = await begin_stop(running)
        rig.release("failing")
        await until(held.is_set)
        rig.release()
        report = await stopping
        go_on.set()
    assert troubles(report) == [("fail in pool p", "failed")]


async def test_a_coroutine_that_a_cut_thread_returns_is_reported_as_lost():
    def prepare():
        wait_until(lambda: pool.state != "running")
        time.sleep(0.05)
        return asyncio.sleep(100)

    async with testing.running(tasks_timeout=0.01) as running:
        pool = TaskPool(1, name="p")
        await pool.submit(prepare)
        report = await running.stop()
    assert report.exit_code == 124 and [name for name, _ in troubles(report)] == [
        "prepare in pool p"
    ]


@pytest.mark.parametrize("by_its_owner", [True, False])
async def test_a_cancellation_fails_the_drain_unless_the_works_owner_asked(by_its_owner):
    async def work():
        await reply

    async with testing.running() as running:
        reply = asyncio.get_running_loop().create_future()
        future = await TaskPool(1).submit(work)
        stopping = await begin_stop(running)
        (future if by_its_owner else reply).cancel()
        assert (await stopping).exit_code == (0 if by_its_owner else 1)


async def test_on_error_answers_for_a_series_too(rig):
    def fail():
        began.append(True)
        running.life.stop_at("tasks").wait_sync(PATIENCE)
        raise OSError

    async with testing.running() as running:
        began, errors = [], []
        rig.pool(1, on_error=lambda _, error: errors.append(error)).at_fixed_rate(0.001, fail)
        await until(lambda: began)
        assert (await running.stop()).clean and len(errors) == 1


async def test_an_error_that_run_in_executor_delivers_has_been_read():
    async def work():
        await running.life.stop_at("tasks").wait()
        with pytest.raises(ValueError):
            await asyncio.get_running_loop().run_in_executor(pool, int, "x")

    async with testing.running() as running:
        pool = ThreadPool(1)
        running.life.spawn(work)
        assert (await running.stop()).clean


async def test_a_map_that_was_left_open_does_not_hold_the_drain(rig):
    async with testing.running() as running:
        results = rig.pool(1).as_completed(rig.function(abs), range(100))

        async def read_one():
            return await anext(results)

        assert await running.life.spawn(read_one) == 0
        assert (await running.stop()).clean
        await results.aclose()


async def test_an_on_terminated_that_never_ends_is_named_and_not_waited_for_again(rig):
    async with testing.running(tasks_timeout=0.01, grace=1) as running:
        pool = rig.pool(1, name="p", on_terminated=partial(rig.work, "last"))
        report = await running.stop()
        assert not await pool.await_termination()
    assert troubles(report) == [(f"{rig.work.__name__} in pool p", "abandoned")]


async def test_work_that_the_default_executor_takes_after_the_cut_is_reported():
    rig, loop = Rig(ThreadPool), asyncio.get_running_loop()

    async def work():
        try:
            await asyncio.sleep(100)
        finally:
            loop.run_in_executor(None, rig.work, "late")

    async with testing.running(tasks_timeout=0.01) as running:
        loop.set_default_executor(ThreadPool(1, name="default"))
        running.life.spawn(work)
        report = await running.stop()
        rig.release()
    assert troubles(report) == [("blocking in pool default", "abandoned"), ("work", "cancelled")]


@pytest.mark.parametrize("delayed", [False, True])
async def test_work_that_waits_in_the_default_executor_after_the_cut_is_reported(delayed):
    rig = Rig(ThreadPool)

    def feed():
        wait_until(lambda: pool._engine.member.stage >= Stage.CUT)
        if delayed:
            pool.schedule(100, rig.work, "late")
        else:
            pool.submit(rig.work, "late")

    async with testing.running(tasks_timeout=0.01) as running:
        asyncio.get_running_loop().set_default_executor(pool := ThreadPool(1, name="default"))
        pool.submit(feed)
        report = await running.stop()
        rig.release()
    assert ("blocking in pool default", "skipped" if delayed else "abandoned") in troubles(report)

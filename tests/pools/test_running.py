"""What happens around each run: hooks, context, errors, cancellation, and a pool's end."""

import asyncio
import contextvars
import threading

import pytest

from lastcall import Rejected
from lastcall.pools import TaskPool
from tests.polling import until
from tests.pools.support import PATIENCE, result

USER = contextvars.ContextVar("user", default=None)


async def test_hooks_surround_the_work(rig):
    seen = []

    def before(submission):
        seen.append(("before", *submission.args))
        if submission.args == ("forbidden",):
            raise PermissionError

    pool = rig.pool(
        1,
        before_run=before,
        after_run=lambda submission, error: seen.append(("after", type(error))),
        on_error=lambda submission, error: seen.append(("error", type(error))),
        on_terminated=lambda: seen.append("terminated"),
    )
    async with pool:
        assert await pool.run(rig.function(int), "ff", base=16) == 255
        with pytest.raises(ValueError):
            await pool.run(rig.function(int), "x")
        with pytest.raises(PermissionError):
            await pool.run(rig.work, "forbidden")
    pool.shutdown_now()
    assert seen == [
        *[("before", "ff"), ("after", type(None))],
        *[("before", "x"), ("after", ValueError), ("error", ValueError)],
        *[("before", "forbidden"), ("error", PermissionError)],
        "terminated",
    ]
    assert not rig.started and (pool.stats().completed, pool.stats().failed) == (1, 2)


async def test_a_failing_hook_is_logged_and_costs_no_result(rig, caplog):
    def fail(*args):
        raise SystemExit(1)

    async with rig.pool(1, after_run=fail, on_terminated=fail) as pool:
        assert await pool.run(rig.function(abs), -1) == 1
    assert "after_run hook" in caplog.text and "on_terminated hook" in caplog.text


async def test_a_task_pools_hooks_may_be_async():
    seen = []

    async def note(*args):
        await asyncio.sleep(0)
        seen.append(len(args))

    async def on_full(submission):
        await note(submission)
        return "wait"

    hooks = {"before_run": note, "after_run": note, "on_terminated": note}
    async with TaskPool(1, queue=0, on_full=on_full, **hooks) as pool:
        await asyncio.gather(pool.run(asyncio.sleep, 0), pool.run(asyncio.sleep, 0))
    assert sorted(seen) == [0, 1, 1, 1, 2, 2]


async def test_each_submission_has_its_submitters_context(rig):
    def swap():
        user = USER.get()
        USER.set("leaked")
        return user

    pool, futures = rig.pool(1), []
    await rig.fill(pool, 1)
    for user in ("ann", "bob", None):
        USER.set(user)
        futures.append(await rig.submit(pool, rig.function(swap)))
    rig.release()
    assert [await result(each) for each in futures] == ["ann", "bob", None]
    assert USER.get() is None


@pytest.mark.parametrize("error", [SystemExit(3), KeyboardInterrupt(), StopIteration()])
async def test_no_error_stops_the_loop_or_loses_a_worker(rig, error):
    def fail():
        raise error

    pool = rig.pool(1, queue=0)
    with pytest.raises(RuntimeError, match=type(error).__name__):
        await pool.run(rig.function(fail))
    assert await pool.run(rig.function(abs), -1) == 1


async def test_shutdown_finishes_the_queue(rig):
    pool = rig.pool(1)
    futures = await rig.fill(pool, 1, 2, 3)
    rig.shutdown(pool)
    assert pool.state == "shutdown" and not await pool.await_termination(0.001)
    rig.release()
    assert await pool.await_termination(PATIENCE) and pool.state == "terminated"
    assert [each.result() for each in futures] == [1, 2, 3]


async def test_work_is_either_started_or_returned_by_shutdown_now(rig):
    pool = rig.pool(2)
    futures = await rig.fill(pool, 1, 2, 3, 4)
    assert [each.args for each in pool.shutdown_now()] == [(3,), (4,)]
    assert pool.state == "stopping"
    assert all(isinstance(each.exception(), Rejected) for each in futures[2:])
    if rig.threaded:
        rig.release()
    assert await pool.await_termination(PATIENCE)
    assert sorted(rig.started) == [1, 2]
    assert futures[0].cancelled() != rig.threaded


async def test_a_cancelled_block_drops_the_queue(rig):
    pool = rig.pool(1)

    async def block():
        async with pool:
            await rig.fill(pool, 1, 2)

    task = asyncio.create_task(block())
    await until(lambda: rig.started)
    task.cancel()
    await asyncio.wait([task])
    rig.release()
    assert await pool.await_termination(PATIENCE) and rig.started == [1]


async def test_a_cancelled_caller_waits_for_one_undisturbed_finally():
    steps, pool = [], TaskPool(1)

    async def work():
        try:
            steps.append("began")
            await asyncio.sleep(100)
        finally:
            for _ in range(10):
                pool.shutdown_now()
                await asyncio.sleep(0)
            steps.append("cleaned up")

    caller = asyncio.create_task(pool.run(work))
    await until(lambda: steps)
    caller.cancel()
    await asyncio.wait([caller])
    assert caller.cancelled() and steps == ["began", "cleaned up"]


async def test_work_cancelled_before_its_first_step_frees_its_worker():
    ran = []
    async with TaskPool(1) as pool:
        first = await pool.submit(ran.append, 1)
        first.cancel()
        await pool.run(ran.append, 2)
    assert first.cancelled() and ran == [2]


async def test_a_plain_function_in_a_task_pool_keeps_its_worker_until_its_thread_ends():
    began, release = threading.Event(), threading.Event()
    async with TaskPool(1) as pool:
        assert await pool.run(lambda: asyncio.sleep(0, "awaited")) == "awaited"
        future = await pool.submit(lambda: began.set() or release.wait(PATIENCE))
        await until(began.is_set)
        future.cancel()
        await asyncio.sleep(0.01)
        assert pool.stats().active == 1
        release.set()


async def test_a_task_pool_can_be_shut_down_from_a_thread_but_not_shared_between_loops():
    pool = TaskPool(1)
    running, queued = [await pool.submit(asyncio.sleep, 100) for _ in range(2)]
    with pytest.raises(RuntimeError, match="another event loop"):
        await asyncio.to_thread(asyncio.run, pool.run(asyncio.sleep, 0))
    assert len(await asyncio.to_thread(pool.shutdown_now)) == 1
    assert await pool.await_termination(PATIENCE)
    assert running.cancelled() and isinstance(queued.exception(), Rejected)


async def test_a_caller_is_cancelled_although_its_thread_runs_on(rig):
    began, release = threading.Event(), threading.Event()
    pool = rig.pool(1)
    caller = asyncio.create_task(pool.run(lambda: began.set() or release.wait(5)))
    await until(began.is_set)
    caller.cancel()
    await asyncio.wait([caller])
    assert caller.cancelled() and pool.stats().active == 1
    release.set()


@pytest.mark.parametrize("shut_down_first", [True, False])
def test_a_task_pool_terminates_although_its_loop_closed_on_its_work(shut_down_first):
    ended = []
    pool = TaskPool(1, on_terminated=lambda: ended.append(True))

    async def begin():
        pool.schedule("1h", asyncio.sleep, 0)
        if shut_down_first:
            pool.shutdown()

    asyncio.run(begin())
    if not shut_down_first:
        pool.shutdown()
    assert asyncio.run(pool.await_termination(5))
    assert ended == [True] and pool.stats().cancelled == 1


async def test_an_unused_pool_rejects_work_while_its_last_hook_runs(rig):
    pool = rig.pool(on_terminated=lambda: None)
    rig.shutdown(pool)
    with pytest.raises(Rejected, match="is shut down"):
        await rig.fill(pool, 1)


async def test_work_that_starts_as_a_virtual_clock_reads_zero_can_be_cancelled(monkeypatch):
    pool = TaskPool()
    with monkeypatch.context() as patch:
        patch.setattr(asyncio.get_running_loop(), "time", lambda: 0.0)
        first, _ = [await pool.submit(asyncio.Event().wait) for _ in range(2)]
    first.cancel()
    await until(lambda: pool.stats().active, equals=1, timeout=PATIENCE)
    pool.shutdown_now()
    assert await pool.await_termination(PATIENCE)


async def test_shutdown_now_in_another_thread_cancels_work_that_has_no_task_yet(monkeypatch):
    pool = TaskPool(1)
    finish = pool._engine.finish

    def finish_and_shut_down(*args):
        if following := finish(*args):
            (thread := threading.Thread(target=pool.shutdown_now)).start()
            thread.join()
        return following

    monkeypatch.setattr(pool._engine, "finish", finish_and_shut_down)
    await pool.submit(asyncio.sleep, 0)
    queued = await pool.submit(asyncio.Event().wait)
    assert await pool.await_termination(PATIENCE) and queued.cancelled()

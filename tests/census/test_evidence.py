"""The last lap, what is unsure, and work that no look at a stack would find."""

import _thread
import asyncio
import io
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from multiprocessing.pool import ThreadPool

import pytest

from lastcall.census.provenance import Provenance
from lastcall.census.status import Status
from lastcall.core.context import BEGAN
from lastcall.core.settings import DrainSettings
from lastcall.testing import running
from tests.census.test_waiting import at_exit, at_startup, cancel_at_exit, refresher
from tests.core.virtual_time import drain, in_virtual_time, make_life, now, outcomes
from tests.polling import until


def of_a_request(life, coroutine, age):
    context = life._runtime.tracked.context()
    context.run(BEGAN.set, now() - age)
    return asyncio.create_task(coroutine, context=context)


async def confirmed(event, done):
    await event.wait()
    done.append("saved")


@pytest.mark.parametrize(
    ("period", "requested", "laps"), [(3, True, 1), (3, False, 0), (60, True, 0)]
)
@in_virtual_time
async def test_a_periodic_loop_gets_one_lap_if_a_request_came_since_its_last(
    period, requested, laps
):
    life, done = make_life(), []

    async def saver():
        while True:
            await asyncio.sleep(period)
            done.append("saved")

    cancel_at_exit(life, at_startup(life, saver()))
    await asyncio.sleep(1)
    life._runtime.last_request = now() if requested else now() - 2
    report = await drain(life)
    assert (report.clean, len(done), round(report.seconds)) == (True, laps, 2 * laps)


@pytest.mark.parametrize(("age", "verdict", "seconds"), [(1, "clean", 12), (100, "unsure", 5)])
@in_virtual_time
async def test_what_is_undecided_gets_the_deadline_only_if_its_request_is_young(
    age, verdict, seconds
):
    life, event = make_life(), asyncio.Event()
    task = of_a_request(life, confirmed(event, []), age)
    asyncio.get_running_loop().call_later(12, event.set)
    report = await drain(life)
    assert (report.verdict, report.exit_code, round(report.seconds)) == (verdict, 0, seconds)
    task.cancel()


@in_virtual_time
async def test_an_unsure_entry_gives_the_stack_and_the_flag_that_settles_it():
    life = make_life(unsure_wait=1)
    tasks = [of_a_request(life, confirmed(asyncio.Event(), []), 100)]
    (work,) = (await drain(life)).phases[2].work
    assert any("in confirmed" in line for line in work.stack)
    glob = work.hint.partition("--ignore-tasks ")[2].partition(",")[0]
    assert f'ignore-tasks = ["{glob}"]' in work.hint

    life = make_life(ignore_tasks=(glob,))
    tasks.append(of_a_request(life, confirmed(asyncio.Event(), []), 100))
    assert (await drain(life)).clean


@pytest.mark.parametrize(("of_startup", "verdict"), [(True, "clean"), (False, "unsure")])
@in_virtual_time
async def test_the_lifespan_settles_only_what_start_up_began_by_cancelling_it(of_startup, verdict):
    life, waiting = make_life(), confirmed(asyncio.Event(), [])
    life._runtime.last_request = None if of_startup else now()
    task = at_startup(life, waiting) if of_startup else of_a_request(life, waiting, 100)
    cancel_at_exit(life, task)
    await asyncio.sleep(2)
    assert (await drain(life)).verdict == verdict


@in_virtual_time
async def test_a_task_is_not_hidden_by_its_name():
    life, done = make_life(), []

    async def save():
        await asyncio.sleep(1)
        done.append("saved")

    task = at_startup(life, save(), name="lastcall-export")
    assert ((await drain(life)).clean, done, task.done()) == (True, ["saved"], True)


@in_virtual_time
async def test_a_timer_that_raises_has_failed():
    life = make_life()

    def remind():
        print(int("not a number"), file=open("/dev/null"))  # noqa: SIM115

    asyncio.get_running_loop().call_later(1, remind, context=life._runtime.tracked.context())
    assert (await drain(life)).exit_code == 1


@in_virtual_time
async def test_a_timer_that_fires_into_what_a_hook_has_closed_has_failed():
    life, outbox = make_life(tasks_timeout=1), io.StringIO()

    def remind():
        outbox.write("a reminder")

    async def close():
        outbox.close()
        await asyncio.sleep(2)

    life.on_shutdown(close)
    asyncio.get_running_loop().call_later(2, remind, context=life._runtime.tracked.context())
    assert (await drain(life)).exit_code == 1


async def test_a_raw_thread_is_waited_for():
    done, began = [], threading.Event()

    def save():
        began.set()
        time.sleep(0.2)
        done.append("saved")

    async with running() as test:
        _thread.start_new_thread(save, ())
        began.wait()
        assert ((await test.stop()).clean, done) == (True, ["saved"])


@pytest.mark.parametrize("read", [False, True])
async def test_the_error_of_apply_async_counts_unless_it_is_read(read):
    def fail():
        test.life.stop.wait_sync()
        time.sleep(0.1)
        raise ValueError("boom")

    async def look_at(result):
        with pytest.raises(ValueError, match="boom"):
            await asyncio.to_thread(result.get)

    async with running() as test:
        with ThreadPool(1) as pool:
            result = pool.apply_async(fail)
            if read:
                test.life.spawn(look_at, result)
            assert (await test.stop()).clean is read


async def test_a_thread_that_ends_only_after_the_lifespan_is_unsure():
    exited, done = threading.Event(), []

    def save():
        for _ in range(10_000):
            if exited.is_set() and test.life._runtime.tasks.active:  # it is waited for again
                break
            time.sleep(0.01)
        done.append("saved")

    async def exit_():
        exited.set()

    async with running(tasks_timeout=0.1) as test:
        test.life._runtime.last_request = time.monotonic()
        threading.Thread(target=save, name="export").start()
        at_exit(test.life, exit_)
        report = await test.stop()
    assert (done, outcomes(report)["thread export"]) == (["saved"], "unsure")


def state_of(pid):
    with open(f"/proc/{pid}/wchan") as wait:
        return wait.read()


async def test_a_child_at_its_pipe_is_at_rest():
    async with running() as test:
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
            await until(lambda: "pipe_read" in state_of(child.pid))
            report = await test.stop()
    assert (report.clean, outcomes(report)) == (True, {"process cat": "left"})


@pytest.mark.parametrize("kind", ["subprocess", "multiprocessing"])
async def test_a_child_that_is_ended_by_a_signal_has_not_completed(kind):
    async def kill():
        child.terminate()
        child.wait() if kind == "subprocess" else child.join()

    async with running(tasks_timeout=0.1) as test:
        if kind == "subprocess":
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
        else:
            child = multiprocessing.get_context("spawn").Process(target=time.sleep, args=[60])
            child.start()
        await until(lambda: "nanosleep" in state_of(child.pid))
        at_exit(test.life, kill)
        report = await test.stop()
    assert (report.exit_code, [*outcomes(report).values()].count("cancelled")) == (124, 1)


async def test_a_scrape_lets_the_loop_turn_while_it_reads_many_tasks():
    async with running() as test:
        status = test.life._runtime.part(Status)
        status.follow(DrainSettings())
        tasks = [asyncio.create_task(refresher()) for _ in range(3000)]
        await asyncio.sleep(0)
        refreshing, turns = asyncio.create_task(status.refresh()), 0
        while not refreshing.done():
            await asyncio.sleep(0.001)
            turns += 1
        assert turns > 5
        assert sum(each.many for each in status.look().idle) >= len(tasks)


@in_virtual_time
async def test_a_backlog_whose_first_batch_is_slow_gets_the_whole_grace():
    life, spans, done = make_life(), [], []

    async def insert():
        await asyncio.sleep(7)
        done.append(spans.pop())

    async def inserter():
        while True:
            await asyncio.sleep(0.5)
            if spans:
                await insert()

    cancel_at_exit(life, at_startup(life, inserter()))
    await asyncio.sleep(0.2)
    spans += [1, 2]
    assert ((await drain(life)).clean, done) == (True, [2, 1])


@pytest.mark.parametrize(("period", "verdict", "laps"), [(3, "clean", 1), (600, "lost", 0)])
@in_virtual_time
async def test_a_timer_that_sets_itself_again_owes_what_its_buffer_holds(period, verdict, laps):
    life, rows, done = make_life(), [], []

    def flush():
        done.extend(rows)
        rows.clear()
        loop.call_later(period, flush)

    loop = asyncio.get_running_loop()
    life._runtime.untracked.context().run(flush)
    rows.append("order")
    assert ((await drain(life)).verdict, len(done)) == (verdict, laps)


@pytest.mark.parametrize("requested", [True, False])
@in_virtual_time
async def test_a_timer_that_sets_itself_again_gets_a_last_lap(requested):
    life, laps = make_life(), []

    def tick():
        laps.append(now())
        loop.call_later(3, tick)

    loop = asyncio.get_running_loop()
    life._runtime.untracked.context().run(tick)
    await asyncio.sleep(1)
    life._runtime.last_request = now() if requested else now() - 2
    assert ((await drain(life)).clean, len(laps)) == (True, 1 + requested)


@in_virtual_time
async def test_a_timer_that_fires_after_the_lifespans_exit_is_not_vouched_for():
    life, orders, loop = make_life(), asyncio.Queue(), asyncio.get_running_loop()

    async def try_again_later():
        while True:
            loop.call_later(0.5, orders.put_nowait, await orders.get())

    orders.put_nowait("order")
    cancel_at_exit(life, at_startup(life, try_again_later()))
    assert not (await drain(life)).clean


@pytest.mark.parametrize(("seconds", "laps"), [(12, 1), (600, 0)])
@in_virtual_time
async def test_a_pause_that_may_be_a_job_is_waited_for_but_is_never_a_loss(seconds, laps):
    life, done = make_life(), []

    async def sample():
        while True:
            earlier = os.times()
            await asyncio.sleep(seconds)
            done.append(earlier)

    cancel_at_exit(life, at_startup(life, sample()))
    report = await drain(life)
    assert (report.verdict, len(done)) == ("unsure", laps)


async def gather_orders(orders, write, *, in_finally):
    batch = []
    try:
        while order := await orders.get():
            batch.append(order)
            if len(batch) == 100:
                write(batch)
                batch = []
    finally:
        in_finally(batch)


async def gather_until_the_marker(orders, write):
    batch = []
    while order := await orders.get():
        batch.append(order)
        if len(batch) == 100:
            write(batch)
            batch = []
    write(batch)


@pytest.mark.parametrize(
    ("writes", "ended_by", "verdict"),
    [
        ("after the loop", "marker", "clean"),
        ("after the loop", "cancel", "lost"),
        ("in finally", "cancel", "clean"),
        ("in finally, and fails", "cancel", "lost"),
    ],
)
@in_virtual_time
async def test_a_last_batch_is_saved_if_the_way_out_that_was_taken_writes_it(
    writes, ended_by, verdict
):
    life, orders, done = make_life(), asyncio.Queue(), []
    write = done.extend

    def write_last(batch):
        if "fails" in writes:
            raise OSError
        write(batch)

    async def end():
        task.cancel() if ended_by == "cancel" else orders.put_nowait(None)
        await asyncio.gather(task, return_exceptions=True)

    if "finally" in writes:
        task = at_startup(life, gather_orders(orders, write, in_finally=write_last))
    else:
        task = at_startup(life, gather_until_the_marker(orders, write))
    at_exit(life, end)
    orders.put_nowait("order")
    await asyncio.sleep(0)
    assert ((await drain(life)).verdict, len(done)) == (verdict, verdict == "clean")


@in_virtual_time
async def test_a_timeout_that_a_worker_has_dealt_with_is_no_cancellation(monkeypatch):
    monkeypatch.setattr("lastcall.census.provenance.owns_process", lambda runtime: True)
    life, orders, done = make_life(), asyncio.Queue(), []

    async def worker():
        batch = []
        while True:
            try:
                async with asyncio.timeout(2):
                    batch.append(await orders.get())
            except TimeoutError:
                done.extend(batch)
                batch = []

    task = at_startup(life, worker())
    monkeypatch.setattr(Provenance, "is_apps", lambda self, each: each is task)
    orders.put_nowait("order")
    await asyncio.sleep(0)
    assert ((await drain(life)).verdict, done) == ("clean", ["order"])

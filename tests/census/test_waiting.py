"""What the drain waits for that nobody told it of, for how long, and what it then reports."""

import asyncio
from contextlib import suppress
from itertools import count
from unittest.mock import create_autospec

import pytest

from lastcall.census.census import Census
from lastcall.census.provenance import Provenance
from lastcall.census.survey import Survey
from lastcall.core.calls import Call
from lastcall.core.hooks import LAST
from tests.core.virtual_time import drain, in_virtual_time, make_life, now, outcomes


def at_startup(life, coroutine, name="worker"):
    return asyncio.create_task(coroutine, name=name, context=life._runtime.untracked.context())


def at_exit(life, fn):
    """As the lifespan's exit, which is no hook of the user's."""
    call = Call("lifespan exit", fn, (), life._runtime.untracked.context())
    life._runtime.hooks.add(call, LAST, None)


def cancel_at_exit(life, task):
    async def cancel():
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    at_exit(life, cancel)


def in_a_request(life, fn, *args):
    return life._runtime.tracked.context().run(fn, *args)


async def job(done, seconds):
    await asyncio.sleep(seconds)
    done.append(seconds)


async def long_job(done):
    for _ in range(100):
        await job(done, 1)


async def poller(done, seconds):
    while True:
        await job(done, seconds)
        await asyncio.sleep(60)


async def consumer(orders, done):
    while True:
        seconds = await orders.get()
        await job(done, seconds)


async def refresher():
    while True:
        await asyncio.sleep(60)


@in_virtual_time
async def test_idle_tasks_delay_nothing_and_are_counted_by_name():
    life = make_life()
    tasks = [in_a_request(life, asyncio.create_task, refresher()) for _ in range(3)]
    report = await drain(life)
    (work,) = report.phases[2].work
    assert (work.name, work.outcome, work.count) == (f"{__name__}.refresher", "idle", len(tasks))
    assert (report.exit_code, report.seconds) == (0, 0)
    assert f"idle: {work.name} (3)" in str(report)


@in_virtual_time
async def test_a_pollers_job_is_finished_before_the_lifespan_cancels_it():
    life, done = make_life(), []
    cancel_at_exit(life, at_startup(life, poller(done, 12)))
    report = await drain(life)
    assert (done, report.clean, round(report.seconds)) == ([12], True, 12)


@in_virtual_time
async def test_a_queue_is_worked_off_however_many_jobs_that_takes():
    life, done, orders = make_life(), [], asyncio.Queue()
    for _ in range(8):
        orders.put_nowait(2)
    cancel_at_exit(life, at_startup(life, consumer(orders, done)))
    assert ((await drain(life)).clean, len(done)) == (True, 8)


@in_virtual_time
async def test_an_order_that_a_requests_task_queues_late_is_finished():
    life, done, orders = make_life(), [], asyncio.Queue()
    cancel_at_exit(life, at_startup(life, consumer(orders, done)))

    async def order_later():
        await asyncio.sleep(3)
        orders.put_nowait(9)

    task = in_a_request(life, asyncio.create_task, order_later())
    assert ((await drain(life)).clean, done, task.done()) == (True, [9], True)


@in_virtual_time
async def test_one_that_always_has_more_gets_five_seconds_past_its_job_and_is_then_cut():
    life, done = make_life(), []

    async def never_rests():
        while True:
            await job(done, 2)
            done.append("acknowledged")

    async def job(done, seconds):
        done.append("began")
        await asyncio.sleep(seconds)
        done.append(seconds)

    cancel_at_exit(life, at_startup(life, never_rests()))
    await asyncio.sleep(0.1)
    report = await drain(life)
    assert (report.exit_code, round(report.seconds)) == (124, 7)
    assert outcomes(report)["worker"] == "cancelled"


@pytest.mark.parametrize("swallows", [False, True])
@in_virtual_time
async def test_a_job_that_the_lifespan_cancels_was_cut_and_not_a_moment_before(swallows):
    life, done, seen = make_life(tasks_timeout=2), [], []

    async def worker():
        try:
            await long_job(done)
        except asyncio.CancelledError:
            seen.append(life.phase)
            if not swallows:
                raise

    cancel_at_exit(life, at_startup(life, worker()))
    report = await drain(life)
    (work,) = report.phases[2].work
    assert (report.exit_code, work.outcome, seen) == (124, "cancelled", ["hooks"])
    assert any("long_job" in line for line in work.stack)


@in_virtual_time
async def test_a_job_that_the_lifespan_stops_properly_is_no_loss():
    life, wanted = make_life(tasks_timeout=2), [True]

    async def worker():
        for _ in range(100):
            if wanted:
                await asyncio.sleep(1)

    async def stop():
        wanted.clear()
        await task

    task = at_startup(life, worker())
    at_exit(life, stop)
    assert outcomes(await drain(life))["worker"] == "completed"


@pytest.mark.parametrize(("at", "exit_code"), [(1, 124), (10, 0)], ids=["at work", "at rest"])
@in_virtual_time
async def test_a_job_that_a_spawned_worker_cancels_at_the_stop_was_cut(at, exit_code):
    life = make_life()

    async def main():
        task = asyncio.create_task(poller([], 5))
        await life.stop.wait()
        await asyncio.sleep(0.1)
        task.cancel()

    life.spawn(main)
    await asyncio.sleep(at)
    assert (await drain(life)).exit_code == exit_code


@in_virtual_time
async def test_a_job_that_nobody_stops_is_cut_after_the_lifespans_exit():
    life, done = make_life(tasks_timeout=2), []
    task = at_startup(life, long_job(done))
    assert (outcomes(await drain(life)), task.cancelled()) == ({"worker": "cancelled"}, True)


@in_virtual_time
async def test_a_poller_that_wakes_during_the_lifespans_exit_and_is_cancelled_there_was_cut():
    life, done = make_life(), []

    async def stop():
        await asyncio.sleep(2)
        task.cancel()

    task = at_startup(life, poller(done, 5))
    at_exit(life, stop)
    await asyncio.sleep(64)
    assert ((await drain(life)).exit_code, done) == (124, [5])


@in_virtual_time
async def test_a_poller_that_wakes_during_the_hooks_finishes_before_the_lifespans_exit():
    life, done = make_life(), []
    cancel_at_exit(life, at_startup(life, poller(done, 5)))
    await asyncio.sleep(64)
    life.on_shutdown(asyncio.sleep, 2)
    assert ((await drain(life)).exit_code, done) == (0, [5, 5])


@in_virtual_time
async def test_pollers_that_take_turns_are_all_stopped_at_rest():
    life, done = make_life(), []

    async def restless():
        while True:
            await job(done, 0.9)
            await asyncio.sleep(0.1)

    for _ in range(3):
        cancel_at_exit(life, at_startup(life, restless()))
        await asyncio.sleep(0.25)
    report = await drain(life)
    assert (report.clean, len(done), round(report.seconds)) == (True, 3, 1)


@pytest.mark.parametrize("limit", ["timeout", "wait_for"])
@in_virtual_time
async def test_a_timeout_in_the_last_job_is_waited_for_and_is_no_cut(limit):
    life, done, orders = make_life(), [], asyncio.Queue()

    async def worker():
        while True:
            seconds = await orders.get()
            try:
                if limit == "wait_for":
                    await asyncio.wait_for(job(done, seconds), 2)
                async with asyncio.timeout(2):
                    await job(done, seconds)
            except TimeoutError:
                done.append("gave up")

    orders.put_nowait(600)
    cancel_at_exit(life, at_startup(life, worker()))
    await asyncio.sleep(1)
    assert ((await drain(life)).clean, done) == (True, ["gave up"])


@in_virtual_time
async def test_what_is_still_queued_for_a_consumer_that_is_stopped_properly_is_a_loss():
    life, done, orders, stop = make_life(tasks_timeout=2.5), [], asyncio.Queue(), asyncio.Event()

    async def worker():
        while not stop.is_set():
            await job(done, await orders.get())

    async def stop_it():
        stop.set()
        await task

    for _ in range(10):
        orders.put_nowait(1)
    task = at_startup(life, worker())
    at_exit(life, stop_it)
    report = await drain(life)
    (left,) = (each for each in report.phases[2].work if each.outcome == "skipped")
    assert (report.exit_code, left.name, left.count) == (124, "queued for worker", 10 - len(done))


@pytest.mark.parametrize(("seconds", "outcome"), [(3, "idle"), (300, "abandoned")])
@in_virtual_time
async def test_an_idle_task_may_flush_as_it_is_cancelled(seconds, outcome, monkeypatch):
    monkeypatch.setattr("lastcall.census.provenance.owns_process", lambda runtime: True)
    life, done = make_life(), []

    async def flusher():
        try:
            await refresher()
        finally:
            await job(done, seconds)

    task = at_startup(life, flusher())
    monkeypatch.setattr(Provenance, "is_apps", lambda self, each: each is task)
    assert (outcomes(await drain(life)), task.done()) == ({"worker": outcome}, seconds == 3)


@in_virtual_time
async def test_a_loop_that_would_empty_its_buffer_too_late_is_woken():
    life, buffer, done = make_life(), ["order"], []

    async def flusher():
        while True:
            await asyncio.sleep(3600)
            if buffer:
                done.extend(buffer)
                buffer.clear()

    cancel_at_exit(life, at_startup(life, flusher()))
    report = await drain(life)
    assert (report.clean, done, round(report.seconds)) == (True, ["order"], 0)


@pytest.mark.parametrize("flushes", [False, True])
@in_virtual_time
async def test_a_batch_that_is_not_full_is_lost_unless_the_lifespan_flushes_it(flushes):
    life, orders, batch, done = make_life(), asyncio.Queue(), [], []

    async def batcher():
        while True:
            batch.append(await orders.get())
            if len(batch) == 10:
                done.extend(batch)
                batch.clear()

    async def stop():
        task.cancel()
        if flushes:
            batch.clear()

    orders.put_nowait("order")
    task = at_startup(life, batcher())
    at_exit(life, stop)
    assert (await drain(life)).verdict == ("clean" if flushes else "lost")


@in_virtual_time
async def test_a_timeout_within_a_job_is_not_taken_for_a_cut():
    life, done = make_life(), []

    async def worker():
        for _ in range(2):
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await long_job([])
            with suppress(TimeoutError):
                await asyncio.wait_for(long_job([]), 1)
        done.append(True)

    task = at_startup(life, worker())
    assert ((await drain(life)).clean, done, task.done()) == (True, [True], True)


@in_virtual_time
async def test_work_that_the_lifespans_exit_starts_is_waited_for():
    life, done = make_life(), []

    async def stop():
        done.append(asyncio.create_task(job(done, 2)))

    at_exit(life, stop)
    assert ((await drain(life)).clean, done[1:]) == (True, [2])


@pytest.mark.parametrize(("delay", "outcome"), [(3, "completed"), (300, "skipped")])
@in_virtual_time
async def test_a_timer_fires_or_is_reported(delay, outcome):
    life, done = make_life(), []
    in_a_request(life, asyncio.get_running_loop().call_later, delay, done.append, "sent")
    report = await drain(life)
    assert list(outcomes(report).values()) == [outcome]
    assert (done, round(report.seconds)) == ((["sent"], 3) if delay == 3 else ([], 0))


@in_virtual_time
async def test_a_chain_of_timers_that_counts_down_runs_to_its_end():
    life, done, loop = make_life(), [], asyncio.get_running_loop()

    def remind(left):
        done.append(left)
        if left == 0:
            return
        loop.call_later(3, remind, left - 1)

    in_a_request(life, remind, 3)
    assert ((await drain(life)).clean, done) == (True, [3, 2, 1, 0])


@in_virtual_time
async def test_timers_that_lose_nothing_hold_nothing_up():
    life, cache, loop = make_life(), {"key": 1}, asyncio.get_running_loop()

    def beat():
        cache["beat"] = now()
        loop.call_later(5, beat)

    in_a_request(life, beat)
    in_a_request(life, loop.call_later, 10, cache.pop, "key")
    report = await drain(life)
    assert (report.clean, report.seconds) == (True, 0)


@in_virtual_time
async def test_wait_tasks_overrules_the_rule():
    life = make_life(wait_tasks=("refresher",), tasks_timeout=3)
    task = in_a_request(life, asyncio.create_task, refresher())
    report = await drain(life)
    assert (report.exit_code, report.seconds, task.cancelled()) == (124, 3, True)


@in_virtual_time
async def test_on_stop_runs_at_the_stop_and_at_once_after_it():
    life, seen = make_life(notice=4), []

    async def note(word):
        seen.append((word, life.phase))

    life.on_stop(note, "early")
    await asyncio.sleep(1)
    assert not seen
    asyncio.get_running_loop().call_later(2, life.on_stop, note, "late")
    assert (await drain(life)).clean
    assert seen == [("early", "notice"), ("late", "notice")]


@pytest.mark.parametrize(
    ("hook", "background", "seconds"),
    [(False, False, 26), (False, True, 24), (True, False, 23), (True, True, 21)],
)
@in_virtual_time
async def test_time_is_kept_only_for_what_is_there(hook, background, seconds):
    life, done = make_life(), []
    runtime = life._runtime
    request = Call("request", long_job, (done,), runtime.tracked.context())
    runtime.requests.admit(request)
    request.start(runtime.loop, lambda *end: runtime.requests.settle(request, *end))
    idle = at_startup(life, refresher())
    if hook:
        life.on_shutdown(asyncio.sleep, 0)
    if background:
        done.append(in_a_request(life, asyncio.create_task, long_job([])))
    assert (round((await drain(life)).phases[1].seconds), idle.done()) == (seconds, False)


@in_virtual_time
async def test_an_error_in_the_census_costs_neither_spawned_work_nor_hooks(monkeypatch):
    monkeypatch.setattr(Survey, "look", lambda self: 1 / 0)
    life = make_life()
    life.spawn(asyncio.sleep, 3, name="work")
    life.on_shutdown(asyncio.sleep, 1, name="hook")
    expected = {"the census": "failed", "work": "completed", "hook": "completed"}
    assert outcomes(await drain(life)) == expected


@pytest.mark.parametrize("step", ["cut", "sweep"])
@in_virtual_time
async def test_an_error_at_a_later_step_costs_neither_the_hooks_nor_the_report(step, monkeypatch):
    async def fail(*args):
        raise ZeroDivisionError

    monkeypatch.setattr(Census, step, fail)
    life = make_life(tasks_timeout=1)
    life.spawn(asyncio.sleep, 3, name="work")
    life.on_shutdown(asyncio.sleep, 1, name="hook")
    found = outcomes(await drain(life))
    assert (found["the drain"], found["hook"]) == ("failed", "completed")


@in_virtual_time
async def test_a_task_that_cannot_be_read_is_unsure(monkeypatch):
    monkeypatch.setattr("lastcall.census.reading.Reading", lambda *args: 1 / 0)
    life = make_life()
    task = in_a_request(life, asyncio.create_task, refresher())
    assert ((await drain(life)).verdict, task.done()) == ("unsure", False)


@in_virtual_time
async def test_very_many_cut_tasks_are_all_counted_in_a_small_report():
    life = make_life(tasks_timeout=0.1)
    tasks = [in_a_request(life, asyncio.create_task, job([], 60)) for _ in range(1500)]
    life.on_shutdown(asyncio.sleep, 0)
    report = await drain(life)
    work = report.phases[2].work
    assert sum(each.count or 1 for each in work) == sum(task.cancelled() for task in tasks) == 1500
    assert len(work) < 1010 and report.phases[3].completed == 1


@pytest.mark.parametrize(("seconds", "verdict"), [(3, "clean"), (600, "lost")])
@in_virtual_time
async def test_of_very_many_alike_few_are_read_and_all_are_accounted_for(
    seconds, verdict, monkeypatch
):
    life, done, queues = make_life(), [], [asyncio.Queue() for _ in range(1500)]
    tasks = {at_startup(life, refresher(), None) for _ in range(1500)}
    tasks |= {at_startup(life, consumer(each, done), None) for each in queues}
    monkeypatch.setattr(life._runtime.part(Provenance), "alone", True)
    monkeypatch.setattr(Provenance, "is_apps", lambda self, each: each in tasks)
    monkeypatch.setattr(
        Survey, "_named", named := create_autospec(Survey._named, side_effect=Survey._named)
    )
    in_a_request(life, asyncio.get_running_loop().call_later, 1, queues[700].put_nowait, seconds)
    report = await drain(life)
    idle = sum(work.count for work in report.phases[2].work if work.outcome == "idle")
    assert (report.verdict, len(done), idle) == (verdict, seconds == 3, 2999 + len(done))
    assert len({call.args[1] for call in named.call_args_list}) < 100
    for task in tasks:
        task.cancel()


@in_virtual_time
async def test_looks_that_are_costly_leave_the_app_most_of_the_time(monkeypatch):
    life, done, looks, look = make_life(), [], count(), Survey.look

    async def works_in_small_steps():
        for _ in range(1000):
            await job(done, 0.01)

    async def worker():
        while True:
            await works_in_small_steps()
            await asyncio.sleep(60)

    def costly(survey):
        next(looks)
        asyncio.get_running_loop()._selector.now += 0.1
        return look(survey)

    monkeypatch.setattr(Survey, "look", costly)
    cancel_at_exit(life, at_startup(life, worker()))
    report = await drain(life)
    assert (report.clean, len(done)) == (True, 1000)
    assert next(looks) * 0.1 < report.seconds / 3

"""The pools beside their peers on no-op work, and their memory under ten times too much load.

Targets: ThreadPool at 0.9 of ThreadPoolExecutor or more, TaskPool above aiojobs, and flat memory.
"""

import asyncio
import gc
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import aiojobs

from lastcall import Rejected, testing
from lastcall.pools import TaskPool, ThreadPool
from tests.benchmarks.harness import BenchmarkError, compare, interleave

THREADS, TASKS = 4, 100
OVERLOAD, WORK_SECONDS, QUEUE = 10, 0.01, 100


def run(quick):
    rounds, count = (5, 5000) if quick else (21, 20_000)
    threads = {
        "ThreadPoolExecutor": partial(ThreadPoolExecutor, THREADS),
        "ThreadPool": partial(ThreadPool.fixed, THREADS, queue=count),
    }
    for title, drive, calls in (
        ("threads, all submitted at once", in_a_burst, count),
        ("threads, one at a time", one_at_a_time, count // 5),
    ):
        turns = {name: partial(rate, drive, make, calls) for name, make in threads.items()}
        compare(title, interleave(turns, rounds), "calls/s")
    turns = {
        "aiojobs": partial(rate, with_aiojobs, None, count),
        "TaskPool": partial(rate, with_task_pool, partial(TaskPool, TASKS, queue=count), count),
    }
    compare("coroutines, all submitted at once", interleave(turns, rounds), "calls/s")

    print(f"KiB held after each quarter of a run at {OVERLOAD} times the pool's capacity")
    for kind in (ThreadPool, TaskPool):
        for options in (
            {"on_full": "abort"},
            {"on_full": "discard_oldest", "order": "priority"},
            {"queue": None},
        ):
            held = asyncio.run(overload(kind, {"queue": QUEUE, **options}, 1 if quick else 6))
            print(
                f"  {kind.__name__:<10} {options!s:<52}",
                *(f"{each / 1024:7,.0f}" for each in held),
                f"  last / first {held[-1] / held[0]:.2f}",
            )


def rate(drive, make, count):
    """Under a lifecycle, as in a service."""

    async def measure():
        async with testing.running():
            gc.collect()
            began = time.perf_counter()
            total = await drive(make, count)
            seconds = time.perf_counter() - began
        if total != count:
            raise BenchmarkError(f"{total} of {count} calls gave their result")
        return count / seconds

    return asyncio.run(measure())


def one():
    return 1


async def async_one():
    return 1


async def in_a_burst(make, count):
    with make() as pool:
        return sum(future.result() for future in [pool.submit(one) for _ in range(count)])


async def one_at_a_time(make, count):
    with make() as pool:
        return sum(pool.submit(one).result() for _ in range(count))


async def with_task_pool(make, count):
    async with make() as pool:
        futures = [await pool.submit(async_one) for _ in range(count)]
        return sum([await future for future in futures])


async def with_aiojobs(_, count):
    async with aiojobs.Scheduler(limit=TASKS, pending_limit=count) as scheduler:
        jobs = [await scheduler.spawn(async_one()) for _ in range(count)]
        return sum([await job.wait() for job in jobs])


async def overload(kind, options, seconds):
    """Each submission carries 1 KiB. The pool with no bound shows that growth would be seen."""
    work = blocking_work if kind is ThreadPool else async_work
    per_second = OVERLOAD * THREADS / WORK_SECONDS
    held, offered = [], 0
    tracemalloc.start()
    async with kind(THREADS, **options) as pool:
        began = time.monotonic()
        for quarter in range(1, 5):
            while (elapsed := time.monotonic() - began) < seconds * quarter / 4:
                while offered < elapsed * per_second:
                    offered += 1
                    with suppress(Rejected):
                        admitted = pool.submit(work, bytes(1024))
                        if kind is TaskPool:
                            await admitted
                await asyncio.sleep(0.002)
            held.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
        pool.shutdown_now()
    return held


def blocking_work(payload):
    time.sleep(WORK_SECONDS)


async def async_work(payload):
    await asyncio.sleep(WORK_SECONDS)

"""Shapes that the corpus lacks, for parts of the rule that nothing else tests."""

import asyncio
import math
import time
from asyncio import sleep
from types import SimpleNamespace

import broker

from .families import in_a_thread
from .table import busy, filled, idle, of_a_request, save, slow, store, unsure


@unsure
@busy
async def has_saved_fewer_rows_than_there_are():
    rows, saved = [1, 2], 0
    while True:
        await sleep(60)
        if len(rows) > saved:
            save(rows[saved:])
            saved = len(rows)


@busy
async def takes_a_slice_in_each_lap():
    state = SimpleNamespace(rows=[1, 2])
    while True:
        await sleep(60)
        save(state.rows[:100])
        state.rows = state.rows[100:]


@idle
async def empties_a_list_that_each_lap_makes_anew():
    rows = [1]
    while True:
        await sleep(60)
        rows = [*save(1, 2)]
        while rows:
            save(rows.pop())


@idle
async def keeps_a_cache_that_it_fills_and_drops_from():
    cache = {"tea": 1}
    while True:
        await sleep(60)
        cache["tea"] = save()
        for key in list(cache):
            save(cache.pop(key))


@busy
async def queues_a_next_step_for_some_items():
    steps = filled(1)
    while True:
        await sleep(60)
        if save(await steps.get()):
            steps.put_nowait(2)


@busy
async def hands_on_what_it_takes_without_a_name():
    orders = filled(1)
    while True:
        await slow(await orders.get())


@busy
async def takes_through_a_helper():
    orders = filled(1)

    async def take():
        return await orders.get()

    while True:
        order = await take()
        await sleep(60)
        save(order)


@busy
async def holds_what_it_took_in_only_some_laps():
    orders = filled(1)
    while True:
        order = await orders.get() if orders.qsize() else None
        await broker.Client().post(order)


@busy
async def is_woken_and_pauses_between_two_steps():
    (wanted := asyncio.Event()).set()
    while True:
        await wanted.wait()
        wanted.clear()
        await sleep(60)
        save()


@idle
async def visits_hosts_in_turn():
    while True:
        for host in ("a", "b"):
            save(host)
            await sleep(60)


@idle
async def sleeps_for_ever_and_then_cleans_up():
    await sleep(math.inf)
    await store()


@of_a_request
@idle
async def serves_for_ever_in_a_loop_that_a_result_ends():
    while save(1):
        await sleep(float("inf"))


@unsure
@busy
async def reads_a_connection_to_its_end():
    reader = asyncio.StreamReader()
    async for line in reader:
        save(line)


@busy
async def has_one_step_between_its_delay_and_its_loop():
    await sleep(60)
    save("once")
    while True:
        save()
        await sleep(60)


@unsure
@idle
@in_a_thread
def calls_compiled_code_that_may_never_return():
    compiled = time.sleep.__call__
    compiled(60)


@busy
async def works_if_its_wait_times_out():
    try:
        await asyncio.wait_for(asyncio.Event().wait(), 60)
    except TimeoutError:
        save()


@idle
async def waits_at_a_librarys_queue():
    while True:
        save(await broker.pass_on(asyncio.Queue()))


@busy
async def empties_its_buffer_through_a_bound_method():
    take = [1].pop
    while True:
        await sleep(60)
        save(take())

"""Work that raises during a stop. CASE names the way in which it is started."""

import asyncio
import os
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import asynccontextmanager, suppress
from multiprocessing import get_context
from queue import Queue

from starlette.applications import Starlette

import lastcall

threads = ThreadPoolExecutor()
stopping = threading.Event()
CASE = os.environ.get("CASE", "")


def save():
    raise ValueError("boom")


def save_in_the_stop():
    stopping.wait()
    save()


async def save_async():
    save()


def consume(inbox):
    while True:
        item = inbox.get(timeout=0)
        print(item)


def in_processes():
    pool = ProcessPoolExecutor(1, get_context("fork"))
    future = pool.submit(save)
    pool.shutdown()
    return future


async def unread_in_executor():
    await asyncio.wait([asyncio.get_running_loop().run_in_executor(None, save)])


async def unread_submit():
    wait([threads.submit(save)])


async def unread_compiled_call():
    wait([threads.submit(int, "not a number")])


async def unread_in_processes():
    in_processes()


async def unread_from_a_thread():
    sent = asyncio.run_coroutine_threadsafe(save_async(), asyncio.get_running_loop())
    await asyncio.to_thread(wait, [sent])


async def unread_task():
    await asyncio.wait([asyncio.create_task(save_async())])


async def unread_thread():
    (thread := threading.Thread(target=save)).start()
    thread.join()


async def awaited():
    with suppress(ValueError):
        await asyncio.to_thread(save)


async def read_by_result():
    with suppress(ValueError):
        threads.submit(save).result()


async def read_by_a_callback():
    future = threads.submit(save)
    future.add_done_callback(lambda done: print(done.exception()))
    wait([future])


async def read_from_processes():
    in_processes().exception()


async def read_from_a_thread():
    sent = asyncio.run_coroutine_threadsafe(save_async(), asyncio.get_running_loop())
    await asyncio.to_thread(sent.exception)


async def given_up():
    began, go = threading.Event(), threading.Event()
    source = threads.submit(lambda: (began.set(), go.wait(), save()))
    began.wait()
    asyncio.wrap_future(source).cancel()
    go.set()
    wait([source])


async def at_rest():
    wait([threads.submit(consume, Queue())])


async def in_the_drain():
    await lastcall.current().stop.wait()
    stopping.set()
    if CASE in globals() and os.environ["WHEN"] == "drain":
        await globals()[CASE]()


@asynccontextmanager
async def lifespan(app):
    lastcall.current().spawn(in_the_drain)
    if CASE == "begun before":
        asyncio.get_running_loop().run_in_executor(None, save_in_the_stop)
    yield
    if os.environ["WHEN"] == "exit":
        await globals()[CASE]()


app = Starlette(lifespan=lifespan)

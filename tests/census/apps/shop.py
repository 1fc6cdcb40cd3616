"""An app that starts work in every way, and reports none. The file $GO lets it finish."""

import asyncio
import multiprocessing
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from sse_starlette import EventSourceResponse
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.responses import PlainTextResponse, StreamingResponse
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocketDisconnect

import lastcall
from tests.server.apps.bare import say

GO = Path(os.environ.get("GO", "nowhere"))
ANSWER = PlainTextResponse("worth the wait")
kept = []


def save(name):
    say(f"began {name}")
    while not GO.exists():
        time.sleep(0.01)
    say(f"saved {name}")


async def store(name):
    say(f"began {name}")
    while not GO.exists():
        await asyncio.sleep(0.01)
    say(f"saved {name}")


def beat():
    while True:
        time.sleep(60)


async def refresh():
    while True:
        await asyncio.sleep(60)


def fail():
    save("failure")
    raise ValueError("boom")


def start_work():
    loop, threads = asyncio.get_running_loop(), ThreadPoolExecutor(1)
    spawn = multiprocessing.get_context("spawn")
    threading.Thread(target=save, args=["thread"], daemon=True).start()
    threading.Timer(0.2, save, ["thread timer"]).start()
    loop.call_later(0.2, lambda: kept.append(asyncio.create_task(store("loop timer"))))
    kept.append(loop.run_in_executor(None, save, "executor"))
    kept.extend([threads, *(threads.submit(save, name) for name in ("first", "queued"))])
    kept.append(processes := ProcessPoolExecutor(1, spawn))
    kept.append(processes.submit(save, "process pool"))
    wait = 'while [ ! -e "$GO" ]; do sleep 0.02; done; echo saved child'
    kept.append(subprocess.Popen(["sh", "-c", wait]))


def start_idlers():
    threading.Thread(target=beat, name="heartbeat").start()
    kept.append(asyncio.create_task(refresh(), name="refresh"))
    kept.append(processes := ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
    kept.append(threads := ThreadPoolExecutor(1))
    assert processes.submit(int).result() == threads.submit(int).result()


STARTS = {
    "work": start_work,
    "idlers": start_idlers,
    "failure": lambda: threading.Thread(target=fail, name="failure").start(),
    "task": lambda: kept.append(asyncio.create_task(store("task"), name="task")),
}


async def start(request):
    STARTS[request.path_params["what"]]()
    return PlainTextResponse("started")


async def answer(request):
    async def words():
        yield "first"
        await store(f"answer by {request.method}")
        yield "[DONE]"

    return EventSourceResponse(words())


def ticks():
    while True:
        yield "data: tick\n\n"
        time.sleep(0.02)


async def async_ticks():
    try:
        while True:
            yield "data: tick\n\n"
            await asyncio.sleep(0.02)
    finally:
        await asyncio.sleep(0.01)
        say("cleaned up ticks")


def blocked():
    yield "data: hello\n\n"
    while True:
        yield queue.Queue().get()


async def make_event():
    say("began an event")
    await asyncio.sleep(0.1)
    say("made an event")


async def restless():
    while True:
        await make_event()
        yield "data: tick\n\n"


async def silence():
    yield "hello"
    yield await asyncio.Queue().get()


async def stream(request):
    kind = request.path_params["kind"]
    if kind == "silent":
        return EventSourceResponse(silence(), ping=0.05)
    if kind == "farewell":
        stopping = asyncio.Event()

        async def until_the_stop():
            while not stopping.is_set():
                yield "tick"
                await asyncio.sleep(0.02)
            yield "farewell"

        return EventSourceResponse(
            until_the_stop(), shutdown_event=stopping, shutdown_grace_period=5
        )
    producer = {"plain": ticks, "async": async_ticks, "blocked": blocked, "restless": restless}[
        kind
    ]()
    return StreamingResponse(producer, media_type="text/event-stream")


async def patient(request):
    say("began patient")
    ready = asyncio.Event()
    asyncio.get_running_loop().call_later(2.5, ready.set)
    while not ready.is_set():
        await asyncio.sleep(0.05)
    return ANSWER


async def endless_background(request):
    return PlainTextResponse("accepted", background=BackgroundTask(refresh))


async def inline(websocket):
    await websocket.accept()
    async for name in websocket.iter_text():
        await store(name)
        await asyncio.sleep(1.1 if name.startswith("slow") else 0)
        await websocket.send_text(f"stored {name}")
    await asyncio.sleep(0.4)
    say("cleaned up inline")


async def looping(websocket):
    await websocket.accept()
    with suppress(WebSocketDisconnect):
        while True:
            name = await websocket.receive_text()
            await store(name)
            await websocket.send_text(f"stored {name}")


async def apart(websocket):
    async def handle(name):
        await store(name)
        await websocket.send_text(f"stored {name}")

    await websocket.accept()
    tasks = [asyncio.create_task(refresh())]
    try:
        async for name in websocket.iter_text():
            tasks.append(asyncio.create_task(handle(name)))
    finally:
        for task in tasks:
            task.cancel()


async def queued(websocket):
    names = asyncio.Queue()

    async def consume():
        while True:
            name = await names.get()
            await asyncio.sleep(0.2)
            await store(name)
            await websocket.send_text(f"stored {name}")

    await websocket.accept()
    task = asyncio.create_task(consume())
    async for name in websocket.iter_text():
        names.put_nowait(name)
    task.cancel()


async def undecided(websocket):
    say("began undecided")
    await asyncio.Event().wait()
    await websocket.accept()


def cancel_everything():
    for task in asyncio.all_tasks():
        task.cancel()


@asynccontextmanager
async def lifespan(app):
    if "CANCEL_ALL" in os.environ:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, cancel_everything)
    if "SIDECAR" in os.environ:
        kept.append(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"]))
    yield
    say("lifespan exited")


routes = [
    Route("/start/{what}", start),
    Route("/answer", answer, methods=["GET", "POST"]),
    Route("/stream/{kind}", stream),
    Route("/patient", patient),
    Route("/background", endless_background),
    *(
        WebSocketRoute(f"/{each.__name__}", each)
        for each in (inline, looping, apart, queued, undecided)
    ),
]
app = Starlette(routes=routes, lifespan=lifespan)
layered = BaseHTTPMiddleware(app, lambda request, call_next: call_next(request))
wrapped = lastcall.Graceful(app)


async def worker(life):
    start_work()
    start_idlers()
    say("started")
    await life.stop.wait()

"""An app with every kind of work, which writes down what it takes on and what it finishes.

Each line of the file that JOURNAL names is JSON. A piece of work has a key, and a carrier: the name
of the request, task, thread or hook that does it, by which a report would have to name its loss.
"""

import asyncio
import json
import os
import threading
import time
from contextlib import asynccontextmanager, suppress
from itertools import count

from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.responses import PlainTextResponse, StreamingResponse
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocketDisconnect

import lastcall

JOURNAL = os.open(os.environ["JOURNAL"], os.O_WRONLY | os.O_APPEND)
PID = os.getpid()

orders = asyncio.Queue()
tasks = set()
# Stands for a database: work that outlives the lifespan's exit cannot be saved.
closed = threading.Event()


def write(**line):
    os.write(JOURNAL, json.dumps(line).encode() + b"\n")


def begin(key, carrier):
    write(began=key, carrier=carrier)


def end(key):
    if closed.is_set():
        raise ConnectionError("the database is closed")
    write(ended=key, at=time.monotonic())


def taken_on(request, carrier=None):
    key = request.path_params["key"]
    begin(key, carrier or request.url.path)
    return key, float(request.query_params["seconds"])


async def work(key, seconds):
    await asyncio.sleep(seconds)
    end(key)


def blocking_work(key, seconds):
    time.sleep(seconds)
    end(key)


async def plain(request):
    key, seconds = taken_on(request)
    await request.body()
    await work(key, seconds)
    return PlainTextResponse(key)


def blocking(request):
    key, seconds = taken_on(request)
    blocking_work(key, seconds)
    return PlainTextResponse(key)


async def stream(request):
    key, seconds = taken_on(request)

    async def events():
        for _ in range(3):
            yield "data: more\n\n"
            await asyncio.sleep(seconds / 3)
        yield f"data: {key}\n\n"
        end(key)

    return StreamingResponse(events(), media_type="text/event-stream")


async def subscription(request):
    async def events():
        while True:
            yield "data: news\n\n"
            await asyncio.sleep(0.05)

    return StreamingResponse(events(), media_type="text/event-stream")


async def afterwards(request):
    key, seconds = taken_on(request)
    return PlainTextResponse(key, background=BackgroundTask(work, key, seconds))


async def background(request):
    kind, key = request.path_params["kind"], request.path_params["key"]
    carriers = {"queue": "consume", "timer": "timer end", "executor": "blocking_work"}
    key, seconds = taken_on(request, carriers.get(kind, key))
    loop = asyncio.get_running_loop()
    match kind:
        case "task":
            tasks.add(asyncio.create_task(work(key, seconds), name=key))
        case "spawn":
            lastcall.current().spawn(work, key, seconds, name=key)
        case "thread":
            threading.Thread(target=blocking_work, args=(key, seconds), name=key).start()
        case "executor":
            loop.run_in_executor(None, blocking_work, key, seconds)
        case "timer":
            loop.call_later(seconds, end, key)
        case "queue":
            orders.put_nowait((key, seconds / 10))
    return PlainTextResponse(key)


async def chat(socket):
    await socket.accept()
    with suppress(WebSocketDisconnect):
        while True:
            key, seconds = await socket.receive_json()
            begin(key, socket.url.path)
            await work(key, seconds)
            await socket.send_text(key)


async def consume():
    while True:
        key, seconds = await orders.get()
        await work(key, seconds)


async def poll():
    numbers = count()
    while True:
        key = f"batch-{PID}-{next(numbers)}"
        begin(key, "poll")
        await work(key, 0.01)
        await asyncio.sleep(0.1)


async def flush():
    if os.environ["TROUBLE"] == "failing hook":
        raise RuntimeError("the flush failed")
    await work(f"hook-{PID}", 3600 if os.environ["TROUBLE"] == "hook" else 0.005)


@asynccontextmanager
async def lifespan(app):
    begin(f"hook-{PID}", "flush")
    lastcall.current().on_shutdown(flush)
    loops = [asyncio.create_task(consume())]
    if os.environ["POLLS"]:
        loops.append(asyncio.create_task(poll()))
    begin(f"exit-{PID}", "lifespan")
    yield
    for task in loops:
        task.cancel()
    end(f"exit-{PID}")
    closed.set()


app = Starlette(
    lifespan=lifespan,
    routes=[
        Route("/plain/{key}", plain, methods=["GET", "POST"]),
        Route("/blocking/{key}", blocking),
        Route("/stream/{key}", stream, methods=["POST"]),
        Route("/subscription/{key}", subscription),
        Route("/afterwards/{key}", afterwards),
        WebSocketRoute("/websocket/{key}", chat),
        Route("/{kind}/{key}", background),
    ],
)

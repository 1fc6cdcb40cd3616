"""An app with every kind of work, which writes down what it takes on and what it finishes.

Each line of the file that JOURNAL names is JSON. A piece of work has a key, and a carrier: the name
of the request, task, thread or hook that does it, by which a report would have to name its loss.
CLIENTS gives the name and the kind of each client, which has a route of that name. A kind that is
not written here is a module of that name.
"""

import asyncio
import json
import os
import sys
import threading
import time
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import count

from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.responses import PlainTextResponse, StreamingResponse
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocketDisconnect

import lastcall

JOURNAL = os.open(os.environ["JOURNAL"], os.O_WRONLY | os.O_APPEND)
CLIENTS = json.loads(os.environ["CLIENTS"])
PID = os.getpid()

orders = asyncio.Queue()
tasks = set()
shape = ContextVar("shape")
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


def start(coroutine):
    """Named for the client whose shape it is, which is no evidence either."""
    tasks.add(asyncio.create_task(coroutine, name=shape.get()))


def start_thread(target, *arguments):
    threading.Thread(target=target, args=arguments, name=shape.get(), daemon=True).start()


def taken_on(request, carrier=None):
    key = request.path_params["key"]
    begin(key, carrier or request.url.path.split("/")[1])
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


async def shaped(name, request):
    module, key = sys.modules[name], request.path_params["key"]
    seconds = float(request.query_params["seconds"])
    shape.set(name)
    if module.OWES:
        begin(key, name)
    if hasattr(module, "events"):
        return StreamingResponse(module.events(key, seconds), media_type=module.MEDIA_TYPE)
    if hasattr(module, "in_request"):
        earlier = tasks.copy()
        await module.in_request(key, seconds)
        for task in tasks - earlier if module.OWES else ():
            task.add_done_callback(note_cut)
    return PlainTextResponse(key)


def note_cut(task):
    if task.cancelled():
        write(cut=task.get_name())


async def afterwards(request):
    key, seconds = taken_on(request)
    return PlainTextResponse(key, background=BackgroundTask(work, key, seconds))


async def background(kind, request):
    key = request.path_params["key"]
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
            begin(key, socket.url.path.split("/")[1])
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
    for name in CLIENTS.keys() & sys.modules.keys():
        shape.set(name)
        if hasattr(sys.modules[name], "at_start"):
            await sys.modules[name].at_start()
    begin(f"exit-{PID}", "lifespan")
    yield
    for task in (*loops, *tasks):
        task.cancel()
    end(f"exit-{PID}")
    closed.set()


def route(name, kind):
    path = f"/{name}/{{key}}"
    if kind == "websocket":
        return WebSocketRoute(path, chat)
    if find_spec(name):
        import_module(name)
        endpoint = partial(shaped, name)
    else:
        own = {"plain": plain, "upload": plain, "blocking": blocking, "stream": stream}
        endpoint = (own | {"afterwards": afterwards}).get(kind, partial(background, kind))
    return Route(path, endpoint, methods=["GET", "POST"])


app = Starlette(lifespan=lifespan, routes=[route(*each) for each in CLIENTS.items()])

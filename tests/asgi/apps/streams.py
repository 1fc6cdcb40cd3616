"""Producers of streams, and handlers of WebSockets, as people write them."""

import asyncio
import hashlib
import itertools
import os
import queue
import runpy
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import anyio
from sse_starlette import EventSourceResponse
from starlette.applications import Starlette
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.responses import StreamingResponse
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocketDisconnect, WebSocketState

PAUSE = 0.6  # longer than the silence that the tests allow
FIRST, LAST = "data: first\n\n", "data: last\n\n"
LIBRARY = runpy.run_path(str(Path(__file__).parent / "site-packages" / "feeds.py"))
kept = []
news = asyncio.Queue()


def start(coroutine):
    kept.append(asyncio.create_task(coroutine))
    return kept[-1]


class Job:
    over = False

    def run(self):
        time.sleep(PAUSE)
        self.over = True


def finished_elsewhere():
    """A job that leaves no work to be seen in this process."""
    job, loop = Job(), asyncio.get_running_loop()
    command = f"sleep {PAUSE} &"
    with subprocess.Popen(command, shell=True, stdout=subprocess.PIPE) as shell:
        pipe = os.dup(shell.stdout.fileno())

    def hear():
        loop.remove_reader(pipe)
        job.over = True

    loop.add_reader(pipe, hear)
    return job


class Ticks:
    def __aiter__(self):
        return self

    async def __anext__(self):
        await asyncio.sleep(0.05)
        return FIRST


class Words(Ticks):
    def __init__(self):
        self.left = [FIRST, LAST]

    async def __anext__(self):
        if not self.left:
            raise StopAsyncIteration
        await asyncio.sleep(PAUSE)
        return self.left.pop(0)


async def think(words):
    await asyncio.sleep(PAUSE)
    await words.put(LAST)
    await words.put(None)


class Endless:
    """Shown to be endless, whatever its content type."""

    async def ticks(request):
        while True:
            yield FIRST
            await asyncio.sleep(0.05)

    async def rare(request):
        for _ in itertools.count():
            yield FIRST
            await asyncio.sleep(600)

    async def hears_of_another(request):
        yield FIRST
        while True:
            yield await news.get()

    async def keeps_alive(request):
        yield FIRST
        inbox = asyncio.Queue()
        while True:
            try:
                yield await asyncio.wait_for(inbox.get(), 0.1)
            except TimeoutError:
                yield ": ping\n\n"

    async def until_disconnected(request):
        while True:
            if await request.is_disconnected():
                break
            yield FIRST
            await asyncio.sleep(0.05)

    async def until_cancelled(request):
        try:
            while not await request.is_disconnected():
                yield FIRST
                await asyncio.sleep(0.05)
        except asyncio.CancelledError:
            return

    async def relays(request):
        async for event in Endless.ticks(request):
            yield event

    def of_a_library(request):
        return LIBRARY["ticks"](FIRST)

    def an_iterator(request):
        return Ticks()

    async def relays_a_library(request):
        async for event in LIBRARY["ticks"](FIRST):
            yield event

    async def in_batches(request):
        while True:
            for event in (FIRST, FIRST):
                yield event
            await asyncio.sleep(0.05)

    async def restless(request):
        while True:
            yield FIRST
            await asyncio.to_thread(hashlib.pbkdf2_hmac, "sha256", b"", b"", 20_000)

    async def with_a_helper(request):
        inbox = asyncio.Queue()

        async def beat():
            while True:
                await inbox.put(FIRST)
                await asyncio.sleep(0.05)

        helper = start(beat())
        try:
            while True:
                yield await inbox.get()
        finally:
            helper.cancel()

    def in_a_thread(request):
        while True:
            yield FIRST
            time.sleep(0.05)

    def delegates(request):
        yield from Endless.in_a_thread(request)


class Listening:
    """An event stream that something could end, though nothing will."""

    async def sentinel(request):
        yield FIRST
        inbox = asyncio.Queue()
        while (event := await inbox.get()) is not None:
            yield event

    async def flagged(request):
        job = Job()
        while not job.over:
            yield FIRST
            await asyncio.sleep(0.05)

    async def channel(request):
        yield FIRST
        sender, receiver = anyio.create_memory_object_stream()
        with sender, receiver:
            async for event in receiver:
                yield event

    async def held_open(request):
        yield FIRST
        await asyncio.Event().wait()


class Answers:
    """Each is silent for a while, and then says LAST."""

    async def tells_another(request):
        yield FIRST
        await asyncio.sleep(PAUSE)
        news.put_nowait(LAST)
        yield LAST

    async def counts(request):
        for event in (FIRST, LAST):
            yield event
            await asyncio.sleep(PAUSE)

    def of_a_library(request):
        return LIBRARY["words"]((FIRST, LAST), PAUSE)

    async def from_a_task(request):
        yield FIRST
        start(think(words := asyncio.Queue()))
        while word := await words.get():
            yield word

    async def from_a_timer(request):
        yield FIRST
        loop = asyncio.get_running_loop()
        loop.call_later(PAUSE, (result := loop.create_future()).set_result, LAST)
        yield await result

    async def progress(request):
        threading.Thread(target=(job := Job()).run).start()
        while not job.over:
            yield FIRST
            await asyncio.sleep(0.05)
        yield LAST

    async def progress_from_elsewhere(request):
        job = finished_elsewhere()
        while not job.over:
            yield FIRST
            await asyncio.sleep(0.05)
        yield LAST

    async def waits_for_a_flag(request):
        yield FIRST
        job = finished_elsewhere()
        while not job.over:
            await asyncio.sleep(0.05)
        yield LAST

    def an_iterator(request):
        return Words()

    async def polls(request):
        yield FIRST
        due = time.monotonic() + PAUSE
        while await asyncio.to_thread(time.monotonic) < due:
            await asyncio.sleep(0.05)
        yield LAST

    async def upstream(request):
        yield FIRST
        command = f"sleep {PAUSE}; printf '{LAST}'"
        child = await asyncio.create_subprocess_shell(command, stdout=asyncio.subprocess.PIPE)
        async for line in child.stdout:
            yield line.decode()
        await child.wait()

    async def takes_a_few(request):
        async for number, event in numbered(Endless.ticks(request)):
            yield event
            if number > PAUSE / 0.05:
                break
        yield LAST

    def zips_a_few(request):
        for _, event in zip(range(12), Endless.in_a_thread(request), strict=False):
            yield event
        yield LAST

    def slices_a_few(request):
        return itertools.islice(slow_words(), 2)

    async def until_its_own_error(request):
        pages = [LAST, FIRST]
        try:
            while True:
                yield await next_page(pages)
        except NoMorePages:
            return

    async def until_the_channel_closes(request):
        sender, receiver = anyio.create_memory_object_stream(1)

        async def feed():
            with sender, suppress(anyio.BrokenResourceError):
                await asyncio.sleep(PAUSE)
                await sender.send(LAST)

        start(feed())
        yield FIRST
        with receiver, suppress(anyio.EndOfStream):
            while True:
                yield await receiver.receive()

    async def endless_with_a_result_to_come(request):
        yield FIRST
        threading.Thread(target=(job := Job()).run).start()
        while True:
            yield LAST if job.over else FIRST
            await asyncio.sleep(0.25)

    async def endless_with_a_backlog(request):
        inbox = asyncio.Queue()
        for event in [FIRST] * 20 + [LAST]:
            inbox.put_nowait(event)
        while True:
            yield await inbox.get()
            await asyncio.sleep(PAUSE / 5)

    def in_a_thread(request):
        yield FIRST
        threading.Timer(PAUSE, (inbox := queue.Queue()).put, [LAST]).start()
        yield inbox.get()


class NoMorePages(Exception):
    pass


async def next_page(pages):
    if not pages:
        raise NoMorePages
    await asyncio.sleep(PAUSE)
    return pages.pop()


def slow_words():
    yield FIRST
    while True:
        time.sleep(PAUSE)
        yield LAST


async def numbered(events):
    number = 0
    async for event in events:
        yield (number := number + 1), event


class Undecided:
    """Nothing shows whether an answer will come. None does."""

    async def polls(request):
        yield FIRST
        while await asyncio.to_thread(time.monotonic) > 0:
            await asyncio.sleep(0.05)
        yield LAST

    async def confirms(request):
        yield FIRST
        yield await asyncio.get_running_loop().create_future()


class IdleSockets:
    """Each is given one message, which it need not read."""

    async def echo(socket):
        async for _ in socket.iter_text():
            pass

    async def pushes(socket):
        while True:
            await socket.send_text(FIRST)
            await asyncio.sleep(0.05)

    async def pushes_while_connected(socket):
        while socket.client_state is WebSocketState.CONNECTED:
            await socket.send_text(FIRST)
            await asyncio.sleep(0.05)
        await socket.close()

    async def pushes_on_request(socket):
        await socket.receive_text()
        await IdleSockets.pushes(socket)

    async def pushes_without_rest(socket):
        await socket.receive_text()
        while True:
            await asyncio.to_thread(hashlib.pbkdf2_hmac, "sha256", b"", b"", 20_000)
            await socket.send_text(FIRST)

    async def subscribes(socket):
        await socket.receive_text()
        inbox = asyncio.Queue()
        while event := await inbox.get():
            await socket.send_text(event)

    async def both_ways(socket):
        async with asyncio.TaskGroup() as group:
            pusher = group.create_task(IdleSockets.pushes(socket))
            await IdleSockets.echo(socket)
            pusher.cancel()

    async def forgets_its_pusher(socket):
        start(IdleSockets.pushes(socket))
        await IdleSockets.echo(socket)
        await asyncio.sleep(0.1)

    async def heartbeat(socket):
        job = Job()

        async def beat():
            while not job.over:
                await asyncio.sleep(30)
                await socket.send_text(FIRST)

        helper = start(beat())
        await IdleSockets.echo(socket)
        helper.cancel()

    async def polls_its_client(socket):
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(socket.receive_text(), 0.05)
            await socket.send_text(FIRST)


class BusySockets:
    """Each is given one message, and answers LAST after a while."""

    async def inline(socket):
        while True:
            await socket.receive_text()
            await asyncio.sleep(PAUSE)
            await socket.send_text(LAST)

    async def acknowledges_first(socket):
        while True:
            await socket.receive_text()
            await socket.send_text(FIRST)
            await asyncio.sleep(PAUSE)
            await socket.send_text(LAST)

    async def word_by_word(socket):
        async for _ in socket.iter_text():
            async for word in Answers.from_a_task(socket):
                await socket.send_text(word)

    async def retries(socket):
        async def deliver():
            due, over = time.monotonic() + PAUSE, False
            while not over:
                await asyncio.sleep(0.05)
                over = time.monotonic() > due
            await socket.send_text(LAST)

        await socket.receive_text()
        helper = start(deliver())
        await IdleSockets.echo(socket)
        helper.cancel()

    async def runs_a_script(socket):
        await socket.receive_text()
        threading.Thread(target=(job := Job()).run).start()

        async def flush():
            while True:
                await asyncio.sleep(0.05)
                await socket.send_text(LAST if job.over else FIRST)

        helper = start(flush())
        await IdleSockets.echo(socket)
        helper.cancel()

    async def unasked(socket):
        async for word in Answers.counts(socket):
            await socket.send_text(word)

    async def once(socket):
        await socket.receive_text()
        await asyncio.gather(asyncio.sleep(PAUSE), asyncio.sleep(0))
        await socket.send_text(LAST)


def shapes_of(group):
    return [f"{group.__name__}/{name}" for name in vars(group) if not name.startswith("_")]


def shape(connection):
    return getattr(globals()[connection.path_params["group"]], connection.path_params["name"])


async def stream(request):
    events, how = shape(request)(request), request.path_params["how"]
    if how == "library":
        return EventSourceResponse(events, ping=0.1)
    media_type = {"events": "text/event-stream", "lines": "application/x-ndjson"}[how]
    return StreamingResponse(events, media_type=media_type)


async def socket(socket):
    await socket.accept()
    await socket.send_text(FIRST)
    with suppress(WebSocketDisconnect):
        await shape(socket)(socket)


routes = [
    Route("/{how}/{group}/{name}", stream, methods=["GET", "POST"]),
    WebSocketRoute("/{group}/{name}", socket),
]
app = Starlette(routes=routes)
layered = BaseHTTPMiddleware(app, lambda request, call_next: call_next(request))

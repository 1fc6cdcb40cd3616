"""Apps that time their own stop, and leave the figure in the file that FIGURE names."""

import asyncio
import os
import time
from pathlib import Path

from bare import app as hello

last_response = 0.0


async def _lifespan(receive, send, figure):
    await receive()
    await send({"type": "lifespan.startup.complete"})
    await receive()
    Path(os.environ["FIGURE"]).write_text(str(figure()))
    await send({"type": "lifespan.shutdown.complete"})


async def slow(scope, receive, send):
    """The figure is the time from the last response to the lifespan exit."""
    global last_response
    if scope["type"] == "lifespan":
        return await _lifespan(receive, send, lambda: time.perf_counter() - last_response)
    await asyncio.sleep(float(scope["query_string"] or 0))
    await hello(scope, receive, send)
    last_response = time.perf_counter()
    return None


held = []
cpu_at_stop = 0.0


async def crowded(scope, receive, send):
    """`/hold` ends with the drain, `/spawn?N` leaves N such tasks; the figure is CPU time."""
    import lastcall

    global cpu_at_stop
    if scope["type"] == "lifespan":
        return await _lifespan(receive, send, lambda: time.process_time() - cpu_at_stop)
    life = lastcall.current()
    count = int(scope["query_string"] or 0)
    if scope["path"] == "/hold":
        await life.stop_at("requests").wait()
    elif scope["path"] == "/events":
        return await _events(scope, receive, send)
    elif scope["path"] == "/spawn":
        held.extend(life.spawn(life.stop_at("tasks").wait) for _ in range(count))
    elif scope["path"] == "/bare":
        held.extend(asyncio.create_task(_outlast(life)) for _ in range(count))
    elif scope["path"] == "/stop":
        cpu_at_stop = time.process_time()
        life.request_stop()
    return await hello(scope, receive, send)


async def _subscription():
    queue = asyncio.Queue()
    yield "data: hello\n\n"
    while True:
        yield f"data: {await queue.get()}\n\n"


async def _events(scope, receive, send):
    from starlette.responses import StreamingResponse

    await StreamingResponse(_subscription(), media_type="text/event-stream")(scope, receive, send)


async def _outlast(life):
    await life.stop_at("tasks").wait()
    await asyncio.sleep(0.05)  # so that the drain has to find it

"""How promptly a drain moves on, and how its work grows with what it has to drain."""

import random
import socket
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from tests.benchmarks.harness import BenchmarkError, allow_descriptors, compare, interleave
from tests.benchmarks.servers import HOST, serving

SIZES = (1_000, 10_000)


def run(quick):
    turns = {name: partial(milliseconds_to_move_on, name) for name in ("uvicorn", "lastcall")}
    compare("last response to lifespan exit", interleave(turns, 3 if quick else 20), "ms")

    allow_descriptors(max(SIZES) + 100)
    crowds = {
        "requests in flight": partial(connections, "/hold"),
        "event streams": partial(connections, "/events"),
        "idle connections": partial(connections, "/"),
        "spawned tasks": partial(tasks, "/spawn"),
        "bare tasks": partial(tasks, "/bare"),
    }
    for kind, crowd in crowds.items():
        turns = {f"{size:,}": partial(cpu_milliseconds_to_drain, crowd, size) for size in SIZES}
        compare(f"CPU time to drain {kind}", interleave(turns, 2 if quick else 5), "ms")


@contextmanager
def timed(name, app, *flags):
    """Gives the server, a function to send it a request, and one to wait for the app's figure."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as sockets:
        figure = Path(folder, "figure")
        with serving(name, app, *flags, env={"FIGURE": str(figure)}) as server:

            def ask(target):
                sock = sockets.enter_context(socket.create_connection((HOST, server.port)))
                sock.sendall(f"GET {target} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
                return sock

            def milliseconds():
                if server.wait() and name == "lastcall":
                    raise BenchmarkError("the drain was not clean")
                return float(figure.read_text()) * 1000

            yield server, ask, milliseconds


def milliseconds_to_move_on(name):
    with timed(name, "draining:slow") as (server, ask, milliseconds):
        ask(f"/?{random.uniform(0.4, 0.5)}")  # at random, because uvicorn polls every 0.1 s
        time.sleep(0.05)
        server.process.terminate()
        return milliseconds()


def cpu_milliseconds_to_drain(crowd, size):
    flags = ["--no-access-log", "--timeout-keep-alive", "60", "--idle-grace", "100ms"]
    with timed("lastcall", "draining:crowded", *flags) as (_, ask, milliseconds):
        crowd(ask, size)
        ask("/").recv(1)  # connections are read in order, so the crowd is in
        ask("/stop")
        return milliseconds()


def connections(target, ask, size):
    for number in range(size):
        ask(target)
        if number % 500 == 0:  # to stay within the listener's backlog
            with ask("/") as pause:
                pause.recv(1)


def tasks(target, ask, size):
    ask(f"{target}?{size}").recv(1)

"""Rate and CPU time for a request beside granian, and over HTTP/1.1 beside uvicorn and with p99.

First each server has one core, and the load and the database have another. Then nothing is pinned.
The servers stay up and take turns of about a second, in clear text. None keeps an access log.
wrk has 64 connections, and h2load 64 streams or else 500 connections of one request each.
"""

import os
import re
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from tests.benchmarks.harness import BenchmarkError, compare, interleave
from tests.benchmarks.servers import APPS, HOST, PATIENCE, serving
from tests.benchmarks.wrk import load
from tests.postgres.support import PrivatePostgres

SOURCE = Path(__file__).parents[2] / "service"
# `make bench` runs a wheel, which is compiled. Each has its program, its flags and its variables.
SERVERS = {
    "granian": ("granian", [], {}),
    "lastcall": ("lastcall", ["--http2"], {}),
    "not compiled": ("lastcall", ["--http2"], {"PYTHONPATH": str(SOURCE)}),
    "uvicorn": ("uvicorn", [], {}),
}
CONNECTIONS = {"keep-alive": [], "a new connection each": ["--header", "Connection: close"]}
STREAMS = {
    "1 connection": ["-D1", "-c1", "-m64"],
    "8 connections": ["-D1", "-c8", "-m8"],
    "a new connection each": ["-n500", "-c500"],
}
MEASURES = {"rate": "requests/s", "CPU time for a request": "µs", "p99": "ms"}


def run(quick):
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise BenchmarkError("it needs two cores")
    places = {"one core": (cores[:1], cores[1:2]), "unpinned": (cores, cores)}
    for place, (for_servers, for_load) in places.items():
        with pinned(for_load):
            measure = partial(measure_app, cores=for_servers, rounds=2 if quick else 10)
            for kind, app in APPS.items():
                measure(f"{place}, {kind}", app, CONNECTIONS, STREAMS)
            with (
                tempfile.TemporaryDirectory() as folder,
                PrivatePostgres(Path(folder, "data")) as postgres,
            ):
                title, env = f"{place}, FastAPI with a query", {"DATABASE_URL": postgres.url}
                measure(title, "with_database:app", {"keep-alive": []}, {}, env=env)


def measure_app(title, app, connections, streams, *, cores, rounds, env=None):
    with ExitStack() as stack:
        with pinned(cores):
            servers = {
                name: stack.enter_context(
                    serving(program, app, "--no-access-log", *flags, env=own | (env or {}))
                )
                for name, (program, flags, own) in SERVERS.items()
            }
        for server in servers.values():
            load(server.port)  # to warm up
        for mode, options in connections.items():
            turns = {name: partial(over_http1, each, *options) for name, each in servers.items()}
            show(f"{title}, HTTP/1.1, {mode}", interleave(turns, rounds))
        del servers["uvicorn"]
        for mode, options in streams.items():
            turns = {name: partial(over_http2, each, *options) for name, each in servers.items()}
            show(f"{title}, HTTP/2, {mode}", interleave(turns, rounds))


@contextmanager
def pinned(cores):
    """Processes that are started in the block stay on these cores."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def show(title, figures):
    for index, (measure, unit) in enumerate([*MEASURES.items()][: len(figures["granian"][0])]):
        column = {name: [each[index] for each in turns] for name, turns in figures.items()}
        compare(f"{title}: {measure}", column, unit)


def over_http1(server, *options):
    before = server.cpu_seconds()
    result = load(server.port, *options)
    return result.rate, (server.cpu_seconds() - before) / result.requests * 1e6, result.p99


def over_http2(server, *options):
    if not shutil.which("h2load"):
        raise BenchmarkError("h2load is missing. On Debian: sudo apt-get install nghttp2-client")
    before = server.cpu_seconds()
    command = ["h2load", *options, f"http://{HOST}:{server.port}/"]
    output = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE).stdout
    done = re.search(r"(\d+) succeeded, 0 failed, 0 errored", output)
    if not done or not (requests := int(done[1])):
        raise BenchmarkError(f"h2load saw requests fail:\n{output}")
    rate = float(re.search(r"([\d.]+) req/s", output)[1])
    return rate, (server.cpu_seconds() - before) / requests * 1e6

"""Requests lost at SIGTERM, under 64 streams on one connection, from a client 20 ms away each way.

The handler takes 2 ms, and there is no notice. The client is the drill's: it never retries, so a
refused stream is lost. It stops when it is sent away. The servers are tried at the same time.
"""

import asyncio
import random
import ssl
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import trustme
import uvloop

from lastcall.drill.clients.client import Fate
from lastcall.drill.clients.connection import Address
from lastcall.drill.clients.http2 import Http2Client
from lastcall.drill.clients.request import Request
from tests.benchmarks.distance import far_away
from tests.benchmarks.harness import BenchmarkError
from tests.benchmarks.servers import HOST, PATIENCE, serving

STREAMS = 64
DELAY = 0.02
STOPS = 100
STOPS_OF_A_PEER = 10


class SentAway(Exception):
    pass


def run(quick):
    authority = trustme.CA()
    ours, theirs = (4, 2) if quick else (STOPS, STOPS_OF_A_PEER)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(4) as pool:
        pem = Path(folder) / "server.pem"
        authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(pem)
        secure = ["--http2", "--ssl-certfile", str(pem)]
        trials = {
            "lastcall": pool.submit(stops, ours, "lastcall", ["--http2"]),
            "lastcall, TLS": pool.submit(stops, ours, "lastcall", secure, authority),
            "granian": pool.submit(stops, theirs, "granian", []),
            "hypercorn": pool.submit(stops, theirs, "hypercorn", []),
        }
    failed = False
    for title, trial in trials.items():
        lost, exits = trial.result()
        made = lost.total()
        del lost[Fate.ANSWERED]
        codes = ", ".join(f"{code} x{count}" for code, count in exits.most_common())
        kinds = ", ".join(f"{count} {kind}" for kind, count in lost.most_common())
        print(
            f"  {title:<14}{lost.total():>5} lost of {made:>7,} in {exits.total():>3} stops"
            f"   exit {codes}   {kinds}".rstrip()
        )
        failed |= title.startswith("lastcall") and (bool(lost) or set(exits) != {0})
    if failed:
        raise BenchmarkError("lastcall lost a request, or did not exit 0")


def stops(count, name, flags, authority=None):
    tls = tls_http2 = None
    if authority:
        tls, tls_http2 = (ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) for _ in range(2))
        authority.configure_trust(tls)
        authority.configure_trust(tls_http2)
        tls_http2.set_alpn_protocols(["h2"])
    fates, exits = Counter(), Counter()
    for _ in range(count):
        with serving(name, "bare:two_milliseconds", *flags, tls=tls) as server:
            with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
                fates += runner.run(stop_under_load(server, tls, tls_http2))
            exits[server.wait()] += 1
    return fates, exits


async def stop_under_load(server, tls, tls_http2):
    fates, under_way = Counter(), asyncio.Event()

    def router():
        if not addresses:
            raise SentAway
        return addresses.pop()

    async def stream(client):
        await asyncio.sleep(random.uniform(0, 2 * DELAY))  # so that some are always on their way
        with suppress(SentAway):
            while True:
                fates[(await client.send(Request())).fate] += 1
                if fates.total() >= 2 * STREAMS:
                    under_way.set()
                await asyncio.sleep(random.uniform(0, 0.01))

    async with asyncio.timeout(PATIENCE), far_away(server.port, DELAY) as port:
        addresses = [Address(HOST, port, tls, tls_http2)]
        with closing(Http2Client(router)) as client:
            async with asyncio.TaskGroup() as streams:
                for _ in range(STREAMS):
                    streams.create_task(stream(client))
                await under_way.wait()
                await asyncio.sleep(random.uniform(0.02, 0.12))
                server.process.terminate()
    return fates

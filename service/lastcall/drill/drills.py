"""The two drills: a rollout of our own, and load on someone else's."""

import asyncio
import math
import time
from contextlib import suppress

from lastcall.drill.clients.connection import Address
from lastcall.drill.errors import DrillError
from lastcall.drill.replicas.fleet import Fleet, Platform, deployed
from lastcall.drill.replicas.replica import Server
from lastcall.drill.results.result import Result
from lastcall.drill.results.verdict import FEWEST_SUCCESSES
from lastcall.drill.traffic.load import Load
from lastcall.drill.traffic.sending import Traffic, set_up
from lastcall.drill.traffic.tally import Tally
from lastcall.drill.traffic.verification import verify_by_command, verify_paths
from lastcall.drill.views.terminal import Progress, show_lines, show_log

_RECENT = 1.0  # A replica that had a request this long before its stop was under load.


async def roll_out(server: Server, platform: Platform, load: Load) -> Result:
    """Raises DrillError if the first replicas or the balancer do not start, or a set-up fails."""
    with Progress(server.name) as progress:
        async with deployed(server, platform) as fleet:
            router = fleet.balancer.route
            await set_up(load, router)
            progress.tally = tally = Tally(load, fleet.stopping)
            progress.replicas = fleet.history
            async with Traffic(tally, router).flowing():
                try:
                    await _restart_all(fleet, platform, tally, progress)
                except DrillError as error:
                    show_log(error, load)
                    tally.problems.append(f"{error}.")
            await verify_paths(tally, router, progress.step, math.inf)
            env = {name: url for name, url in fleet.env.items() if name == "DATABASE_URL"}
            env["DRILL_URL"] = router().url
            show_lines(await verify_by_command(tally, env, progress.step))
            return Result(server, tally, platform, fleet.history)


async def _restart_all(fleet: Fleet, platform: Platform, tally: Tally, progress: Progress) -> None:
    progress.step("steady load", 0)
    await asyncio.sleep(platform.pause)
    for done in range(platform.restarts):
        if not tally.successes and tally.whole.sent >= FEWEST_SUCCESSES:
            tally.problems.append("No request succeeded, so the rollout was given up.")
            break
        progress.step(f"restart {done + 1}/{platform.restarts}", (done + 0.5) / platform.restarts)
        began = time.monotonic()
        replica = fleet.serving[done % platform.replicas if platform.sighup else 0]
        await (fleet.reload(replica) if platform.sighup else fleet.replace_oldest())
        proxied = platform.balancer != "kubernetes"  # Then nothing says which replica answered.
        port = (fleet.balancer.route() if proxied else replica.address).port
        tally.under_load |= tally.last_served.get(port, 0) >= (replica.signalled or began) - _RECENT
        tally.restarts += 1
        await asyncio.sleep(platform.pause)
    fleet.check()


async def watch(address: Address, load: Load, seconds: float | None, stop: asyncio.Event) -> Result:
    """Send load until `stop` is set, or for `seconds`. Raises DrillError if a set-up fails."""
    with Progress(str(address)) as progress:
        await set_up(load, lambda: address)
        progress.tally = tally = Tally(load)
        async with Traffic(tally, lambda: address).flowing():
            progress.step("sending; Ctrl-C ends it")
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), seconds)
            stop.set()
        # Someone else's service gets no more load than was asked for.
        await verify_paths(tally, lambda: address, progress.step, load.rate)
        show_lines(await verify_by_command(tally, {"DRILL_URL": address.url}, progress.step))
    return Result(Server(str(address), ()), tally)

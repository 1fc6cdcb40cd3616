"""After the rollout: is all that the app acknowledged really there?

Replicas that were never stopped may still be at work, so a miss is tried again for a while.
"""

import asyncio
import os
import re
import secrets
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path

from lastcall.drill.clients.client import Client, Outcome
from lastcall.drill.clients.connection import Router
from lastcall.drill.clients.request import UNIQUE, Request
from lastcall.drill.errors import DrillError
from lastcall.drill.replicas.child import Child
from lastcall.drill.traffic.load import Route
from lastcall.drill.traffic.tally import Receipt, Tally

_PAUSE = 0.5  # between two rounds
_LONGEST_COMMAND = 600
_SAYS_NOTHING = re.compile(r"\s*([0-9a-f]{8}-[0-9a-f]{6,}\s*)?")  # at most a {unique} value
_NOT_FOR_A_LOOK = ("content-type", "content-encoding", "accept-encoding", "idempotency-key")


async def verify_paths(
    tally: Tally, router: Router, step: Callable[[str], None], rate: float
) -> None:
    """Tries the misses again, until none of them has turned up for `verify_timeout`."""
    load, value = tally.load, f"{secrets.token_hex(4)}-000000"
    if not (sought := [each for each in tally.receipts if each.path]):
        return
    step(f"verifying {len(sought):,} acknowledged")
    with closing(load.client(router)) as client:
        for route, own in tally.routes.items():
            if path := route.template and route.template.with_any(value):
                own.blind = not (await _look(client, route, path, value)).detail
    try:
        misses = await _round(tally, router, sought, rate)
        deadline = time.monotonic() + load.verify_timeout
        while misses and time.monotonic() < deadline:
            step(f"verifying: {len(misses):,} not found yet")
            await asyncio.sleep(_PAUSE)
            sought, misses = [*misses], await _round(tally, router, [*misses], rate)
            if len(misses) < len(sought):
                deadline = time.monotonic() + load.verify_timeout
        for receipt, (detail, status) in misses.items():
            tally.forget(receipt, detail, status)
    except* DrillError as errors:
        tally.problems.append(f"The verification was given up: {errors.exceptions[0]}.")


async def _round(
    tally: Tally, router: Router, receipts: list[Receipt], rate: float
) -> dict[Receipt, tuple[str, int | None]]:
    """Those that were not found, each with the detail and the status of its look."""
    load, began, misses = tally.load, time.monotonic(), {}
    turns, last_answer = enumerate(receipts), began

    async def take_turns() -> None:
        nonlocal last_answer
        with closing(load.client(router)) as client:
            for turn, receipt in turns:
                await asyncio.sleep(max(0, began + turn / rate - time.monotonic()))
                outcome = await _look(client, receipt.route, receipt.path or "/", receipt.unique)
                if outcome.status:
                    last_answer = time.monotonic()
                elif time.monotonic() - last_answer > load.timeout + load.verify_timeout:
                    raise DrillError(f"nothing answers ({outcome.detail})")
                if outcome.detail:
                    misses[receipt] = outcome.detail, outcome.status
                else:
                    tally.routes[receipt.route].verified += 1

    async with asyncio.TaskGroup() as group:
        for _ in range(load.connections):
            group.create_task(take_turns())
    return misses


async def verify_by_command(
    tally: Tally, env: Mapping[str, str], step: Callable[[str], None]
) -> list[str]:
    """Returns the last lines of a command that failed."""
    load = tally.load
    if not (listed := [each for each in tally.receipts if each.route.listed]):
        return []
    step(f"verifying {len(listed):,} acknowledged, by the command")
    deadline = time.monotonic() + load.verify_timeout
    with tempfile.TemporaryDirectory(prefix="lastcall-verify-") as folder:
        values, log = Path(folder, "acknowledged.txt"), Path(folder, "log")
        while True:
            values.write_text("".join(f"{each.unique}\n" for each in listed))
            if not (error := await _run([*load.verify_command, str(values)], log, env)):
                tally.listed = len(listed)
                return []
            if time.monotonic() >= deadline:
                break
            log.unlink()
            await asyncio.sleep(2 * _PAUSE)
        # A value that it prints on a line of its own is one that it did not find.
        printed = set(map(str.strip, log.read_text(errors="replace").splitlines()))
    for each in listed:
        if each.unique in printed and not each.route.template:  # or --verify-path has counted it
            tally.forget(each, "named by --verify", None)
    lines = [load.conceal(x) for x in error.log.splitlines() if not _SAYS_NOTHING.fullmatch(x)]
    said = f' It said: "{lines[-1][:200]}"' if lines else ""
    tally.problems.append(f"{error}, given {len(listed):,} acknowledged values.{said}")
    return lines


async def _look(client: Client, route: Route, path: str, unique: str) -> Outcome:
    """The outcome has a detail unless the work was found."""
    headers = [each for each in route.request.headers if each[0].lower() not in _NOT_FOR_A_LOOK]
    outcome = await client.send(Request("GET", path, tuple(headers)), unique)
    proof = route.proof.pattern.replace(UNIQUE, unique) if route.proof else ""
    if not outcome.detail and (outcome.status or 0) >= 300:
        outcome.detail = f"status {outcome.status}"
    elif not outcome.detail and not re.search(proof, outcome.text):
        outcome.detail = "no match for --verify-body"
    return outcome


async def _run(command: list[str], log: Path, env: Mapping[str, str]) -> DrillError | None:
    try:
        with closing(Child("The --verify command", command, log, {**os.environ, **env})) as child:
            if not await child.exits_within(_LONGEST_COMMAND):
                return child.failure(f"did not end within {_LONGEST_COMMAND}s")
            return child.failure(f"exited with code {child.exit_code}") if child.exit_code else None
    except DrillError as error:
        return error

"""Carry out a plan on a real server, and gather what everyone saw."""

import json
import os
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from lastcall.drill.replicas.child import reserved_port
from tests.benchmarks.soak.checker import Evidence
from tests.benchmarks.soak.clients import Client
from tests.benchmarks.soak.launcher import Server
from tests.benchmarks.soak.plan import SIGNALS
from tests.benchmarks.soak.shapes import SHAPES, spell

APP = Path(__file__).parents[1] / "apps" / "soaked.py"


def carry_out(plan, launcher, certificate, trust):
    with tempfile.TemporaryDirectory(prefix="soak-") as folder, reserved_port() as port:
        journal, report, retired = (Path(folder, name) for name in ("journal", "report", "retired"))
        journal.touch()
        flags = [*plan.flags(), f"--port={port}", f"--report={report}"]
        flags += [f"--worker-reports={retired}"] * (plan.workers > 1)
        flags += [f"--ssl-certfile={certificate}"] * plan.tls
        env = {"JOURNAL": str(journal), "TROUBLE": plan.trouble, "POLLS": "1" * plan.polls}
        env["CLIENTS"] = json.dumps(plan.kinds)
        dice = random.Random(plan.seed)
        shapes = {name: spell(kind, dice) for name, kind in plan.kinds.items() if kind in SHAPES}
        for name, source in {**shapes, "soaked": APP.read_text()}.items():
            Path(folder, f"{name}.py").write_text(source)
        tls = trust if plan.tls else None
        clients = [
            Client(name, kind, port, tls, plan.seed, stuck=name == "stuck")
            for name, kind in plan.kinds.items()
        ]
        server = Server(launcher, folder, ["serve", "soaked:app", *flags], env)

        # The server is left first, so that no client waits for one that hangs.
        with ThreadPoolExecutor(len(clients) + 1) as threads, server:
            if not plan.early:
                server.wait_ready()
            running = [threads.submit(client.run) for client in clients]
            signalled = _signal(server, plan)
            exit_code = server.wait()
        lines = _json_lines(journal)
        return Evidence(
            plan=plan,
            signalled=signalled,
            exit_code=exit_code,
            report=json.loads(report.read_text()) if report.exists() else None,
            retired=_json_lines(retired),
            calls=[call for client in running for call in client.result()],
            began={line["began"]: line["carrier"] for line in lines if "began" in line},
            ended={line["ended"]: line["at"] for line in lines if "ended" in line},
            cut=[line["cut"] for line in lines if "cut" in line],
            log=server.output,
            shapes=shapes,
        )


def _signal(server, plan):
    """Returns when the first signal was sent."""
    time.sleep(plan.after)
    first = time.monotonic()
    for index, number in enumerate(SIGNALS[plan.signals]):
        time.sleep(plan.between * index)
        with suppress(ProcessLookupError):
            (os.killpg if plan.to_group else os.kill)(server.pid, number)
    return first


def _json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

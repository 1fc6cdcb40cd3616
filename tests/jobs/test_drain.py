"""A worker that nobody gave a stop token holds up a drain only while it has a batch to run."""

import json
from pathlib import Path

import pytest

from lastcall.testing import Process
from tests.jobs.support import workers_are


@pytest.mark.parametrize("busy", [False, True])
async def test_the_drain_waits_for_a_batch_and_not_for_the_workers_loop(
    db, jobs, database_url, tmp_path, busy
):
    flags = "--tasks-timeout", "60s", "--grace", "90s", "--report", str(tmp_path / "report")
    folder = Path(__file__).with_name("apps")
    with Process("serve", "untold:app", *flags, env={"URL": database_url}, cwd=folder) as process:
        await workers_are(db, 1)
        if busy:
            await jobs.enqueue("slow")
            process.wait_for("began")
        assert process.stop() == 0, process.output
    _, _, tasks, _ = json.loads((tmp_path / "report").read_text())["phases"]
    assert not tasks["timed_out"]
    # On a slow database the loop is never seen at rest, so it is closed as any consumer is.
    outcomes = {work["name"]: work["outcome"] for work in tasks["work"]}
    assert outcomes.pop("job worker", "idle") in ("idle", "completed", "closed")
    assert set(outcomes.values()) <= {"idle", "completed"}
    assert [job.state for job in await jobs.list(kind="slow")] == ["done"] * busy

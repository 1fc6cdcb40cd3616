"""A signal to every process makes each worker ask for a replacement just as the group stops."""

import asyncio
from types import SimpleNamespace

import pytest

from lastcall.core.errors import StartupError
from lastcall.workers.group import Group, _Slot
from tests.polling import until


@pytest.mark.parametrize("head_start", range(5))
async def test_no_worker_is_started_after_the_stop_however_the_two_interleave(head_start):
    assignment = SimpleNamespace(settings=SimpleNamespace(worker_start_timeout=60))
    group, stopped, late = Group(assignment, 1, None), False, []

    def spawn():
        late.append(stopped)
        raise StartupError("this test starts no process")

    child = SimpleNamespace(pid=1, status=None, leaving=False, replacement_reason=None)
    group._slots, group._spawn = [_Slot(child)], spawn
    keeping = asyncio.create_task(group.keep())
    await until(lambda: group._slots[0].monitor is not None)

    child.replacement_reason = "SIGTERM"
    group._on_change(child)
    for _ in range(head_start):
        await asyncio.sleep(0)
    keeping.cancel()
    group.close()
    stopped = True
    await asyncio.wait([keeping])
    assert not any(late)

"""A scheduler may start its next job from a callback, some turns after the last one ended."""

import asyncio
import time

import pytest

from lastcall.testing import running


@pytest.mark.parametrize("turn_takes", [0, 0.03])
@pytest.mark.parametrize("turns", range(8))
async def test_a_job_that_is_started_as_another_ends_is_waited_for(turns, turn_takes):
    done, tasks = [], []

    async def job(name):
        for _ in range(3000):
            await asyncio.sleep(0.01)
            if test.life._runtime.tasks.active:  # the drain is waiting for it
                break
        done.append(name)

    def start_next(left):
        time.sleep(turn_takes)  # as on a busy machine
        if left:
            asyncio.get_running_loop().call_soon(start_next, left - 1)
        else:
            tasks.append(asyncio.create_task(job("second")))

    async with running() as test:
        tasks.append(asyncio.create_task(job("first")))
        tasks[0].add_done_callback(lambda _: start_next(turns))
        test.life.on_shutdown(done.append, "hook")
        assert (await test.stop()).clean
    assert done == ["first", "second", "hook"]

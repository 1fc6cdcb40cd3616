import asyncio
import subprocess
from contextlib import asynccontextmanager

import pytest
from starlette.applications import Starlette

import lastcall
from lastcall.testing import serving


@pytest.mark.parametrize("turns", range(8))
async def test_a_stop_as_start_up_ends_is_clean(turns):
    steps = []

    @asynccontextmanager
    async def lifespan(app):
        lastcall.current().request_stop()
        for _ in range(turns):
            await asyncio.sleep(0)
        steps.append("started")
        yield
        steps.append("exited")

    async with serving(Starlette(lifespan=lifespan)) as test:
        assert (await test.wait()).clean
    assert steps in ([], ["started", "exited"])


async def test_a_stop_that_follows_the_line_in_the_log_has_its_notice(caplog):
    def stop(record):
        if "Serving on" in record.getMessage():
            lastcall.current().request_stop()
        return True

    caplog.set_level("INFO", "lastcall")
    caplog.handler.addFilter(stop)
    try:
        async with serving(Starlette(), notice=0.2) as test:
            report = await test.wait()
    finally:
        caplog.handler.removeFilter(stop)
    assert report.phases[0].seconds >= 0.2


async def test_a_child_that_was_there_before_the_server_is_not_its_work():
    @asynccontextmanager
    async def lifespan(app):
        lastcall.current().request_stop()
        yield

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE):
        async with serving(Starlette(lifespan=lifespan)) as test:
            report = await test.wait()
    assert [each.name for phase in report.phases for each in phase.work if "cat" in each.name] == []

"""Top-level code that uses the event loop, in each way that works under some uvicorn."""

import httpx2
import pytest

from lastcall.testing import Process

APP = """
import asyncio
from starlette.responses import PlainTextResponse

async def warm_up():
    return "warm"

{top}

async def app(scope, receive, send):
    if scope["type"] == "http":
        text = await warm if asyncio.isfuture(warm) else warm
        await PlainTextResponse(text)(scope, receive, send)
"""
OWN_LOOP = (
    "loop = asyncio.get_event_loop(); warm = loop.run_until_complete(warm_up()); loop.close()"
)
WRAPPED = """
try:
    warm = asyncio.get_running_loop().create_task(warm_up())
except RuntimeError as error:
    raise ValueError("this client needs a loop") from error
"""


@pytest.mark.parametrize(
    ("top", "workers"),
    [
        ("warm = asyncio.create_task(warm_up())", 1),
        ("warm = asyncio.get_running_loop().create_task(warm_up())", 2),
        ("warm = asyncio.get_event_loop().create_task(warm_up())", 2),
        ("warm = asyncio.run(warm_up())", 2),
        (OWN_LOOP, 2),
        (WRAPPED, 1),
    ],
)
def test_an_app_may_use_a_loop_at_import(tmp_path, top, workers):
    (tmp_path / "shop.py").write_text(APP.format(top=top))
    with Process("serve", "shop:app", "--workers", workers, cwd=tmp_path) as server:
        assert httpx2.get(server.url).text == "warm"
        server.signal()
        assert server.wait() == 0, server.output


def test_any_other_failure_to_import_is_not_tried_again(tmp_path):
    (tmp_path / "shop.py").write_text("print('importing' + '!')\nraise RuntimeError('no settings')")
    with Process("serve", "shop:app", cwd=tmp_path, ready=False) as server:
        assert server.wait() == 3
    assert server.output.count("importing!") == 1

"""Whose code a file is, and what is made of source that is not what runs."""

import asyncio
import tokenize
from pathlib import Path

import pytest

from lastcall import testing
from lastcall.census.code.sources import is_app_file
from lastcall.census.family import Family
from lastcall.core.context import APP_PACKAGES

ENDLESS = "import asyncio\n\nasync def loop():\n    while True:\n        await asyncio.sleep(60)\n"


def test_an_app_that_is_installed_beside_its_libraries_is_still_the_app(tmp_path):
    site = tmp_path / "site-packages"
    for name, installer in (("shop", "pip"), ("numbers", "conda")):
        (note := site / f"{name}-1.dist-info").mkdir(parents=True)
        (note / "direct_url.json").write_text("{}")
        (note / "INSTALLER").write_text(installer)
        (note / "RECORD").write_text(f"{name}/jobs.py,sha256=,1\n")
    APP_PACKAGES.add("named_on_the_command_line")
    packages = ("shop", "named_on_the_command_line", "numbers", "broker")
    assert [is_app_file(str(site / name / "jobs.py")) for name in packages] == [True] * 2 + [
        False
    ] * 2
    assert is_app_file(str(tmp_path / "main.py")) and not is_app_file(asyncio.__file__)


@pytest.mark.parametrize(
    ("stored", "busy"),
    [
        (ENDLESS.encode(), False),
        (ENDLESS.replace("\n", "\r\n").encode("utf-8-sig"), False),
        (b"# a new release has been copied over it\n" + ENDLESS.encode(), True),
        (b"async def loop(", True),
        (b"\xff\xfe\0", True),
    ],
)
async def test_source_that_has_changed_or_cannot_be_read_leaves_a_doubt(stored, busy, tmp_path):
    (path := tmp_path / "jobs.py").write_bytes(stored)
    exec(compile(ENDLESS, str(path), "exec"), names := {})
    task = asyncio.create_task(names["loop"]())
    await asyncio.sleep(0)
    assert Family().judge(task).busy is busy
    task.cancel()


async def test_a_stop_does_not_wait_to_read_the_source_of_spawned_work(tmp_path, monkeypatch):
    opened, open_source = [], tokenize.open
    monkeypatch.setattr(tokenize, "open", lambda path: opened.append(path) or open_source(path))
    source = "import asyncio\n\nasync def job():\n    await asyncio.sleep(0.2)\n"
    spawned, bare = str(tmp_path / "spawned.py"), str(tmp_path / "bare.py")
    async with testing.running() as running:
        starts = {spawned: running.life.spawn, bare: lambda fn: asyncio.create_task(fn())}
        for path, start in starts.items():
            Path(path).write_text(source)
            exec(compile(source, path, "exec"), names := {})
            start(names["job"])
        await asyncio.sleep(0)
    assert bare in opened and spawned not in opened

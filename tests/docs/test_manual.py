"""The manual's links lead somewhere, and its examples for the drain run as they are printed."""

import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

from lastcall.core.settings import flag
from lastcall.parent.settings import Settings
from lastcall.testing import Process
from tests.docs import reference
from tests.polling import wait_until
from tests.process.support import get

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def example(page, containing):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    (block,) = (block for block in blocks if containing in block)
    return block


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), anchor


def test_the_index_lists_every_page():
    names = {str(page.relative_to(ROOT / "docs")) for page in PAGES[1:]} - {"index.md"}
    index = (ROOT / "docs/index.md").read_text()
    assert [name for name in names if f"({name})" not in index] == []


def test_the_reference_is_that_of_the_code():
    stale = [path.name for path, text in reference.pages().items() if path.read_text() != text]
    assert not stale, "run `make docs`, and commit docs/reference"


def test_every_setting_is_documented():
    page = (ROOT / "docs/reference/commands.md").read_text()
    assert [each.name for each in fields(Settings) if f"`{flag(each.name)}" not in page] == []


def test_the_lifespan_example_flushes_before_its_pool_closes(tmp_path, database_url):
    rest = f"""
from starlette.applications import Starlette
DSN, app = {database_url!r}, Starlette(lifespan=lifespan)
async def send_one_batch(db): print(await db.fetchval("SELECT 'sent'"))
async def flush_outbox(db): print(await db.fetchval("SELECT 'flushed'"))
"""
    (tmp_path / "shop.py").write_text(example("docs/python-api.md", "def lifespan") + rest)
    with Process("serve", "shop:app", cwd=tmp_path) as process:
        process.wait_for("sent\n")
        assert process.stop() == 0
    assert "flushed\n" in process.output


@pytest.mark.parametrize(("free", "status"), [(2_000_000, 200), (0, 503)])
def test_in_the_example_of_checks_the_disk_decides_and_the_database_does_not(
    free, status, tmp_path
):
    rest = f"""
from types import SimpleNamespace
from starlette.applications import Starlette
app = Starlette(lifespan=lifespan)
shutil.disk_usage = lambda path: SimpleNamespace(free={free})
class db:
    async def fetchval(query): raise OSError("down")
"""
    (tmp_path / "shop.py").write_text(example("docs/operating.md", "life.check") + rest)
    with Process("serve", "shop:app", cwd=tmp_path, ready=False) as process:
        process.wait_for("The check database is failing")
        process.wait_for("The check disk is failing" if status == 503 else "Serving on")
        url = wait_until(lambda: re.search(r"Serving on (http://[\d.:]+)", process.output))[1]
        wait_until(lambda: get(url, "/readyz").status, equals=status, timeout=10)


def test_the_job_example_stops_between_batches(tmp_path):
    rest = """
import itertools
def open_target(): return open("out", "w")
def batches():
    print("exporting")
    return itertools.repeat("")
"""
    (tmp_path / "exports.py").write_text(example("docs/python-api.md", "def export") + rest)
    with Process("run", "exports:export", cwd=tmp_path) as process:
        process.wait_for("exporting")
        assert process.stop() == 143


def test_the_examples_of_tests_pass(tmp_path):
    (tmp_path / "shop.py").write_text((ROOT / "docs/examples/fastapi_app.py").read_text())
    tests = [example("docs/python-api.md", name) for name in ("def test_the", "def test_sigterm")]
    (tmp_path / "test_shop.py").write_text("\n".join(tests))
    command = [sys.executable, "-m", "pytest", "-q", "--asyncio-mode=auto"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "2 passed" in result.stdout, result.stdout

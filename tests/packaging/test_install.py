"""What a user installs is whole: it serves stockroom with no checkout in sight."""

import os
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from uv import find_uv_bin

from lastcall.testing import Process

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.timeout(600)  # With a cold cache, PostgreSQL is downloaded.


def call(*command, **extra):
    # Inside a git hook, the first three would point git at the developer's own repository.
    hidden = {"GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE", "PYTHONPATH"}
    env = {name: value for name, value in os.environ.items() if name not in hidden}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "UV_PYTHON_DOWNLOADS": "never", **extra}
    result = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def uv(*arguments, compiler="no-such-compiler"):
    """`make test-compiled` tries a compiler that works."""
    return call(find_uv_bin(), *arguments, CC=compiler)


def built_wheel(folder):
    """uv builds it from the sdist, so a file that either one leaves out is missed.

    Its compiler is there, and fails.
    """
    uv("build", "--python", sys.executable, "--out-dir", folder, compiler="false")
    (wheel,) = folder.glob("*.whl")
    return wheel.as_uri()


def git_url(folder):
    """A repository of the working tree as it stands, whether or not that is a checkout."""
    call("git", "init", "--bare", folder)
    git = ["git", "--git-dir", folder, "--work-tree", ROOT]
    call(*git, "add", "--all")
    call(*git, "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "Test")
    return f"git+{folder.as_uri()}"


def files_in(folder):
    return {
        path.relative_to(folder): path.read_bytes()
        for package in ("lastcall", "stockroom")
        for path in (folder / package).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and path.suffix != ".pth"
    }


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_an_install_serves_stockroom_from_another_folder(tmp_path, source):
    expected = files_in(ROOT / "service")
    venv, locked, elsewhere = tmp_path / "venv", tmp_path / "locked.txt", tmp_path / "elsewhere"
    elsewhere.mkdir()
    requirement = f"lastcall[embedded] @ {source(tmp_path / 'source')}"
    # Constraints choose versions and add nothing, so an undeclared dependency is still missed.
    locked.write_text(uv("export", "--frozen", "--all-extras", "--no-emit-project", "--no-hashes"))
    uv("venv", "--python", sys.executable, venv)
    uv("pip", "install", "--python", venv, "--constraints", locked, requirement)

    (site_packages,) = venv.glob("lib/python*/site-packages")
    assert files_in(site_packages) == expected
    assert (site_packages / "lastcall.pth").is_file()
    assert {Path("lastcall/py.typed"), Path("stockroom/py.typed")} <= expected.keys()

    unset = ["PYTHONPATH", "DATABASE_URL", "STOCKROOM_DATA_DIR", "STOCKROOM_API_KEYS"]
    with Process(
        "serve",
        "stockroom:app",
        command=[str(venv / "bin/lastcall")],
        cwd=elsewhere,
        env=dict.fromkeys(unset, ""),
    ) as server:
        with httpx2.Client(base_url=server.url, trust_env=False, timeout=30) as client:
            tea = {"name": "Green tea", "price": "9.90", "stock": 5}
            assert client.put("/products/tea", json=tea).status_code == 201
            order = client.post("/orders", json={"items": [{"sku": "tea", "quantity": 2}]})
            assert (order.status_code, order.json()["total"]) == (201, "19.80")
            assert client.get("/products/tea").json()["stock"] == 3
        assert server.stop() == 0, server.output
    assert (elsewhere / "stockroom-data").is_dir()

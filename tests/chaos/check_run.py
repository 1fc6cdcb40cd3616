"""A short chaos run, which `make test-chaos` makes. It takes both cores for a minute."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.programs import need


@pytest.mark.timeout(400)
def test_nothing_is_lost_or_doubled_through_a_deploy_and_each_fault():
    need("haproxy")
    result = subprocess.run(
        [sys.executable, "-m", "tests.chaos", "--seed", "1", "--seconds", "10"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert " requests, 0 retried" in result.stdout

import random
import tempfile
from itertools import islice

import pytest

from tests.chaos import __main__ as command
from tests.chaos.ledger import Ledger
from tests.chaos.logs import Logs
from tests.chaos.run import plan

BATCH = "A batch of job 7 (x) failed"


@pytest.mark.parametrize("violations", [[], [("order lost", "7c1d")]])
def test_a_violation_fails_the_command_and_keeps_its_logs(
    violations, tmp_path, monkeypatch, capsys
):
    async def undergo(folder, **options):
        return Ledger(), violations

    monkeypatch.setattr(command, "undergo", undergo)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert command.main([]) == len(violations)
    kept = list(tmp_path.iterdir())
    assert len(kept) == len(violations)
    for folder in kept:
        assert (folder / "violations.log").read_text() == "order lost: 7c1d\n"
        assert capsys.readouterr().out.endswith(
            f"order lost (1)\n    7c1d\nThe logs and the database are kept in {folder}\n"
        )


def test_a_seed_decides_the_faults():
    first, again, other = (list(islice(plan(random.Random(seed)), 20)) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("phase", "message", "error", "timeouts", "excused"),
    [
        ("faults", BATCH, "TimeoutError", {7: 1}, True),
        ("deploys", BATCH, "TimeoutError", {}, False),
        ("deploys", BATCH, "PermanentError: the file is gone: send it", {}, False),
        ("faults", BATCH, "DeadlockDetectedError: deadlock detected", {}, False),
        ("faults", "Exception in ASGI application", "TimeoutError", {}, False),
    ],
)
def test_a_traceback_is_a_violation_unless_it_is_a_held_up_batchs(
    tmp_path, phase, message, error, timeouts, excused
):
    traceback = f"    Traceback (most recent call last):\n      File x\n    {error}\n"
    (tmp_path / "replica-1.log").write_text(f"INFO Ready\nERROR {message}\n{traceback}INFO On\n")
    logs = Logs(tmp_path, ledger := Ledger(phase=phase))
    logs.read()
    logs.read()
    violation = ("traceback in a log", f"replica-1.log: ERROR {message}")
    assert ledger.witnessed == ([] if excused else [violation])
    assert ledger.timeouts == timeouts

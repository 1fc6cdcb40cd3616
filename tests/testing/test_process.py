import os
import socket

import pytest

from tests.process.support import run, script, serve

SLEEPER = "import time; print('asleep'); time.sleep(600)"


def test_entering_raises_with_the_output_if_start_up_fails():
    with (
        pytest.raises(RuntimeError, match=r"(?s)nowhere:app` did not become ready.*not import"),
        serve(app="nowhere:app"),
    ):
        pass


def test_every_wait_is_bounded_and_says_what_it_waited_for():
    with script(SLEEPER, ready=False, timeout=0.2) as process:
        with pytest.raises(RuntimeError, match="did not become ready"):
            process.wait_ready()
        with pytest.raises(TimeoutError, match="did not print 'awake'"):
            process.wait_for("awake")
        with pytest.raises(TimeoutError, match="did not exit"):
            process.wait()
        with pytest.raises(AssertionError, match="has left no report"):
            _ = process.report


def test_waiting_for_output_ends_with_the_process():
    with script("print('once')", ready=False, timeout=600) as process:
        process.wait_for("once")
        with pytest.raises(TimeoutError, match="Its output:\nonce"):
            process.wait_for("once", count=2)


def test_leaving_the_block_kills_the_process_and_its_children():
    held, passed = os.pipe()
    with script(f"import os; os.fork(); {SLEEPER}", ready=False, pass_fds=[passed]) as process:
        os.close(passed)
        process.wait_for("asleep", count=2)
    with open(held, "rb") as pipe:
        assert pipe.read() == b""
    assert process.wait() == -9


def test_a_worker_is_ready_without_a_url_and_its_report_outlasts_the_block():
    with run("batches") as process:
        process.wait_ready()
        assert process.url == ""
        assert process.stop() == 143
    assert process.report["exit_code"] == 143


def test_the_output_holds_every_line_that_was_written_before_it_is_read():
    ours, theirs = socket.socketpair()
    code = f"""
import os
for number in range(500):
    os.read({theirs.fileno()}, 1)
    print(number)
    os.write({theirs.fileno()}, b".")
"""
    with ours, theirs, script(code, ready=False, pass_fds=[theirs.fileno()]) as process:
        ours.settimeout(60)
        for number in range(500):
            ours.sendall(b".")
            ours.recv(1)
            assert process.output.endswith(f"{number}\n")


def test_an_unfinished_line_is_in_the_output_only_once_the_process_has_ended():
    code = r"import os, time; os.write(1, b'one\r\ntwo \xff'); time.sleep(600)"
    with script(code, ready=False) as process:
        process.wait_for("one")
        assert process.output == "one\n"
    assert process.output == "one\ntwo \ufffd"

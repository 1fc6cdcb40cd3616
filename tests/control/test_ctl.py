"""`lastcall ctl` on live processes."""

import json
import os
import signal
import socket
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from lastcall import testing
from lastcall.census.status import Status
from lastcall.cli import cli
from lastcall.cli.ctl.client import Unreachable, request
from lastcall.cli.ctl.view import render
from tests.polling import wait_until
from tests.process.support import LASTCALL, get
from tests.process.test_admin import samples
from tests.workers.support import alive, lossless_load


def census(status):
    return sorted((each["name"], each["state"]) for each in status["work"] + status["idle"])


def test_the_census_is_the_same_before_a_stop_as_during_it(shop):
    def seen():
        public = json.loads(get(process.admin_url, "/status").text)
        assert not any("stack" in each for each in public["work"] + public["idle"])
        gauges = ("lastcall_in_flight", "lastcall_idle")
        values = [each.value for each in samples(process.admin_url) if each.name in gauges]
        return census(shop.status()), census(public), values

    work = [
        ("poller", "idle"),
        ("send_mail in pool mail", "busy"),
        ("shop.send_mail", "busy"),
        ("the queue of pool mail", "busy"),
    ]
    with shop.serving("--grace", "10m") as process, ThreadPoolExecutor() as pool:
        for action in ("mail", "pool", "pool", "pool"):
            shop.do(action)
        assert seen() == (work, work, [0, 4, 0, 1])
        stop = pool.submit(request, str(shop.socket), "stop", 60)
        process.wait_for("Phase tasks began")
        assert seen() == (work, work, [0, 4, 0, 1])
        text = shop.ctl("status").output
        assert "The stop is waiting for 4 tasks" in text and "in until_released" in text
        assert "stopping" in shop.ctl("cordon").output
        shop.set("release")
        assert stop.result()["clean"]
        assert process.wait() == 0
    assert not shop.socket.exists()


async def test_a_long_list_is_cut_short_but_counts_everything():
    async with testing.running() as running:
        for number in range(300):
            running.life.spawn(running.life.stop.wait, name=f"batch {number % 50}")
        work = running._runtime.part(Status).describe()["work"]
    assert (len(work), sum(each.get("count", 1) for each in work)) == (121, 300)


def test_it_answers_while_the_loop_is_blocked(shop, workers):
    def blocked():
        status = shop.status()
        found = [each["blocked"] for each in (status, *status.get("workers", ()))]
        return any(
            "hold_the_loop" in each["stack"][-2] + each["stack"][-1] for each in found if each
        )

    with shop.serving(*workers, "--grace", "3") as process, socket.socket() as client:
        client.connect(("127.0.0.1", process.port))
        client.sendall(b"GET /do/block HTTP/1.1\r\nHost: test\r\n\r\n")
        process.wait_for("blocking")
        wait_until(blocked)
        assert ("GET /do/{action}", "busy") in census(shop.status())
        assert "has been blocked for" in shop.ctl("status").output
        result = shop.ctl("stop")
        assert (result.exit_code, process.wait()) == (124, 124)
        assert "NOT cleanly" in result.output


def test_a_job_is_watched_until_it_has_gone(shop):
    with shop.launch("run", "shop:work") as process:
        watch = [*LASTCALL, "ctl", "status", "--watch", "--json", "--control", shop.socket]
        with subprocess.Popen(watch, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as watcher:
            phases = (json.loads(line)["phase"] for line in watcher.stdout)
            assert next(phases) == "running"
            for command in (["reload"], ["workers", "3"]):
                result = shop.ctl(*command)
                assert result.exit_code == 1 and "--workers 2 or more" in result.output
            process.signal()
            assert "tasks" in phases
            shop.set("release")
            assert shop.ctl("stop").exit_code in (0, 4)  # 4 if it has gone already
            watcher.stdout.read()
        assert (watcher.returncode, process.wait()) == (0, 143)


def test_on_a_terminal_a_watch_is_redrawn_and_gives_the_cursor_back(shop):
    ours, theirs = os.openpty()
    watch = [*LASTCALL, "ctl", "status", "--watch", "--control", shop.socket]
    with (
        shop.launch("run", "shop:work") as process,
        open(ours, "rb", buffering=0) as screen,
        subprocess.Popen(watch, stdout=theirs, stderr=theirs, env={"TERM": "xterm"}) as watcher,
    ):
        os.close(theirs)

        def shown_until(words):
            shown = b""
            while words not in shown:
                shown += screen.read(4096)
            return shown

        shown_until(b"A stop would wait for")
        process.signal()
        assert b"\x1b[2K" in shown_until(b"stopping (SIGTERM)")  # which erases a line
        shop.set("release")
        assert b"\x1b[?25h" in shown_until(b"The process has gone.")
    assert watcher.returncode == 0


def test_reloading_and_resizing_lose_nothing(shop):
    def pids():
        return {each["pid"] for each in shop.status()["workers"]}

    with shop.serving("--workers", 2, "--no-access-log") as process, lossless_load(process):
        first = pids()
        assert shop.ctl("workers", "1").exit_code == 0
        assert len(pids()) == 1
        assert shop.ctl("reload").exit_code == 0
        assert not any(map(alive, first))
        shop.ctl("cordon")
        assert shop.ctl("workers", "2").exit_code == 0
        assert len(pids()) == 2
        assert process.output.count("Uncordoned") == 0
        assert all(shop.do("nothing").will_close for _ in range(20))  # the new worker too
        shop.ctl("uncordon")
        shop.set("broken")
        for command in (["reload"], ["workers", "3"]):
            result = shop.ctl(*command)
            assert result.exit_code == 1 and "a bad release" in result.output


def test_a_reload_that_cuts_work_says_so(shop):
    with shop.serving("--workers", 2, "--tasks-timeout", "0.1"):
        shop.do("mail")
        result = shop.ctl("reload")
    assert result.exit_code == 1
    assert "work was lost" in result.output and "shop.send_mail" in result.output


def test_an_occupied_socket_is_refused_and_a_stale_one_replaced(shop):
    def refusal():
        result = shop.ctl("status")
        assert result.exit_code == 4
        return result.output

    assert "there is no control socket" in refusal()
    with shop.launch("run", "shop:work") as first:
        assert stat.S_IMODE(shop.socket.stat().st_mode) == 0o600
        with shop.launch("run", "shop:work", ready=False) as second:
            assert second.wait() == 3
            assert "another process is using it" in second.output
        assert shop.status()["pid"] == first.pid
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(shop.socket))
            client.sendall(b"GET / HTTP/1.1\r\n")
            assert b"one line of JSON" in client.recv(1000)
        first.signal(signal.SIGKILL)
        first.wait()
    assert "is stale" in refusal()
    shop.set("release")
    with shop.launch("run", "shop:work") as third:
        third.wait_for("Replacing the stale control socket")
        result = shop.ctl("stop")
        assert result.exit_code == 0 and "Stopped cleanly" in result.output


def test_a_file_in_the_way_is_left_alone(shop):
    shop.socket.write_text("notes")
    with shop.launch("run", "shop:work", ready=False) as process:
        assert process.wait() == 3
    assert "not a socket" in process.output and "not a socket" in shop.ctl("status").output
    assert shop.socket.read_text() == "notes"


def test_another_user_cannot_use_it(shop):
    shop.folder.chmod(0o755)
    with shop.launch("run", "shop:work"), pytest.raises(Unreachable, match="permission denied"):
        if os.geteuid():  # only root can become another, so the owner gives up its own right
            shop.socket.chmod(0o066)
            request(str(shop.socket), "status", 10)
        os.seteuid(65534)
        try:
            request(str(shop.socket), "status", 10)
        finally:
            os.seteuid(0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["status"], "--control PATH or LASTCALL_CONTROL"),
        (["workers", "0"], "not in the range"),
        (["stop", "--timeout", "soon"], "not a duration"),
    ],
)
def test_bad_usage_names_its_cause(arguments, cause):
    result = CliRunner().invoke(cli, ["ctl", *arguments], env={"LASTCALL_CONTROL": None})
    assert result.exit_code == 2 and cause in result.output


def test_a_name_cannot_steer_the_terminal():
    task = {"kind": "tasks", "name": "a\x1b[2J\nb", "state": "busy", "seconds": 4000, "stack": []}
    status = {"pid": 1, "phase": "running", "reason": None, "cordoned": False, "budget": ""}
    status |= {"checks": {}, "in_flight": {}, "work": [task, task], "idle": [], "hooks": []}
    assert render(status, stacks=False).endswith("1h06m  a\\x1b[2J b x2")

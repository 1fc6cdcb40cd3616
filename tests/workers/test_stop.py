import os
import signal
import socket
import time

import pytest

from tests.polling import wait_until
from tests.process.support import AS_PID_1, LASTCALL, LOOPS, get, in_flight, stop_pid_1, work
from tests.workers.support import alive, holder, lossless_load, pids


@pytest.mark.parametrize("loop", LOOPS)
def test_a_stop_under_load_loses_nothing_and_gives_one_report(group, loop):
    with group("--loop", loop) as process, lossless_load(process):
        workers = pids(process)
    assert [(each["pid"], each["exit_code"]) for each in process.report["workers"]] == [
        (pid, 0) for pid in workers
    ]
    assert process.output.count("lifespan closed") == 2
    assert process.output.count("Stopped cleanly") == process.output.count("Draining") == 1


def test_connections_queued_at_the_stop_are_served_and_later_ones_refused(group):
    with group() as process:
        for pid in pids(process):
            os.kill(pid, signal.SIGSTOP)
        address = ("127.0.0.1", process.port)
        queued = [socket.create_connection(address, 60) for _ in range(30)]
        process.signal()
        process.wait_for("Phase requests began")
        with pytest.raises(ConnectionRefusedError):
            for _ in range(1000):
                queued.append(socket.create_connection(address, 60))
                time.sleep(0.01)
        for sock in queued:
            sock.sendall(b"GET / HTTP/1.1\r\nHost: test\r\n\r\n")
        for pid in pids(process):
            os.kill(pid, signal.SIGCONT)
        for sock in queued:
            with sock:
                assert sock.recv(12) == b"HTTP/1.1 200"
        assert process.wait() == 0


@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_every_process_is_one_stop(group, signum):
    with group("--exit-code", "signal") as process, in_flight(process, "/until-stop") as sock:
        os.killpg(process.pid, signum)
        assert sock.recv(12) == b"HTTP/1.1 200"
        sock.close()
        assert process.wait() == 128 + signum
    assert (process.report["reason"], process.report["clean"]) == (signum.name, True)


def test_the_group_serves_through_the_notice_until_a_second_ctrl_c(group):
    with group("--notice", "5m", "--grace", "10m") as process, in_flight(process, "/forever"):
        process.signal()
        wait_until(lambda: get(process.url, "/readyz").status == 503)
        assert get(process.url, "/who").status == 200
        os.killpg(process.pid, signal.SIGINT)
        time.sleep(0.3)  # a quicker press would be taken for an echo
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == 124
    assert work(process)["GET /forever"]["worker"] == holder(process, "/forever")
    assert process.output.count("lifespan closed") == 2


def test_an_automatic_notice_lasts_while_a_worker_cannot_read_its_requests(group):
    with group("--notice", "auto", "--grace", "10m") as process:
        os.kill(frozen := pids(process)[0], signal.SIGSTOP)
        process.signal()
        process.wait_for("Draining")
        time.sleep(1.5)  # a notice that had seen no request would be over by now
        assert get(process.url, "/readyz").status == 503
        os.kill(frozen, signal.SIGCONT)
        assert process.wait() == 0


def test_a_worker_that_outlasts_the_budget_is_killed_and_named(group):
    with group("--grace", 10) as process, in_flight(process, "/hold-gil"):
        assert process.stop() == 124
        stuck = holder(process, "/hold-gil")
        assert not alive(stuck)
    death = work(process)["the process"]
    assert (death["worker"], death["outcome"]) == (stuck, "abandoned")
    assert sorted(each["exit_code"] for each in process.report["workers"]) == [0, 137]


def test_the_worst_exit_code_wins(group):
    with group() as process:
        pid = int(get(process.url, "/bad-hook").text.split()[0])
        assert process.stop() == 1
    assert f"failed: crash in worker {pid}" in process.output


def test_request_stop_in_one_worker_stops_the_group(group):
    with group() as process:
        get(process.url, "/stop")
        assert process.wait() == 0
    assert (process.report["reason"], len(process.report["workers"])) == ("the app asked", 2)
    assert f"imported in {process.pid}\n" not in process.output  # as by unpickling the app's enum


def test_an_apps_own_handler_hears_of_the_stop(group, release):
    release.write_text("handler")
    with group() as process, in_flight(process, "/forever"):
        process.signal()
        process.wait_for("own handler")


def test_workers_die_with_a_killed_supervisor(group):
    with group() as process, in_flight(process, "/hold-gil"):
        workers = pids(process)
        process.signal(signal.SIGKILL)
        wait_until(lambda: not any(map(alive, workers)))


def test_as_pid_1_it_reaps_orphans_and_stops(group):
    with group(command=(*AS_PID_1, *LASTCALL)) as process:
        orphan = get(process.url, "/orphan").text
        wait_until(lambda: get(process.url, f"/exists?{orphan}").text == "False")
        assert stop_pid_1(process) == 0


def test_a_unix_socket_is_removed(group, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "s"
    with group("--uds", path) as process, socket.socket(socket.AF_UNIX) as sock:
        assert process.reload()
        sock.connect(str(path))
        sock.sendall(b"GET /until-stop HTTP/1.1\r\nHost: test\r\n\r\n")
        process.signal()
        assert sock.recv(12) == b"HTTP/1.1 200"
        sock.close()
        assert process.wait() == 0
    assert not path.exists()


def test_a_third_ctrl_c_ends_even_a_stuck_worker(group):
    with group("--grace", "10m") as process, in_flight(process, "/hold-gil"):
        for _ in range(3):
            os.killpg(process.pid, signal.SIGINT)
            time.sleep(0.3)  # a quicker press would be taken for an echo
        assert process.wait() == 124
        wait_until(lambda: not any(map(alive, pids(process))))

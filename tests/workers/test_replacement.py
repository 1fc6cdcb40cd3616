import os
import signal
import socket
import ssl
from contextlib import closing
from http.client import HTTPSConnection

import trustme

from tests.polling import wait_until
from tests.process.support import get, in_flight
from tests.workers.support import alive, holder, lossless_load, pids


def test_reloads_under_load_lose_nothing_and_bring_the_new_code(group, release):
    with group("--notice", "0.2") as process, lossless_load(process):
        for name in ("second", "third"):
            release.write_text(name)
            assert process.reload()
            assert {get(process.url, "/who").text.split()[1] for _ in range(10)} == {name}
        assert list(map(alive, pids(process, 6))) == [False] * 4 + [True] * 2
    assert process.output.count("Reload complete") == 2


def test_a_broken_release_leaves_the_old_workers_serving(group, release):
    with group() as process, lossless_load(process):
        release.write_text("broken")
        assert not process.reload()
        process.wait_for("this release is broken (0 of 2 were replaced)")
        assert all(map(alive, pids(process)[:2]))
        release.write_text("mended")
        assert process.reload()


def test_a_new_worker_that_dies_ends_the_reload_while_an_old_one_is_left(group, release):
    with group() as process:
        first, second = pids(process)
        os.kill(first, signal.SIGSTOP)  # the reload waits for its exit
        process.signal(signal.SIGHUP)
        process.wait_for(f"replaces worker {first}")
        new = pids(process, 3)[2]
        os.kill(new, signal.SIGKILL)
        process.wait_for(f"Worker {new} was killed")
        os.kill(first, signal.SIGCONT)
        process.wait_for("Reload ")
        assert f"Reload failed: worker {new} was killed by signal 9" in process.output
        assert "(1 of 2 were replaced)" in process.output
        assert process.stop() == 0
    assert second in [each["pid"] for each in process.report["workers"]]


def test_no_text_in_a_releases_error_harms_the_supervisor(group, release):
    with group() as process:
        release.write_text("undecodable")
        assert not process.reload()
        assert process.stop() == 0


def test_a_reload_reads_the_certificate_again_and_survives_a_bad_one(group, tmp_path):
    path, old, new = tmp_path / "server.pem", trustme.CA(), trustme.CA()

    def install(authority):
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(path)

    def status(authority):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        authority.configure_trust(context)
        with closing(HTTPSConnection("127.0.0.1", process.port, context=context)) as connection:
            connection.request("GET", "/")
            return connection.getresponse().status

    install(old)
    with group("--ssl-certfile", path) as process:
        path.write_text("half a certificate")
        assert not process.reload()
        assert status(old) == 200
        install(new)
        assert process.reload()
        assert status(new) == 200
        assert process.stop() == 0


def test_a_release_that_hangs_fails_the_reload(group, release):
    with group("--worker-start-timeout", "0.5") as process:
        release.write_text("hangs")
        assert not process.reload()
        assert get(process.url, "/who").text.endswith("first")
        assert process.stop() == 0
    assert "did not start within 0.5s" in process.output


def test_an_app_that_always_starts_slowly_is_still_replaced(group, release):
    release.write_text("sluggish")
    with group("--worker-start-timeout", "0.5") as process:
        os.kill(pids(process)[0], signal.SIGKILL)
        wait_until(lambda: "replaces worker" in process.output or "not replaced" in process.output)
        assert "not replaced" not in process.output


def test_a_stop_during_a_reload_loses_nothing(group, release):
    with group() as process, lossless_load(process):
        release.write_text("hangs")
        process.signal(signal.SIGHUP)
        process.wait_for("importing")
    assert "Reload failed: the group is stopping" in process.output
    assert not any(map(alive, pids(process, 3)))


def test_a_sighup_during_a_reload_is_not_forgotten(group):
    with group() as process:
        os.killpg(process.pid, signal.SIGHUP)
        process.wait_for("Reloading")
        process.signal(signal.SIGHUP)
        process.wait_for("Reload complete", 2)
        assert len(pids(process)) == 6


def test_a_retired_worker_skips_the_notice_and_stays_ready(group):
    flags = ("--notice", "5m", "--grace", "10m", "--idle-grace", "1m", "--timeout-keep-alive", 60)
    with group(*flags) as process:
        first, second = pids(process)
        os.kill(second, signal.SIGSTOP)  # so that both connections are the first's
        with socket.create_connection(("127.0.0.1", process.port), 60) as idle:
            with in_flight(process, "/until-stop") as busy:
                assert holder(process, "/until-stop") == first
                os.kill(second, signal.SIGCONT)
                process.signal(signal.SIGHUP)
                assert busy.recv(12) == b"HTTP/1.1 200"
            idle.sendall(b"GET /readyz HTTP/1.1\r\nHost: test\r\n\r\n")
            answer = idle.recv(4096)
        assert answer.startswith(b"HTTP/1.1 200") and b"connection: close" in answer
        process.wait_for("Reload complete")


def test_a_dead_worker_is_replaced_with_growing_pauses(group, release):
    with group() as process:
        release.write_text("broken")
        dead = pids(process)[0]
        os.kill(dead, signal.SIGKILL)
        process.wait_for(f"Worker {dead} was killed by signal 9")
        process.wait_for("Trying again in 0.25s")
        process.wait_for("Trying again in 0.5s")
        assert get(process.url, "/readyz").status == 200
        release.write_text("mended")
        process.wait_for(f"replaces worker {dead}")
        assert process.stop() == 0


def test_a_critical_crash_or_a_sigterm_replaces_only_that_worker(group):
    with group() as process, lossless_load(process):
        crashed = int(get(process.url, "/crash").text.split()[0])
        process.wait_for(f"replaces worker {crashed}")
        process.wait_for(f"Worker {crashed}: Stopped NOT cleanly")
        other = pids(process, 3)[-1]
        os.kill(other, signal.SIGTERM)
        process.wait_for(f"Worker {other}: Stopped cleanly")


def test_the_request_limit_recycles_workers_without_loss(group):
    with group("--limit-max-requests", 50) as process, lossless_load(process):
        process.wait_for("(--limit-max-requests was reached), exit code 0", 3)


def test_connections_that_no_worker_could_take_are_reported(group, release):
    with group() as process:
        release.write_text("hangs")
        for pid in pids(process)[:2]:
            os.kill(pid, signal.SIGKILL)
        process.wait_for("importing", 2)
        with socket.create_connection(("127.0.0.1", process.port)) as sock:
            sock.sendall(b"GET / HTTP/1.1\r\n\r\n")
            assert process.stop() == 124
    assert "skipped: a connection that no worker was left to accept" in process.output

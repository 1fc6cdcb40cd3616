"""An answer runs to its end, a subscription is closed last, and what may be either is `unsure`."""

import http.client
import json
import os
import shlex
import signal
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from lastcall.drill.replicas.child import reserved_port
from tests.asgi.apps import streams
from tests.asgi.apps.streams import shapes_of
from tests.benchmarks.soak.launcher import Server, launcher
from tests.server.wire import PATIENCE, ROOT

QUICK = ("--stream-grace=0.2", "--unsure-wait=0.2", "--close-spread=0")
WHOLE, BROKEN, RESTART = "whole", "broken", 1012


class Stop(NamedTuple):
    verdict: str
    seconds: float
    endings: dict  # by path: whether its client got the last word, and how it ended
    work: list


def read_socket(port, path, began):
    said = ""
    with connect(f"ws://127.0.0.1:{port}{path}", proxy=None, max_queue=None) as socket:
        socket.send("begin")
        with suppress(ConnectionClosed):
            while True:
                said += socket.recv(PATIENCE)
                began.set()
    return "last" in said, socket.close_code


def read_stream(port, target, began):
    method, _, path = target.rpartition(" ")
    said = b""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
        connection.request(method or "GET", path)
        response = connection.getresponse()
        try:
            while part := response.read1():
                said += part
                began.set()
        except (http.client.IncompleteRead, ConnectionResetError):
            return b"last" in said, BROKEN
    return b"last" in said, WHOLE


@pytest.fixture(scope="module")
def stop():
    def stop(paths, *flags, app="streams:app"):
        """Opens each path, and stops the server once all have spoken."""
        with tempfile.TemporaryDirectory() as folder, reserved_port() as port:
            own = [
                "--no-access-log",
                f"--app-dir={ROOT}",
                f"--port={port}",
                "--report=report",
                *QUICK,
                *flags,
            ]
            server = Server(address, folder, ["serve", f"tests.asgi.apps.{app}", *own], {})
            with ThreadPoolExecutor(len(paths)) as threads, server:
                server.wait_ready()
                began, clients = {path: threading.Event() for path in paths}, {}
                for path in paths:
                    read = read_socket if "Sockets/" in path else read_stream
                    clients[path] = threads.submit(read, port, path, began[path])
                assert all(each.wait(PATIENCE) for each in began.values()), server.output
                os.kill(server.pid, signal.SIGTERM)
                server.wait()
            assert "Traceback" not in server.output, server.output
            report = json.loads(Path(folder, "report").read_text())
        endings = {path: client.result() for path, client in clients.items()}
        work = [entry for phase in report["phases"] for entry in phase["work"]]
        return Stop(report["verdict"], report["seconds"], endings, work)

    with launcher() as address:
        yield stop


def each_alone(stop, paths, *flags, **keywords):
    """Or one would keep another open."""
    with ThreadPoolExecutor(6) as threads:
        stops = threads.map(lambda path: stop([path], *flags, **keywords), paths)
        return {
            path: (each.verdict, *each.endings[path])
            for path, each in zip(paths, stops, strict=True)
        }


def paths_of(how, *groups):
    return [f"{how}/{shape}" for group in groups for shape in shapes_of(group)]


@pytest.mark.parametrize("app", ["streams:app", "streams:layered"])
def test_an_idle_subscription_is_closed_and_is_no_loss(stop, app):
    paths = [
        *paths_of("/events", streams.Endless, streams.Listening),
        *paths_of("/library", streams.Endless, streams.Listening),
        *paths_of("/lines", streams.Endless),
    ]
    stopped = stop(paths, "--grace=60", app=app)
    assert stopped.endings == dict.fromkeys(paths, (False, WHOLE))
    assert stopped.verdict == "clean", stopped.work
    assert stopped.seconds < 20


def test_an_idle_socket_is_closed_and_is_no_loss(stop):
    paths = paths_of("", streams.IdleSockets)
    stopped = stop(paths, "--grace=60")
    assert stopped.endings == dict.fromkeys(paths, (False, RESTART))
    assert stopped.verdict == "clean", stopped.work
    assert stopped.seconds < 20


@pytest.mark.parametrize(
    ("how", "app"), [("/events", "app"), ("/lines", "app"), ("/library", "layered")]
)
def test_an_answer_runs_to_its_end_however_long_it_is_silent(stop, how, app):
    paths = paths_of(how, streams.Answers)
    stops = each_alone(stop, paths, "--stream-grace=0.3", app=f"streams:{app}")
    assert stops == dict.fromkeys(paths, ("clean", True, WHOLE))


def test_a_backlog_that_outlasts_the_deadline_is_not_called_clean(stop):
    path = "/events/Answers/endless_with_a_backlog"
    stopped = stop([path], "--requests-timeout=1")
    assert (stopped.verdict, stopped.endings[path]) == ("unsure", (False, BROKEN))


def test_the_hint_settles_a_stream_as_it_is_printed(stop):
    paths = ["/events/Undecided/polls"]
    (entry,) = (each for each in stop(paths, "--grace=3").work if each["outcome"] == "unsure")
    assert stop(paths, *shlex.split(entry["hint"].partition(" add ")[2])).verdict == "clean"


def test_a_socket_stays_open_until_its_answer_is_sent(stop):
    paths = paths_of("", streams.BusySockets)
    stops = each_alone(stop, paths, "--stream-grace=0.3")
    assert stops == dict.fromkeys(paths, ("clean", True, RESTART))


def test_a_subscription_stays_open_while_another_request_runs(stop):
    paths = ["/events/Endless/hears_of_another", "/events/Answers/tells_another"]
    assert stop(paths).endings == dict.fromkeys(paths, (True, WHOLE))


@pytest.mark.parametrize("name", ["stop_export", "cancel_export", "receive"])
def test_no_name_of_the_apps_is_evidence(stop, name):
    paths = ["/events/Endless/relays", "/events/Answers/progress", "/BusySockets/inline"]
    stopped = stop(paths, "--factory", app=f"renamed:{name}")
    assert stopped.verdict == "clean", stopped.work
    assert [*stopped.endings.values()] == [(False, WHOLE), (True, WHOLE), (True, RESTART)]


def test_what_may_have_been_an_answer_is_unsure_and_cannot_pass_for_whole(stop):
    paths = [*paths_of("/events", streams.Undecided), "/lines/Undecided/polls"]
    stopped = stop(paths, "--requests-timeout=0.5")
    assert stopped.endings == dict.fromkeys(paths, (False, BROKEN))
    doubts = [entry for entry in stopped.work if entry["outcome"] == "unsure"]
    assert (stopped.verdict, len(doubts)) == ("unsure", 3)
    assert all("--close-streams" in entry["hint"] and entry["stack"] for entry in doubts)


def test_the_flag_that_the_hint_names_settles_it(stop):
    stopped = stop(paths_of("/lines", streams.Undecided), "--close-streams=/lines/*")
    assert (stopped.verdict, {*stopped.endings.values()}) == ("clean", {(False, WHOLE)})


def test_an_answer_for_which_there_is_no_time_is_never_called_clean(stop):
    paths = paths_of("/events", streams.Answers) + paths_of("", streams.BusySockets)
    stops = each_alone(stop, paths, "--requests-timeout=0.1")
    lost = {path: verdict for path, (verdict, whole, _) in stops.items() if not whole}
    assert lost and "clean" not in lost.values(), lost

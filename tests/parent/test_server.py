"""`lastcall.Server`, wherever a `uvicorn.Server` may stand."""

import asyncio
import contextlib
import re
import signal
import socket
import threading

import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

import lastcall
from lastcall.testing import Process
from tests.parent.support import APPS, PYTHON, said
from tests.polling import until, wait_until
from tests.process.support import get, in_flight


def shop(steps):
    async def save():
        await asyncio.sleep(0.2)
        steps.append("saved")

    async def order(request):
        steps.append(asyncio.create_task(save()))
        return PlainTextResponse(request.state.name)

    @contextlib.asynccontextmanager
    async def lifespan(app):
        yield {"name": "shop"}
        steps[:] = [*(each for each in steps if isinstance(each, str)), "closed"]

    return Starlette(routes=[Route("/", order)], lifespan=lifespan)


def make(steps, kind=lastcall.Server, port=0, **settings):
    return kind(uvicorn.Config(shop(steps), port=port, log_config=None), **settings)


def url(server):
    return f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"


async def order(server):
    await until(lambda: server.started)
    assert (await asyncio.to_thread(get, url(server), "/")).text == "shop"


@contextlib.contextmanager
def program(way, **env):
    with Process(
        command=(PYTHON, "shop.py", way, "ours"), cwd=APPS, env=env, ready=False
    ) as process:
        process.wait_for("Uvicorn running on")
        process.url = re.findall(r"Uvicorn running on (\S+)", process.output)[0]
        yield process


async def test_should_exit_drains_and_leaves_the_program_as_it_was():
    server, handler = make(steps := []), signal.getsignal(signal.SIGTERM)
    bystander = asyncio.create_task(asyncio.sleep(600))
    serving = asyncio.create_task(server.serve())
    await order(server)
    assert server.exit_code is None
    server.should_exit = True
    await serving
    assert (steps, server.exit_code, server.report.clean) == (["saved", "closed"], 0, True)
    assert signal.getsignal(signal.SIGTERM) == handler and bystander.cancel()


async def test_two_share_a_loop_and_stop_apart():
    first, second = make(one := []), make(two := [])
    tasks = [asyncio.create_task(each.serve()) for each in (first, second)]
    await order(first)
    first.should_exit = True
    await tasks[0]
    await order(second)
    second.handle_exit(signal.SIGTERM, None)
    await tasks[1]
    assert one == two == ["saved", "closed"]
    assert (first.report.clean, second.report.clean, second.report.reason) == (
        True,
        True,
        "SIGTERM",
    )


async def test_its_connections_can_be_counted_until_it_is_to_exit():
    serving = asyncio.create_task((server := make([])).serve())
    await until(lambda: server.started)
    connections, address = server.server_state.connections, server.servers[0].sockets[0]
    with socket.create_connection(address.getsockname()):
        with socket.create_connection(address.getsockname()):
            await until(lambda: len(connections) == len(set(connections)) == 2)
            assert connections - set() == set() | connections == connections.copy()
        await until(lambda: len(connections) == 1)
        server.should_exit = True
        assert not connections
    await serving


async def test_a_cancellation_drains_first():
    serving = asyncio.create_task((server := make(steps := [])).serve())
    await order(server)
    serving.cancel()
    with pytest.raises(asyncio.CancelledError):
        await serving
    assert steps == ["saved", "closed"]


async def test_force_exit_cuts_the_work_and_says_so():
    serving = asyncio.create_task((server := make(steps := [])).serve())
    await order(server)
    server.should_exit = server.force_exit = True
    await serving
    assert (steps, server.exit_code) == (["closed"], 124)


async def test_its_steps_may_be_called_one_by_one_on_a_given_socket():
    server = make(steps := [])
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        await server.startup([sock])
        await order(server)
        await server.shutdown([sock])
    assert steps == ["saved", "closed"]


def test_a_subclass_in_a_thread_keeps_its_ticks():
    class Fixture(lastcall.Server):
        def install_signal_handlers(self):
            pass

        async def on_tick(self, counter):
            return bool(steps) or await super().on_tick(counter)

    server = make(steps := [], Fixture)
    (thread := threading.Thread(target=server.run)).start()
    wait_until(lambda: server.started)
    get(url(server), "/")
    thread.join()
    assert (steps, server.exit_code) == (["saved", "closed"], 0)


def test_a_port_in_use_exits_as_under_uvicorn():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SystemExit, match="3"):
        (server := make(steps := [], port=taken.getsockname()[1])).run()
    assert (steps, server.started, server.exit_code) == (["closed"], False, 3)


def test_a_bad_keyword_is_refused_at_once():
    with pytest.raises(lastcall.SettingsError, match="graze"):
        make([], graze=1)


@pytest.mark.parametrize(
    ("way", "expected"),
    [("serve", ["saved", "closed", "returned"]), ("gather", ["saved", "consumed", "closed"])],
)
def test_after_a_signal_the_program_runs_on_until_it_rests(way, expected):
    with program(way) as process:
        get(process.url, "/order")
        assert process.stop() == 0, process.output
    assert (said(process), process.report["clean"]) == (expected, True)


@pytest.mark.parametrize("way", ["serve", "gather"])
def test_a_program_does_not_exit_0_after_a_loss(way):
    with program(way, LASTCALL_REQUESTS_TIMEOUT="50ms") as process, in_flight(process, "/hang"):
        get(process.url, "/order")
        assert process.stop() == 124
    assert process.output.count("Stopped NOT cleanly") == 1


def test_a_signal_drains_the_server_in_another_thread_too():
    with program("two") as process:
        assert process.stop() == 0, process.output
    assert said(process).count("closed") == process.output.count("Stopped cleanly") == 2

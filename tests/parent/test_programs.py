"""What a program does around its server goes as it would under uvicorn."""

import json
import os
import shlex
import signal
import subprocess
import textwrap

import pytest

from lastcall.testing import Process
from tests.parent.support import APPS, PYTHON, UVICORN, said, serve, under_exec
from tests.polling import wait_until
from tests.process.support import LASTCALL, get, in_flight, outcomes
from tests.workers.support import alive

SHELL = shlex.join(UVICORN)
HEAD = """
import asyncio, atexit, multiprocessing, os, signal, socket, subprocess, threading, time
import uvicorn
from shop import say

def server(**keywords):
    return uvicorn.Server(uvicorn.Config("shop:app", port=0, **keywords))

def in_a_thread(own):
    threading.Thread(target=own.run, daemon=True).start()
    while not own.started:
        time.sleep(0.01)
    return own.servers[0].sockets[0].getsockname()
"""


def program(code, **keywords):
    return under_exec(PYTHON, "-c", HEAD + textwrap.dedent(code), **keywords)


@pytest.mark.parametrize(
    "code",
    [
        """
        async def main():
            await asyncio.gather(server().serve(), server().serve())
        asyncio.run(main())
        """,
        """
        threads = [threading.Thread(target=server().run) for _ in range(2)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        """,
    ],
    ids=["on one loop", "in two threads"],
)
def test_two_servers_do_not_wait_for_each_other(code):
    with program(code) as process:
        process.wait_for("Serving on", 2)
        get(process.url, "/order")
        assert process.stop() == 0, process.output
    assert sorted(said(process)) == ["closed", "closed", "saved"]
    assert process.report["verdict"] == "clean", process.output


def test_a_forked_server_leaves_its_parents_exit_handlers_alone():
    code = """
        atexit.register(say, "returned")
        child = multiprocessing.get_context("fork").Process(target=server().run)
        child.start()
        child.join()
        say("consumed")
    """
    with program(code) as process:
        os.kill(int(get(process.url, "/order").text), signal.SIGTERM)
        assert process.wait() == 0, process.output
    assert said(process) == ["saved", "closed", "consumed", "returned"]


@pytest.mark.parametrize(
    "code",
    [
        """
        try:
            asyncio.run(server().serve())
        except KeyboardInterrupt:
            say("returned")
        """,
        """
        try:
            uvicorn.run("shop:app", port=0)
        finally:
            subprocess.run("sleep 1; echo returned", shell=True)
        """,
    ],
    ids=["in its handler of Ctrl-C", "in a child"],
)
def test_the_programs_cleanup_runs_to_its_end(code):
    with program(code) as process:
        process.signal(signal.SIGINT)
        assert process.wait() == 0, process.output
    assert (said(process), process.report["verdict"]) == (["closed", "returned"], "clean")


def test_a_program_that_is_ended_as_it_waits_for_a_child_is_unsure():
    code = """
        in_a_thread(server())
        subprocess.run(["sh", "-c", "echo waiting; exec cat"], stdin=os.pipe()[0])
    """
    with program(code, flags=("--unsure-wait", 0.2)) as process:
        process.wait_for("waiting\n")
        assert process.stop() == 0, process.output
    assert outcomes(process)["the program"] == "unsure"


@pytest.mark.parametrize(("path", "code"), [("/slow", 0), ("/hang", 124)])
def test_a_program_that_exits_beside_its_server_loses_only_what_is_in_flight(path, code):
    source = f"""
        import shop
        async def slow(request):
            await asyncio.sleep(0.7)
            return shop.PlainTextResponse("")
        shop.app.add_route("/slow", slow)
        client = socket.create_connection(in_a_thread(server()))
        client.sendall(b"GET {path} HTTP/1.1\\r\\nHost: test\\r\\n\\r\\n")
        client.settimeout({60 if path == "/slow" else 0.2})
        try:
            client.recv(1)
        except TimeoutError:
            pass
    """
    with program(source, ready=False) as process:
        assert process.wait() == code, process.output


def test_a_server_that_stopped_long_ago_has_not_spent_the_grace():
    code = """
        in_a_thread(own := server())
        own.should_exit = True
        while not own.report:
            time.sleep(0.01)
        time.sleep(3)
        subprocess.Popen(["sleep", "600"])
    """
    with program(code, flags=("--grace", 3), ready=False) as process:
        assert process.wait() == 0, process.output


def test_a_server_that_is_started_and_stopped_by_hand_is_not_kept_waiting():
    code = """
        async def main():
            own, stop = server(), asyncio.Event()
            own.config.load()
            own.lifespan = own.config.lifespan_class(own.config)
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
            await own.startup()
            await stop.wait()
            await own.shutdown()
            say("returned")
        asyncio.run(main())
    """
    with program(code, flags=("--grace", 600)) as process:
        assert process.stop() == 0, process.output
    assert said(process) == ["closed", "returned"]


def test_a_server_that_was_left_to_uvicorn_makes_the_stop_unsure():
    code = """
        from uvicorn.protocols.http.h11_impl import H11Protocol
        in_a_thread(server(http=type("Own", (H11Protocol,), {"__module__": "own"})))
        server().run()
    """
    with program(code) as process:
        assert process.stop() == 0, process.output
    assert outcomes(process)["a server with an HTTP protocol of its own"] == "unsure"
    assert "NOT cleanly" not in process.output


def test_one_that_is_left_to_uvicorn_during_the_stop_is_no_loss():
    code = """
        from uvicorn.protocols.http.h11_impl import H11Protocol
        class Own(H11Protocol): pass
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        say("waiting")
        signal.sigwait([signal.SIGTERM])
        (own := server(http=Own)).should_exit = True
        own.run()
    """
    with program(code, ready=False) as process:
        process.wait_for("waiting")
        assert process.stop() == 0, process.output
    assert process.report["verdict"] == "unsure" and "protocol of its own" in process.output


def test_a_spawned_child_that_imports_uvicorn_dies_at_terminate(tmp_path):
    (script := tmp_path / "spawner.py").write_text(
        "import multiprocessing, signal, uvicorn\n"
        "def show():\n"
        "    print(signal.getsignal(signal.SIGTERM) is signal.SIG_DFL)\n"
        "if __name__ == '__main__':\n"
        "    multiprocessing.get_context('spawn').Process(target=show).start()\n"
    )
    with under_exec(PYTHON, script, ready=False) as process:
        assert (process.wait(), process.output) == (0, "True\n")


def test_uvloop_in_another_thread_does_not_crash_the_exit():
    code = """
        import ctypes, uvloop
        async def tick():
            while True:
                await asyncio.sleep(1)
        threading.Thread(target=uvloop.run, args=[tick()], daemon=True).start()
        libc = ctypes.CDLL(None)  # as a library does that is slow to clean up after Python
        libc.__cxa_atexit(libc.usleep, ctypes.c_void_p(1_200_000), None)
        server().run()
    """
    with program(code) as process:
        assert process.stop() == 0, process.output


def test_a_sidecar_has_its_time_though_the_script_became_the_server():
    sidecar = "(trap 'sleep 1.5; echo returned; exit' TERM; while :; do sleep 0.02; done) &"
    with under_exec("sh", "-c", f"{sidecar} exec {SHELL}") as process:
        assert process.stop() == 0, process.output
    assert said(process) == ["closed", "returned"]


@pytest.mark.parametrize("quit", ["--default-signal=QUIT", "--ignore-signal=QUIT"])  # as after `&`
def test_a_script_gets_to_its_trap_though_it_waits_for_another_command(quit):
    script = f"trap 'echo returned; exit 0' TERM; {SHELL} & tail -f /dev/null"
    arguments, command = ("--grace", 600, "--", "bash", "-c", script), ("env", quit, *LASTCALL)
    with Process("exec", *arguments, command=command, cwd=APPS) as process:
        assert process.stop() == 0, process.output
    assert said(process) == ["closed", "returned"]


def test_a_shell_that_the_platform_signals_first_is_no_failure():
    with under_exec("sh", "-c", f"echo $$; {SHELL}; true") as process:
        get(process.url, "/order")
        os.kill(int(process.output.split()[0]), signal.SIGTERM)
        assert process.wait() == 0, process.output
    assert (said(process), process.report["reason"]) == (["saved", "closed"], "SIGTERM")


@pytest.mark.parametrize("start", ["{} & SERVER", "{} & exec SERVER"])
def test_a_child_that_ignores_sighup_does_not_keep_the_server_up(start):
    script = start.format("nohup sleep 600").replace("SERVER", SHELL)
    with under_exec("sh", "-c", script, command=("env", "--default-signal", *LASTCALL)) as process:
        process.signal(signal.SIGHUP)
        assert process.wait() == 0, process.output


def test_ctrl_c_spares_a_browser_that_the_app_has_opened():
    code = """
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        say(subprocess.Popen(["sleep", "60"], start_new_session=True, **quiet).pid)
        server().run()
    """
    with program(code) as process:
        (browser,) = map(int, filter(str.isdigit, process.output.splitlines()))
        process.signal(signal.SIGINT)
        assert process.wait() == 0, process.output
        assert alive(browser)
    if alive(browser):
        os.kill(browser, signal.SIGKILL)


def test_a_sitecustomize_that_comes_first_does_not_hide_the_server(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('interrupted')")
    with under_exec("sh", "-c", f"PYTHONPATH={tmp_path}:$PYTHONPATH {SHELL}") as process:
        get(process.url, "/order")
        assert process.stop() == 0, process.output
    assert said(process) == ["interrupted", "saved", "closed"]


def test_a_real_time_signal_reaches_the_apps_handler():
    code = "signal.signal(signal.SIGRTMIN, lambda *_: say('interrupted')); server().run()"
    with program(code) as process:
        process.signal(signal.SIGRTMIN)
        process.wait_for("interrupted")
        assert process.stop() == 0


def test_an_earlier_report_does_not_pass_for_that_of_a_killed_run(tmp_path):
    flags = ("--report", path := tmp_path / "report.json", "--admin-port", 0)
    with serve(*flags) as process:
        process.stop()
    with serve(*flags) as process, in_flight(process, "/hang"):
        assert "lastcall_previous_stop_clean 1.0" in get(process.admin_url, "/metrics").text
        server = int(get(process.url, "/order").text)
        process.signal(signal.SIGKILL)
        wait_until(alive, server, equals=False)
    assert json.loads(path.read_text())["stale"]
    with serve(*flags) as process:
        assert "lastcall_previous_stop_clean 0.0" in get(process.admin_url, "/metrics").text
        process.stop()
    assert "stale" not in json.loads(path.read_text())


def test_a_job_whose_output_has_no_reader_fails(tmp_path):
    (tmp_path / "job.py").write_text("def main(life):\n    print('x' * 100_000, flush=True)")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as output:
        command = [*LASTCALL, "run", "job:main"]
        done = subprocess.run(
            command, cwd=tmp_path, stdout=output, stderr=subprocess.PIPE, timeout=60
        )
    assert done.returncode == 1 and b"BrokenPipeError" in done.stderr


def test_an_ignored_task_is_ignored_with_what_it_waits_for():
    code = """
        async def one():
            await asyncio.sleep(500)
            say("saved")
        async def many():
            await asyncio.gather(one(), one())
        async def main():
            task = asyncio.create_task(many())
            await server().serve()
        asyncio.run(main())
    """
    with program(code, flags=("--ignore-tasks", "many")) as process:
        assert process.stop() == 0, process.output
    assert process.report["clean"], process.output


BEGUN_BY_A_REQUEST = {
    "a sleep whose callback is work": """
        task = asyncio.create_task(asyncio.sleep(1))
        task.add_done_callback(lambda _: say("saved"))
    """,
    "a library's poll": """
        due = time.monotonic() + 1
        status = lambda: time.monotonic() > due and (say("saved") or "done")
        task = asyncio.create_task(broker["wait_for_job"](status))
    """,
}


@pytest.mark.parametrize("kind", BEGUN_BY_A_REQUEST)
def test_work_that_a_request_began_is_waited_for_though_no_app_code_runs_it(kind):
    code = f"""
    import runpy, shop
    broker = runpy.run_path("../../census/site-packages/broker.py")
    async def later(request):
        {BEGUN_BY_A_REQUEST[kind]}
        shop.kept.append(task)
        return shop.PlainTextResponse("")
    shop.app.add_route("/later", later)
    server().run()
    """
    with program(code) as process:
        get(process.url, "/later")
        assert process.stop() == 0, process.output
    assert said(process) == ["saved", "closed"]

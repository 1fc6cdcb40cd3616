"""An app that starts child processes in every way there is."""

import asyncio
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from blocking import say

WAYS = ["fork", "spawn", "forkserver", "subprocess", "posix_spawn", "system", "loop"]
GO = Path(os.environ["GO"])
WAIT = f"echo child $$ waits; while [ ! -e {GO} ]; do sleep 0.02; done"
kept = []


def wait():
    say(f"child {os.getpid()} waits")
    while not GO.exists():
        time.sleep(0.02)
    return 0


def ignore_signals():
    for signum in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signum, signal.SIG_IGN)
    wait()


async def work_in(way):
    """Returns the child's exit code."""
    if way == "loop":
        return await (await asyncio.create_subprocess_shell(WAIT)).wait()
    if way == "subprocess":
        return await asyncio.to_thread(subprocess.call, WAIT, shell=True)
    if way == "system":
        return await asyncio.to_thread(os.system, WAIT)
    if way == "posix_spawn":
        pid = os.posix_spawnp("sh", ["sh", "-c", WAIT], os.environ)
        return (await asyncio.to_thread(os.waitpid, pid, 0))[1]
    kept.append(pool := ProcessPoolExecutor(1, multiprocessing.get_context(way)))
    return await asyncio.wrap_future(pool.submit(wait))


async def terminated():
    # First, so that the children's group is made while uvloop has pipes open for this child.
    await (await asyncio.create_subprocess_exec("true", preexec_fn=os.setsid)).wait()
    codes = []
    for way in ("fork", "spawn"):
        child = multiprocessing.get_context(way).Process(target=time.sleep, args=[600])
        child.start()
        child.terminate()
        child.join()
        codes.append(child.exitcode)
    child = await asyncio.create_subprocess_exec("sleep", "600")
    child.kill()
    codes.append(await child.wait())
    for options in ({"start_new_session": True}, {"preexec_fn": os.setsid}, {"process_group": 0}):
        child = subprocess.Popen(["sleep", "600"], **options)
        os.killpg(child.pid, signal.SIGTERM)
        codes.append(child.wait())
    return codes


async def answer(path):
    match path:
        case "/work":
            return await asyncio.gather(*map(work_in, WAYS))
        case "/terminate":
            return await terminated()
        case "/leave":
            kept.append(multiprocessing.get_context("fork").Process(target=ignore_signals))
            kept[-1].start()
            kept.append(subprocess.Popen(f"({WAIT}) & wait", shell=True))
            kept.append(await asyncio.create_subprocess_shell(WAIT))
        case "/detach":
            kept.append(subprocess.Popen(WAIT, shell=True, start_new_session=True))
        case "/orphan":
            kept.append(subprocess.Popen("exit 7", shell=True))
            if not (pid := os.fork()):
                os._exit(8)
            kept.append(pid)
            return int(subprocess.check_output("sleep 0.1 >/dev/null & echo $!", shell=True))
        case "/statuses":
            return [kept[0].wait(), os.waitstatus_to_exitcode(os.waitpid(kept[1], 0)[1])]
        case "/blocked":
            child = await asyncio.create_subprocess_shell("sleep 0.1; exit 9")
            time.sleep(1.5)
            return await asyncio.wait_for(child.wait(), 10)
        case "/terminal":
            command = ["sh", "-c", "stty -echo; stty echo; exit 0"]
            child = await asyncio.create_subprocess_exec(*command, stderr=subprocess.DEVNULL)
            return [await child.wait(), subprocess.call(command, stdin=sys.stdin)]
        case "/forever":
            await asyncio.Event().wait()
        case _:
            return os.path.exists(f"/proc{path}")
    return None


async def app(scope, receive, send):
    assert scope["type"] == "http"
    say(f"entered {scope['path']}")
    body = str(await answer(scope["path"])).encode()
    headers = [(b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})

"""Starts every shape, and prints what the rule says of each. The threads end with the process."""

import asyncio
import json
import multiprocessing
import os
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

from lastcall.census.snapshot import Snapshot
from lastcall.census.verdicts import Born

from . import buffers, consumers, families, loops, rare, sceptics, spellings  # noqa: F401
from .table import SHAPES


def start(function):
    made = function()
    if isinstance(made, threading.Thread):
        made.start()
        return made
    return asyncio.create_task(made)


def is_asleep(thread):
    with open(f"/proc/self/task/{thread.native_id}/stat") as stat:
        return stat.read().rpartition(") ")[2].startswith("S")


async def all_are_suspended():
    places, end = [], time.monotonic() + 30
    while time.monotonic() < end:
        await asyncio.sleep(0.01)
        snapshot = Snapshot()
        everything = [*asyncio.all_tasks() - {asyncio.current_task()}, *snapshot.threads]
        places.append({each: [f.f_lasti for f in snapshot.frames(each)] for each in everything})
        if places[-10:] == places[-1:] * 10 and all(map(is_asleep, snapshot.threads)):
            return
    raise TimeoutError


async def main():
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(20))
    members = [start(shape["start"]) for shape in SHAPES]
    await all_are_suspended()
    snapshot, answers = Snapshot(), []
    for shape, member in zip(SHAPES, members, strict=True):
        said = snapshot.judge(member, Born[shape["born"]]).state.name
        said = said if snapshot.frames(member) else "ENDED"
        answers.append([shape["start"].__name__, said, shape["expected"]])
    print(json.dumps(answers), flush=True)
    os._exit(0)


def crash(*error):
    traceback.print_exception(*error)
    os._exit(1)


sys.excepthook = crash
multiprocessing.set_start_method("fork")  # its semaphores have no names for the exit to leak
__import__(sys.argv[1]).run(main())

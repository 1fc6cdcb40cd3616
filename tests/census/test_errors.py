"""An error in a stop counts though no look had found the work, unless it came at a loop's rest."""

import asyncio
import queue
import threading

import pytest

from tests.core.virtual_time import drain, in_virtual_time, make_life, outcomes

pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")


def save():
    raise ValueError("boom")


def consume_a_bad_item():
    (inbox := queue.Queue()).put("not a number")
    while True:
        item = inbox.get()
        print(int(item))


def consume_nothing():
    inbox = queue.Queue()
    try:
        while True:
            item = inbox.get(timeout=0)
            print(int(item))
    finally:
        print("closed")


def run_in_a_thread(target):
    thread = threading.Thread(target=target, name="worker")
    thread.start()
    thread.join()


@pytest.mark.parametrize(
    ("target", "ignored", "expected"),
    [
        (save, (), (1, "failed")),
        (consume_a_bad_item, (), (1, "failed")),
        (consume_nothing, (), (0, None)),
        (save, ("worker",), (0, None)),
    ],
)
@in_virtual_time
async def test_a_thread_that_raises_in_the_notice(target, ignored, expected):
    life = make_life(notice=5, ignore_tasks=ignored)
    asyncio.get_running_loop().call_later(1, run_in_a_thread, target)
    report = await drain(life)
    assert (report.exit_code, outcomes(report).get("thread worker")) == expected


@in_virtual_time
async def test_a_thread_that_raised_before_the_stop_is_not_the_stops():
    life = make_life()
    run_in_a_thread(save)
    assert (await drain(life)).clean


async def handle_lines(reader):
    while True:
        line = await reader.readline()
        print(int(line))


async def in_a_group(reader):
    async with asyncio.TaskGroup() as group:
        group.create_task(handle_lines(reader))


@pytest.mark.parametrize("consumer", [handle_lines, in_a_group])
@pytest.mark.parametrize(
    ("event", "read", "expected"),
    [
        (lambda reader: reader.feed_data(b"not a number\n"), False, (1, "failed")),
        (lambda reader: reader.feed_data(b"not a number\n"), True, (0, None)),
        (lambda reader: reader.set_exception(ConnectionResetError()), False, (0, None)),
    ],
    ids=["at work", "read by its owner", "at rest"],
)
@in_virtual_time
async def test_a_lifespans_task_that_raises_in_the_notice(consumer, event, read, expected):
    life, reader = make_life(notice=5), asyncio.StreamReader()
    context = life._runtime.untracked.context()
    task = asyncio.create_task(consumer(reader), name="consumer", context=context)
    asyncio.get_running_loop().call_later(1, event, reader)
    if read:
        asyncio.get_running_loop().call_later(2, task.exception)
    report = await drain(life)
    assert (report.exit_code, outcomes(report).get("consumer")) == expected
    assert task.exception()


@pytest.mark.parametrize("where", ["in a sibling", "in the group's body"])
@in_virtual_time
async def test_an_error_at_rest_that_cuts_other_work_of_its_group_is_a_loss(where):
    life, reader = make_life(notice=5), asyncio.StreamReader()

    async def work():
        await asyncio.sleep(3)
        print("saved")

    async def both():
        async with asyncio.TaskGroup() as group:
            group.create_task(handle_lines(reader))
            if where == "in a sibling":
                group.create_task(work())
            else:
                await work()

    task = asyncio.create_task(both(), context=life._runtime.untracked.context())
    asyncio.get_running_loop().call_later(1, reader.set_exception, ConnectionResetError())
    report = await drain(life)
    assert task.exception()
    assert not report.clean

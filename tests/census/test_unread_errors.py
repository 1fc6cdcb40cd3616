"""In a real process: an error that nobody reads fails the stop, however its work was started."""

from concurrent.futures import Future

import pytest

from lastcall.census.kept_errors import KeptErrors
from tests.server.wire import Server

MODULE = "tests.census.apps.raises"
UNREAD = {
    "unread_in_executor": "save",
    "unread_submit": "save",
    "unread_compiled_call": "int",
    "unread_in_processes": "save",
    "unread_from_a_thread": "save_async",
    "unread_task": "save_async",
    "unread_thread": "thread save",
}
HARMLESS = (
    "awaited",
    "read_by_result",
    "read_by_a_callback",
    "read_from_processes",
    "read_from_a_thread",
    "given_up",
    "at_rest",
)


def stop(monkeypatch, case, when, *flags):
    monkeypatch.setenv("CASE", case)
    monkeypatch.setenv("WHEN", when)
    with Server(f"{MODULE}:app", *flags) as server:
        server.signal()
        code = server.wait()
        work = [each for phase in server.report["phases"] for each in phase["work"]]
        failed = (each["name"] for each in work if each["outcome"] == "failed")
        return code, [name.replace(f"{MODULE}.", "") for name in failed]


@pytest.mark.parametrize("when", ["drain", "exit"])
@pytest.mark.parametrize("case", UNREAD)
def test_an_unread_error_is_reported_once(monkeypatch, case, when):
    assert stop(monkeypatch, case, when) == (1, [UNREAD[case]])


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_a_call_that_began_before_the_stop(monkeypatch, loop):
    assert stop(monkeypatch, "begun before", "drain", "--loop", loop) == (1, ["save_in_the_stop"])


@pytest.mark.parametrize("case", HARMLESS)
def test_an_error_that_is_dealt_with_or_cuts_nothing_is_clean(monkeypatch, case):
    assert stop(monkeypatch, case, "drain") == (0, [])


def test_an_ignored_call_is_clean(monkeypatch):
    assert stop(monkeypatch, "unread_submit", "drain", "--ignore-tasks", "save") == (0, [])


def test_futures_are_left_as_they_were():
    before, future, error = dict(vars(Future)), Future(), ValueError()
    undo = KeptErrors(lambda: False).watch()
    future.set_exception(error)
    undo()
    assert future.exception() is error
    assert vars(Future) == before

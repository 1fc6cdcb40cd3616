"""The process's own count, in virtual time."""

import random

import pytest

from lastcall.guards import local_count
from lastcall.guards.local_count import LocalCount
from lastcall.guards.quota import Quota


@pytest.mark.parametrize("sliding", [False, True])
def test_it_agrees_with_a_plain_list_of_requests(sliding, monkeypatch):
    dice, now = random.Random(6), 0
    monkeypatch.setattr(local_count, "monotonic", lambda: now)
    count, admitted = LocalCount(), {"a": [], "b": []}
    for _ in range(5000):
        now += dice.choice([0, 0, 0, 1, 1, 4])
        key = dice.choice("ab")
        times = admitted[key]
        while times and times[0] + 10 <= now:
            del times[: 1 if sliding else None]
        if allowed := len(times) < 5:
            times.append(now)
        expected = allowed, 5 - len(times), times[0] + 10 - now
        assert count.hit(key, Quota(5, 10), sliding) == expected


@pytest.mark.parametrize("sliding", [False, True])
def test_a_flood_of_clients_is_bounded_and_does_not_free_a_busy_one(sliding, monkeypatch):
    now, quota = 0, Quota(1, 60)
    monkeypatch.setattr(local_count, "monotonic", lambda: now)
    monkeypatch.setattr(local_count, "_CAPACITY", 1200)
    count = LocalCount()
    assert count.hit("busy", quota, sliding).admitted
    for number in range(5000):
        count.hit(str(number), quota, sliding)
        assert not count.hit("busy", quota, sliding).admitted
    assert 90 <= len(count._windows) <= 100
    now = 60
    assert count.hit("busy", quota, sliding).admitted
    assert list(count._windows) == ["busy"]

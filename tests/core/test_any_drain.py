"""What holds for any mix of work, hooks and timeouts."""

import asyncio

from hypothesis import given, settings
from hypothesis import strategies as st

from lastcall.core.calls import Call
from tests.core.virtual_time import drain, in_virtual_time, make_life, now, outcomes

seconds = st.sampled_from([0, 0.01, 0.4, 1, 2.5, 7, 40])
maybe_seconds = st.none() | seconds
behaviour = st.tuples(
    seconds,  # runs for
    seconds,  # unwinds for, if cancelled
    st.sampled_from([None, ValueError, SystemExit]),
)
budgets = st.fixed_dictionaries(
    {
        "grace": st.sampled_from([None, 0.5, 4, 10, 30]),
        "notice": st.sampled_from([0, 0.05]),
        "requests_timeout": maybe_seconds,
        "tasks_timeout": maybe_seconds,
        "hooks_timeout": maybe_seconds,
    }
)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(
    budget=budgets,
    requests=st.lists(behaviour, max_size=3),
    tasks=st.lists(behaviour, max_size=4),
    hooks=st.lists(st.tuples(st.integers(-2, 4), maybe_seconds, behaviour), max_size=8),
    hurry=maybe_seconds,
)
@in_virtual_time
async def test_hooks_run_once_and_in_order_within_the_budget(budget, requests, tasks, hooks, hurry):
    life, loop = make_life(**budget), asyncio.get_running_loop()
    engine, starts, ends, whole = life._runtime, [], {}, set()

    async def act(name, runs, unwinds, error):
        starts.append((name, now()))
        try:
            await asyncio.sleep(runs)
        except asyncio.CancelledError:
            await asyncio.sleep(unwinds)
            raise
        finally:
            ends[name] = now()
        if error:
            raise error(2)
        whole.add(name)

    for index, each in enumerate(requests):
        call = Call(name := f"request {index}", act, (name, *each), life._runtime.tracked.context())
        engine.requests.admit(call)
        call.start(loop, lambda *end, call=call: engine.requests.settle(call, *end))
    for index, each in enumerate(tasks):
        life.spawn(act, name := f"task {index}", *each, name=name)
    orders = {}
    for index, (order, timeout, each) in enumerate(hooks):
        orders[name := f"hook {index}"] = order
        life.on_shutdown(act, name, *each, order=order, timeout=timeout, name=name)
    if hurry is not None:
        loop.call_later(hurry, engine.hurry)

    began = now()
    report = await drain(life)
    fates = outcomes(report)

    assert now() - began < engine.budget.gone_by
    for phase in report.phases[1:]:
        if (timeout := budget[f"{phase.name}_timeout"]) is not None:
            assert phase.seconds <= timeout + 1.001

    hook_starts = [(name, at) for name, at in starts if name in orders]
    assert sorted(name for name, _ in hook_starts) == sorted(orders)
    assert [orders[name] for name, _ in hook_starts] == sorted(orders.values())
    for hook, at in hook_starts:
        for earlier, _ in starts:
            if orders.get(earlier, -99) < orders[hook] and fates.get(earlier) != "abandoned":
                assert ends[earlier] <= at

    troubled = {name for name, fate in fates.items() if fate != "completed"}
    assert troubled == {name for name, _ in starts} - whole
    was_cut = {"cancelled", "abandoned"} & set(fates.values())
    assert report.exit_code == (124 if was_cut else 1 if troubled else 0)

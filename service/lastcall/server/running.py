"""`lastcall run`: a function in place of a server. It never loads uvicorn."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from lastcall.census.census import Census
from lastcall.core.calls import name_of
from lastcall.core.lifecycle import Lifecycle
from lastcall.core.report import Report
from lastcall.server.importing import load
from lastcall.server.parents import join, meet
from lastcall.server.program import Program, take_process
from lastcall.server.resolve import resolve


def run(function: Callable[[Lifecycle], object] | str, **settings: Any) -> NoReturn:
    """Call a function, or "module:function", with the lifecycle; then drain and exit.

    Keywords are the flags of `lastcall run`. Raises `SettingsError` for a bad one.
    """
    parent = join()
    own, keywords = resolve(settings, parent, http=False)
    loop = take_process(function, own, keywords, http=False)
    guest = Program(own, parent or meet(own, keywords, "127.0.0.1"), loop)
    runtime, life = guest.runtime, guest.runtime.part(Lifecycle)

    async def main() -> Report:
        census = Census(runtime, own)
        if not runtime.stop:
            loaded = load(function)
            guest.announce("")
            work = life.spawn(loaded, life, critical=True)
            work.add_done_callback(lambda _: life.request_stop(f"{name_of(loaded)} returned"))
        return await guest.drain(census)

    guest.load(partial(load, function))
    guest.run(main)

"""Starts `lastcall serve`: one guest, or a group of workers. Run as a module, it is a worker."""

import asyncio
import faulthandler
import os
import pickle
import socket
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from lastcall.core.errors import SettingsError
from lastcall.core.events import log_budget, logger
from lastcall.parent.link import Link
from lastcall.parent.main import forked, supervise_group
from lastcall.parent.settings import Settings
from lastcall.parent.signals import STACK_SIGNAL, Signals
from lastcall.parent.systemd import activated_descriptors, take_notifier
from lastcall.server.config import Config
from lastcall.server.http import HttpServer
from lastcall.server.importing import import_app
from lastcall.server.internals import interpreter_flags
from lastcall.server.parents import Parent, join, meet
from lastcall.server.program import Program, take_process
from lastcall.server.resolve import resolve

_ADDRESS = ("host", "port", "uds", "fd", "backlog", "is_ssl")
_REPLACING = ("timeout_worker_healthcheck", "reload", "reload_delay")
_WATCHED = ("reload_dirs", "reload_includes", "reload_excludes", "reload_dirs_excludes")


def serve(app: Callable[..., Any] | str, **settings: Any) -> NoReturn:
    """Serve an ASGI app, or "module:app", until it is stopped; then drain and exit.

    Keywords are the flags of `lastcall serve`. Raises `SettingsError` for a bad one.
    """
    parent = join()
    own, keywords = resolve(settings, parent, http=True)
    activated = activated_descriptors()
    config, loop = configure(app, own, keywords)
    if config.reload and keywords["workers"] > 1:
        logger.warning("--workers is ignored with --reload")
    if keywords["workers"] > 1 or config.reload or own.has_worker_limits:
        loop.close()  # it has shown that --loop is good
        group = _group(config, keywords, activated)
        if forked:
            meet(own, keywords, config.host, group=group)
        if not (outer := parent.link if parent else None):
            log_budget(own.budget)
        sys.exit(supervise_group(own, group, Signals(), take_notifier(), outer))
    if config.timeout_worker_healthcheck:
        logger.warning("--timeout-worker-healthcheck is ignored without --workers")
    inherited = [*activated, *filter(None, [config.fd])]
    guest = Program(own, parent or meet(own, keywords, config.host, sockets=inherited), loop)
    _run(config, guest, activated)


def configure(
    app: Any, settings: Settings, keywords: Mapping[str, Any]
) -> tuple[Config, asyncio.AbstractEventLoop]:
    loop = take_process(app, settings, keywords, http=True)
    try:
        return Config(app, **{**keywords, "log_config": None, "workers": 1}), loop
    except Exception as error:
        loop.close()
        raise SettingsError(f"the settings cannot be used: {error}") from None


def _run(config: Config, guest: Program, activated: Sequence[int] = ()) -> NoReturn:
    server, in_a_worker = HttpServer(config, guest, activated=activated), guest.role == "worker"
    guest.load(lambda: import_app(config.app, guest.runtime.loop, in_a_worker=in_a_worker))
    guest.run(server.run)


def _group(config: Config, keywords: Mapping[str, Any], activated: Sequence[int]) -> dict[str, Any]:
    """All that a parent needs in order to run workers, as JSON."""
    of_workers = {name: value for name, value in keywords.items() if not name.startswith("reload")}
    for name, value in of_workers.items():
        try:
            pickle.dumps(value)
            if getattr(value, "__module__", None) == "__main__":
                raise ValueError("it is defined in the script")
        except Exception as error:
            raise SettingsError(
                f"{name} cannot be passed to workers ({error}); "
                "define it at the top level of a module that they can import"
            ) from None
    unbuffered = ["-u"] * getattr(sys.__stdout__, "write_through", False)
    return {
        **{name: getattr(config, name) for name in (*_ADDRESS, *_REPLACING)},
        **{name: [*map(str, getattr(config, name))] for name in _WATCHED},
        "workers": keywords["workers"],
        "activated": [*activated],
        "command": [sys.executable, *interpreter_flags(), *unbuffered, "-P", "-m", __name__],
        "environment": {**os.environ},
        "worker": {
            "app": _importable(config.app),
            "keywords": pickle.dumps(of_workers).hex(),  # they may need `path` to be read
            "path": sys.path,
            "argv": sys.argv,
        },
    }


def _importable(app: object) -> str:
    if isinstance(app, str) and app.startswith("__main__:"):
        script = sys.modules["__main__"]
        home = (
            script.__spec__.name if script.__spec__ else Path(vars(script).get("__file__", "")).stem
        )
        app = home + app.removeprefix("__main__") if home else None
    if not isinstance(app, str):
        raise SettingsError(
            "With --workers (or WEB_CONCURRENCY) above 1, --reload, --limit-max-age or "
            '--limit-max-memory, give the app as "module:app": each worker imports it by that name'
        )
    return app


def _be_a_worker(link: Link) -> NoReturn:
    parent = Parent.at(link)
    assignment = parent.assignment
    assert assignment
    sys.path[:], sys.argv[:] = assignment["path"], assignment["argv"]
    parent.settings["values"]["exit_code"] = "zero"
    settings = Settings.imported(parent.settings)
    keywords = pickle.loads(bytes.fromhex(assignment["keywords"]))
    config, loop = configure(assignment["app"], settings, keywords)
    if config.timeout_worker_healthcheck:
        ours, theirs = socket.socketpair()
        faulthandler.register(STACK_SIGNAL, ours.detach(), all_threads=False)
        with theirs:
            link.send("stack pipe", None, [theirs.fileno()])
    _run(config, Program(settings, parent, loop))


if __name__ == "__main__":
    _be_a_worker(Link(socket.socket(fileno=int(sys.argv[1]))))

"""Starts `lastcall serve`: one process, or a supervisor of workers."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NoReturn

from lastcall.control.runner import ControlledRunner
from lastcall.core.errors import SettingsError
from lastcall.core.events import logger
from lastcall.core.runtime import Runtime
from lastcall.launch.importing import import_app
from lastcall.launch.resolve import resolve
from lastcall.launch.settings import Settings
from lastcall.launch.setup import new_loop, prepare
from lastcall.process.systemd import activated_descriptors
from lastcall.server.config import Config
from lastcall.server.http import HttpServer


def serve_http(app: Any, settings: Settings, keywords: Mapping[str, Any]) -> NoReturn:
    activated = activated_descriptors()
    config = configure(app, settings, keywords)
    if config.reload and keywords["workers"] > 1:
        logger.warning("--workers is ignored with --reload")
    if keywords["workers"] > 1 or config.reload or settings.has_worker_limits:
        # Imported here, so that a single process does not pay for it.
        from lastcall.workers.supervisor import supervise

        new_loop(keywords).close()  # a bad --loop is bad usage, here as in a single process
        supervise(config, settings, keywords, activated)
    if config.timeout_worker_healthcheck:
        logger.warning("--timeout-worker-healthcheck is ignored without --workers")
    runtime = Runtime(settings, new_loop(keywords))
    runner = ControlledRunner(runtime, settings)
    server = HttpServer(config, settings, runtime, activated)
    runner.status = lambda: f"Serving on {server.url}"
    runner.handlers.hold()
    runner.run(app, server.run, partial(import_app, loop=runtime.loop, in_a_worker=False))


def configure(app: Any, settings: Settings, keywords: Mapping[str, Any]) -> Config:
    prepare(app, settings, keywords, http=True)
    try:
        return Config(app, **{**keywords, "log_config": None, "workers": 1})
    except Exception as error:
        raise SettingsError(f"the settings cannot be used: {error}") from None


def embedded_config(app: Any, keywords: Mapping[str, Any]) -> tuple[Settings, Config]:
    """For a server inside someone else's process, whose logging it must leave alone."""
    settings, config = resolve(keywords, http=True)
    if keywords.get("reload") or (keywords.get("workers") and config["workers"] > 1):
        raise SettingsError("workers need processes of their own; use lastcall.testing.Process")
    config.update(workers=1, reload=False)
    config.setdefault("log_config", None)
    return settings, Config(app, **config)

"""The worker class. It turns gunicorn's settings into lastcall's, and hands over the process."""

import logging
import os
import signal
import sys
import time
from dataclasses import replace
from types import FrameType
from typing import Any, ClassVar, NoReturn

from gunicorn.workers import base

from lastcall.core.context import APP_PACKAGES
from lastcall.core.errors import SettingsError
from lastcall.core.events import Event, PhaseBegan, logger
from lastcall.core.phases import Phase
from lastcall.core.platforms import DEFAULT_GRACE, detect
from lastcall.core.report import ExitCode
from lastcall.core.settings import flag
from lastcall.gunicorn.guest import LoneWorker
from lastcall.gunicorn.master import State, master
from lastcall.parent.link import Stop
from lastcall.parent.settings import Settings
from lastcall.parent.signals import STOP_SIGNALS
from lastcall.server.http import HttpServer
from lastcall.server.parents import Parent, join
from lastcall.server.program import Program
from lastcall.server.resolve import resolve
from lastcall.server.serving import configure

_GUNICORNS_KEEP_ALIVE = 2
_BEAT = 0.5
_NEED_A_PARENT = ("admin_port", "control")
_NEED_A_GROUP = ("limit_max_age", "limit_max_memory")


class Worker(base.Worker):
    """Serves an ASGI app under gunicorn, and drains it within `graceful_timeout`.

    A subclass may give keywords of `lastcall.serve` in `CONFIG_KWARGS`.
    """

    CONFIG_KWARGS: ClassVar[dict[str, Any]] = {}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._mailbox = master().add(self, lambda: self._resolve()[0])

    def init_signals(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # until the guest has them
        for signum in self.SIGNALS:
            signal.signal(signum, signal.SIG_DFL)
        signal.signal(signal.SIGUSR1, self.handle_usr1)

    def load_wsgi(self) -> None:
        """gunicorn imports the app here, so lastcall must have the process by then."""
        self._share_logs()
        try:
            parent = join()
            settings, keywords = self._resolve(parent)
            config, loop = configure(None, settings, keywords)
        except SettingsError as error:
            self.log.error("Start-up failed: %s", error)
            sys.exit(ExitCode.STARTUP_FAILED)  # on which the master stops
        for name in _NEED_A_GROUP if parent else (*_NEED_A_PARENT, *_NEED_A_GROUP):
            if getattr(settings, name) is not None:
                logger.warning("%s is ignored under gunicorn", flag(name))
        if uri := getattr(self.app, "app_uri", None):
            APP_PACKAGES.add(uri.partition(":")[0].partition(".")[0])
        sockets = [each.sock for each in self.sockets]  # type: ignore[attr-defined]
        if parent:
            self._guest = guest = Program(settings, parent, loop, sockets)
        else:
            self._guest = guest = LoneWorker(settings, self._mailbox, loop, sockets)
        self._server = HttpServer(config, guest, own_queue=self.cfg.reuse_port)
        guest.runtime.listeners.append(self._on_event)
        signal.signal(signal.SIGABRT, self.handle_abort)
        signal.signal(signal.SIGQUIT, self.handle_quit)
        if master().state is not State.SERVING:  # a signal just after the fork is lost
            self._leave("SIGTERM", signal.SIGTERM)
        guest.load(lambda: base.Worker.load_wsgi(self))
        if guest.runtime.stop:
            self.run()  # gunicorn's next steps expect an app
        config.app = self.wsgi

    def run(self) -> NoReturn:
        self._guest.run(self._server.run)

    def handle_quit(self, sig: int, frame: FrameType | None) -> None:
        stop = self._guest.runtime.stop
        if stop and stop.signum == signal.SIGTERM:  # the master now allows only two more seconds
            self._guest.runtime.hurry()
        self._leave("SIGQUIT", signal.SIGINT)
        self.cfg.worker_int(self)

    def handle_abort(self, sig: int, frame: FrameType | None) -> None:
        """The master kills it within a second, so there is time only to report where it is."""
        try:
            self.cfg.worker_abort(self)
        finally:
            self._leave("gunicorn's timeout was reached")
            self._guest.give_up(frame)

    def _leave(self, reason: str, signum: int | None = None) -> None:
        self._guest.stop(Stop(reason, time.monotonic(), signum, whole=False))

    def _on_event(self, event: Event) -> None:
        if isinstance(event, PhaseBegan) and event.phase is Phase.RUNNING:
            self._beat()

    def _beat(self) -> None:
        self.notify()
        if os.getppid() != self.ppid:
            self._leave("gunicorn's master has gone")
        elif not self.alive:  # as gunicorn's reloader and hooks ask
            self._leave("gunicorn restarts the worker")
        self._guest.runtime.loop.call_later(min(_BEAT, self.timeout or _BEAT), self._beat)

    def _resolve(self, parent: Parent | None = None) -> tuple[Settings, dict[str, Any]]:
        cfg = self.cfg
        given = {
            "workers": 1,
            "reload": False,
            "log_config": None,
            "timeout_keep_alive": None if cfg.keepalive == _GUNICORNS_KEEP_ALIVE else cfg.keepalive,
            "forwarded_allow_ips": cfg.forwarded_allow_ips,
            "limit_max_requests": self.max_requests if cfg.max_requests else None,
        }
        if cfg.is_ssl:
            names = ("keyfile", "certfile", "cert_reqs", "ca_certs", "ciphers")
            given |= {f"ssl_{name}": getattr(cfg, name) for name in names}
            given["ssl_context_factory"] = lambda _, default: cfg.ssl_context(cfg, default)
        given |= {**self.CONFIG_KWARGS, "exit_code": "zero"}
        if parent:  # the master hears of a stop only after the drain, so its timeout is no limit
            settings, keywords = resolve(given, parent, http=True)
        else:
            allowed, platform = float(max(1, cfg.graceful_timeout)), detect()
            # Whoever raised gunicorn's timeout has raised the platform's default too.
            raised = allowed > DEFAULT_GRACE and not platform.certain
            grace = allowed if raised else min(allowed, platform.grace)
            settings, keywords = resolve(given, http=True, grace=grace)
            settings = replace(settings, grace=min(settings.budget.grace, allowed))
        if settings.log_format == "json":
            del keywords["log_config"]
        return settings, keywords

    def _share_logs(self) -> None:
        errors, access = self.log.error_log, self.log.access_log
        for name, model in {"uvicorn.error": errors, "uvicorn.access": access}.items():
            log = logging.getLogger(name)
            log.handlers, log.propagate, log.disabled = [*model.handlers], model.propagate, False
            log.setLevel(model.level)

"""What a guest tells its parent about its state: on request, or when that changes."""

from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from lastcall.core.checks import Checks, Results, results_from
from lastcall.core.events import Cordoned, Event, logger
from lastcall.core.own_threads import in_thread
from lastcall.core.phases import Phase
from lastcall.core.runtime import Runtime
from lastcall.core.waiting import own_task
from lastcall.parent.link import Link
from lastcall.parent.settings import Settings

if TYPE_CHECKING:
    from lastcall.asgi.metrics import Metrics


class Answers:
    def __init__(self, runtime: Runtime, settings: Settings, link: Link, alone: bool) -> None:
        """Make it before the app starts. `alone` means that the parent has no other guest."""
        self.metrics: Metrics | None = None
        self._runtime = runtime
        self._link = link
        self._alone = alone
        self._all_cordoned = False
        runtime.listeners.append(self._tell_cordon)
        runtime.part(Checks).on_change = self._tell_checks
        # Imported here, so that a process that nobody looks at does not pay for them.
        if settings.control or settings.admin_port is not None:
            from lastcall.census.status import Status

            self._status = runtime.part(Status)
            self._status.follow(settings, keep_time=bool(settings.control))
        if settings.admin_port is not None:
            from lastcall.asgi import metrics

            self.metrics = metrics.Metrics(runtime, settings)

    def receive(self, topic: str, value: Any) -> None:
        """In the link's thread. A status is given even while the event loop is blocked."""
        if topic == "ask" and value[0] in ("status", "stacks"):
            in_thread(self.answer, value[0])
        else:
            with suppress(RuntimeError):  # the loop has closed
                self._runtime.loop.call_soon_threadsafe(self._on_the_loop, topic, value)

    def _on_the_loop(self, topic: str, value: Any) -> None:
        runtime = self._runtime
        if topic == "cordon":
            self._all_cordoned = value
            runtime.cordon(value)
        elif topic == "checks":
            runtime.part(Checks).of_group = results_from(value)
        elif value[0] in ("ready", "metrics") and runtime.phase is not Phase.STOPPED:
            own_task(self._answer_in_a_task(*value), runtime.untracked.context())
        else:
            runtime.loop.call_soon(self.answer, value[0])  # after a cordon's listeners

    async def _answer_in_a_task(self, topic: str, headers: list[list[str]]) -> None:
        if topic == "metrics":
            await self._status.refresh()
            self.answer(topic)
            return
        from lastcall.asgi.probes import Readiness

        raw = [(name.encode(), value.encode("latin-1")) for name, value in headers]
        self._link.send(topic, await self._runtime.part(Readiness).own_status(raw))

    def answer(self, topic: str) -> None:
        value: object = None
        try:
            if topic in ("status", "stacks"):
                value = self._status.describe(stacks=topic == "stacks")
            elif topic == "last request":
                value = self._runtime.last_request
            elif topic == "ping":
                value = True
            elif topic == "metrics" and self.metrics:
                from lastcall.parent.metrics import snapshot

                value = snapshot(self.metrics, alone=self._alone)
        except Exception:
            logger.exception("The %s could not be collected", topic)
        self._link.send(topic, value)

    def _tell_checks(self, results: Results) -> None:
        self._link.send("checks", {name: asdict(each) for name, each in results.items()})

    def _tell_cordon(self, event: Event) -> None:
        """A port may be shared, so an app that cordons one guest cordons them all."""
        if isinstance(event, Cordoned) and event.on != self._all_cordoned:
            self._all_cordoned = event.on
            self._link.send("cordon", event.on)

"""A drill in the terminal: its progress on standard error, and its results on standard output."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from lastcall.drill.clients.client import Fate, in_words
from lastcall.drill.errors import DrillError
from lastcall.drill.replicas.replica import Replica
from lastcall.drill.results.result import Result
from lastcall.drill.traffic.load import Kind, Load
from lastcall.drill.traffic.tally import Tally

_HEADLINES = {
    "passed": ("PASS", "green"),
    "unsure": ("UNSURE", "yellow"),
    "failed": ("FAIL", "red"),
}
_COLOURS = {"problem": "red", "checked": "green", "route": "", "cause": "", "needs": ""}
_LABEL = 15

# An app's text may hold anything, so none is read as markup.
_out, _err = (
    Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    for stderr in (False, True)
)


class Progress:
    """A few lines that a terminal redraws. A log gets one at each step, and every ten seconds."""

    def __init__(self, name: str) -> None:
        self.tally: Tally | None = None
        self.replicas: Sequence[Replica] = ()
        self._name = name
        self._step = "starting"
        self._share: float | None = None
        self._live = Live(console=_err, auto_refresh=False, transient=True)

    def __enter__(self) -> Self:
        self._live.start()
        self._draw()
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        self._live.stop()

    def step(self, step: str, share: float | None = None) -> None:
        if step != self._step:
            self._step, self._share = step, share
            self._timer.cancel()
            self._draw()

    def _draw(self) -> None:
        line = f"{self._name}: {self._step}"
        if tally := self.tally:
            line += f"  {time.monotonic() - tally.began:.0f}s"
            line += (
                f"  {tally.whole.fates[Fate.ANSWERED]:,} answered  {tally.losses.total():,} lost"
            )
        if _err.is_interactive:
            head = Table.grid(padding=(0, 2))
            head.add_row(
                ProgressBar(None if self._share is None else 1, self._share or 0, 20), line
            )
            self._live.update(Group(head, self._details()), refresh=True)
        else:
            _err.print(line)
        pause = 0.2 if _err.is_interactive else 10
        self._timer = asyncio.get_running_loop().call_later(pause, self._draw)

    def _details(self) -> Table:
        table = Table.grid(Column(min_width=20), Column(), padding=(0, 2))
        for route, own in self.tally.routes.items() if self.tally else ():
            opened = f"{own.successes - own.acknowledged:,} opened, " * (route.kind != Kind.HTTP)
            table.add_row(route.name, opened + in_words(own.fates), style="red" * bool(own.lost))
        for replica in (each for each in self.replicas if not each.exited):
            colour = {"starting": "", "running": "green"}.get(replica.state, "yellow")
            table.add_row(replica.name, replica.state, style=colour)
        return table


def show_log(error: DrillError, load: Load) -> None:
    _err.print(f"Error: {error}{'. Its output ends:' if error.log else ''}")
    show_lines(map(load.conceal, error.log.splitlines()))


def show_lines(output: Iterable[str]) -> None:
    for line in output:
        _err.print(f"  | {line}")


def show(result: Result) -> None:
    word, colour = _HEADLINES[result.word]
    score = f"  {result.server}: {result.lost:,} lost of {result.sent:,}{result.over_restarts}"
    _out.print(Text.assemble("\n", (word, f"bold {colour}"), score))
    rate = f"{result.achieved_rate:,.0f}/s for " if result.achieved_rate else ""
    latencies = [f"{name} {ms:,.1f} ms" for name, ms in result.latency_ms.items() if ms]
    pace = f"{rate}{result.seconds:.1f}s; {result.routing}"
    for line in filter(None, (result.command, pace, "   ".join(latencies))):
        _out.print(f"  {line}")
    for route in result.routes:
        _note("route", "; ".join([f"{route.name}: {in_words(route.fates)}", *route.facts]))
    for note in result.notes:
        _note(*note)
    if needs := result.needs:
        spec = ["In Kubernetes, in the pod's spec:"] * bool(needs.kubernetes)
        _note("needs", "\n".join([needs.summary, *needs.reasons, *spec]), [needs.kubernetes])


def _note(kind: str, text: str, lines: Sequence[str] = ()) -> None:
    """The `lines` are for copying, so they are not wrapped."""
    label = Text(f"  {kind}:".ljust(_LABEL), _COLOURS.get(kind, "yellow"))
    for line in Text(text).wrap(_out, min(_out.width, 100) - _LABEL):
        line.rstrip()
        _out.print(Text.assemble(label, line))
        label = Text(" " * _LABEL)
    for verbatim in "\n".join(lines).splitlines():
        _out.print(f"{label}  {verbatim}")

"""The load that a drill sends: its routes, and what each one's answers must show."""

import re
from dataclasses import dataclass
from enum import StrEnum

from lastcall.drill.clients.client import Client, Fate, Outcome
from lastcall.drill.clients.connection import Router
from lastcall.drill.clients.http1 import Http1Client
from lastcall.drill.clients.request import Request, conceal
from lastcall.drill.traffic.templates import Template


class Kind(StrEnum):
    HTTP = "http"
    WEBSOCKET = "websocket"
    SUBSCRIPTION = "subscription"


@dataclass(eq=False)
class Route:
    name: str
    request: Request  # A WebSocket's message is its body.
    kind: Kind = Kind.HTTP
    weight: int = 1  # its share of the rate
    pattern: re.Pattern[str] | None = None  # --expect-body
    template: Template | None = None  # --verify-path
    proof: re.Pattern[str] | None = None  # --verify-body
    listed: bool = False  # whether the --verify command is given its values

    @property
    def is_answered(self) -> bool:
        return self.kind is Kind.HTTP or self.request.body is not None

    def matches(self, answer: Outcome) -> bool:
        return not self.pattern or bool(self.pattern.search(answer.text))


@dataclass(frozen=True)
class Load:
    routes: tuple[Route, ...] = (Route("GET /", Request()),)
    rate: float = 200
    connections: int = 32
    sockets: int = 10  # clients for each WebSocket route and each subscription
    keep_alive: bool = True
    http2: bool = False
    timeout: float = 10
    expect: frozenset[int] = frozenset()  # statuses that count as a success, beside 2xx
    setup: tuple[Request, ...] = ()
    verify_command: tuple[str, ...] = ()
    verify_timeout: float = 10

    def client(self, router: Router) -> Client:
        if self.http2:
            from lastcall.drill.clients.http2 import Http2Client  # it needs the extra

            return Http2Client(router, timeout=self.timeout)
        return Http1Client(router, keep_alive=self.keep_alive, timeout=self.timeout)

    def succeeded(self, outcome: Outcome) -> bool:
        status = outcome.status or 200  # A WebSocket's answer has none.
        return outcome.fate is Fate.ANSWERED and (status < 300 or status in self.expect)

    def acknowledged(self, outcome: Outcome) -> bool:
        """An expected 303 may point at a new order, but an expected 409 has made none."""
        return self.succeeded(outcome) and (outcome.status or 200) < 400

    def conceal(self, text: str) -> str:
        checks = [Request(path=f"/{each.template.text}") for each in self.routes if each.template]
        return conceal(text, [*(each.request for each in self.routes), *self.setup, *checks])

"""The Idempotency-Key middleware."""

import logging
import secrets
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from lastcall.asgi.responses import problem
from lastcall.asgi.types import App, Receive, Scope, Send
from lastcall.core.arguments import Duration, duration, integer
from lastcall.guards import options
from lastcall.guards.attempt import Attempt
from lastcall.guards.claim import Answer, Claim, Connection, Pool
from lastcall.guards.keys import hash_of, host_hash, read_key
from lastcall.guards.metrics import OutcomeCounter
from lastcall.guards.options import PerRequest
from lastcall.guards.order import starts_tasks_early
from lastcall.guards.refusal import Refusal
from lastcall.guards.upload import Upload
from lastcall.postgres.contract import require_known_asyncpg

log = logging.getLogger("lastcall.guards")

_CLAIM = "lastcall.idempotency"
_MISSING = "This request needs an Idempotency-Key header, such as a new UUID."
_RUNNING = "A request with this Idempotency-Key is still running. Retry it shortly."
_REUSED = "This Idempotency-Key was used for a different request. Use a new key."
_UNNAMED = "This request has been answered already. The answer is kept only for a known caller."
_ELSEWHERE = "This request has been answered already, for another Host."
_CREDENTIALS = (b"authorization", b"cookie", b"x-api-key")
_OUTCOMES = OutcomeCounter(
    "lastcall_idempotency_requests", "Requests that had or needed an idempotency key"
)
_REFUSALS = {409: "running", 422: "mismatch", 500: "rolled_back", 503: "unavailable"}


def connection(request: Mapping[str, Any]) -> "Connection | None":
    """The connection whose transaction commits with the request's key; None without a key.

    `request` is an ASGI scope, or anything that has one as `.scope`. Raises `RuntimeError` once the
    response has been sent.
    """
    claim: Claim | None = getattr(request, "scope", request).get(_CLAIM)
    if claim is None:
        return None
    if claim.connection is None:
        raise RuntimeError(
            "The idempotency key's transaction ended with the response. "
            "A background task must take a connection from the pool"
        )
    return claim.connection


class Idempotency:
    """Runs a request once for each `Idempotency-Key`, and gives its retries the same response.

    `client` names the caller, whose keys are its own; nothing is replayed to one with no name. A
    handler writes through `guards.connection(request)`, so that its writes and the key commit
    together or not at all.
    """

    def __init__(
        self,
        app: App,
        *,
        db: PerRequest[Pool],
        client: Callable[[Scope], str | bytes | None],
        required: PerRequest[bool] = False,
        methods: Iterable[str] = ("POST", "PATCH"),
        ttl: Duration = "24h",
        lease: Duration = 10,
        max_body: int = 128 * 2**20,
        max_response: int = 2**20,
        upload_timeout: Duration = "10m",
        upload_idle: Duration = 30,
    ) -> None:
        if not (callable(db) or hasattr(db, "acquire")):
            raise TypeError("db must be an asyncpg pool, or a function of the scope that gives one")
        if not callable(client):
            raise TypeError("client must be a function of the scope that names the caller")
        if isinstance(methods, str):
            raise TypeError(f"methods must be a list, such as [{methods!r}]")
        require_known_asyncpg()
        if starts_tasks_early(app):
            log.error(
                "A BaseHTTPMiddleware inside Idempotency can start background tasks before the "
                "commit: add Idempotency first, or upgrade to Starlette 1.7"
            )
        self.app = app
        self._db = db
        self._client = client
        self._required = required
        self._warned = False
        self._methods = frozenset(method.upper() for method in methods)
        self._ttl = duration("ttl", ttl)
        self._lease = duration("lease", lease)
        self._max_response = integer("max_response", max_response, 0)
        self._max_body = integer("max_body", max_body, 0)
        self._upload_timeout = duration("upload_timeout", upload_timeout)
        self._upload_idle = duration("upload_idle", upload_idle)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] not in self._methods:
            return await self.app(scope, receive, send)
        if _CLAIM in scope and scope[_CLAIM].held:  # by another Idempotency around this one
            return await self.app(scope, receive, send)
        try:
            if key := read_key(scope["headers"]):
                with Upload(scope, receive) as upload:
                    return await self._once(key, scope, upload, send)
            if options.resolve(self._required, scope):
                raise Refusal(400, _MISSING)
        except Refusal as refusal:
            _OUTCOMES.add(_REFUSALS.get(refusal.response.status, "invalid"))
            return await refusal.response.send_to(send)
        return await self.app(scope, receive, send)

    def _identity(self, name: bytes, key: bytes, scope: Scope) -> bytes:
        if name:
            return hash_of(name, key).digest()
        if not self._warned:
            self._warned = True
            log.warning(
                "Idempotency's `client` gave a caller no name, so nothing is replayed to it"
            )
        # These are enough to keep a retry from running again, but prove too little to answer it.
        own = [value for header, value in scope["headers"] if header in _CREDENTIALS and value]
        return hash_of(b"", *own or [secrets.token_bytes()], key).digest()

    async def _once(self, key: bytes, scope: Scope, upload: Upload, send: Send) -> None:
        name = options.client_name(self._client(scope))
        await upload.store(self._max_body, self._upload_timeout, self._upload_idle)
        identity = self._identity(name, key, scope)
        host = host_hash(scope["headers"])
        claim = Claim(options.resolve(self._db, scope), identity, self._lease)

        async def commit(status: int, headers: list[tuple[bytes, bytes]], body: bytes) -> None:
            kept = (headers, body) if name else ([], b"")
            answer = Answer(upload.fingerprint.digest(), status, *kept, upload.boundary, host)
            await claim.commit(answer, self._ttl)

        try:
            answer = await claim.take()
            if claim.held:
                scope[_CLAIM] = claim
                attempt = Attempt(claim, upload.receive, send, commit, self._max_response)
                try:
                    return await attempt.run(self.app, scope)
                finally:
                    if not isinstance(sys.exception(), Refusal):  # which is counted where it ends
                        _OUTCOMES.add("stored" if attempt.stored else "rolled_back")
            if answer is None:
                await claim.evict_holder(self._upload_timeout)
                raise Refusal(409, _RUNNING, retry=True)
        finally:
            await claim.release()
        if await upload.fingerprint_under(answer.boundary) != answer.fingerprint:
            raise Refusal(422, _REUSED)
        # Another Host may be another tenant, or a retry by another way. So neither replay nor run.
        if not name or answer.host not in (host, b""):
            _OUTCOMES.add("mismatch" if name else "unnamed")
            return await problem(409, _ELSEWHERE if name else _UNNAMED).send_to(send)
        _OUTCOMES.add("replayed")
        headers = [*answer.headers, (b"idempotent-replayed", b"true")]
        await send({"type": "http.response.start", "status": answer.status, "headers": headers})
        return await send({"type": "http.response.body", "body": answer.body})

"""From a request's head to an ASGI call: its scope, and the app that answers it."""

import asyncio
import re
from typing import Any, Final
from urllib.parse import unquote

import httptools

from lastcall.asgi.types import App, Scope
from lastcall.http.call import run, shed
from lastcall.http.head import BAD_HOST, Head, Refused, is_host
from lastcall.http.request import Request
from lastcall.http.service import Loss, Service, logger
from lastcall.http.sockets import Address

_SLASH: Final = 0x2F
_HASH: Final = 0x23
_AUTHORITY = re.compile(rb"[^:/]+://([^/?#]*)")


def make_scope(service: Service, head: Head, client: Address, server: Address) -> Scope:
    options, target = service.options, head.target
    if not (target.isascii() and target.decode().isprintable()):
        raise Refused
    if target[0] == _SLASH and _HASH not in target:
        raw_path, _, query = target.partition(b"?")
    else:
        raw_path, query = _split_url(head)
    path = raw_path.decode()
    if "%" in path:
        path = unquote(path)
    if root := options.root_path:
        path, raw_path = root + path, root.encode() + raw_path
    scope: Scope = {
        "type": "http",
        "asgi": {"version": options.asgi_version, "spec_version": "2.3"},
        "http_version": head.version,
        "server": server,
        "client": client,
        "scheme": "http" if options.tls is None else "https",
        "method": head.method,
        "root_path": root,
        "path": path,
        "raw_path": raw_path,
        "query_string": query,
        "headers": head.headers,
        "state": options.app_state.copy(),
    }
    # Some health checkers send no more than the request line.
    if not head.has_host and head.version == "1.1" and not options.is_probe(scope):
        raise Refused(400, BAD_HOST)
    return scope


def _split_url(head: Head) -> tuple[bytes, bytes]:
    """The path and the query of a target in any form, such as the whole URL that a proxy gets."""
    try:
        url = httptools.parse_url(head.target)
    except httptools.HttpParserInvalidURLError:
        raise Refused from None
    if authority := _AUTHORITY.match(head.target):  # it overrules Host: RFC 9112, section 3.2.2
        if not is_host(authority[1]):
            raise Refused
        others = [header for header in head.headers if header[0] != b"host"]
        head.headers = [(b"host", authority[1]), *others]
    return url.path or b"/", url.query or b""


def begin(request: Request[Any]) -> None:
    service = request.service
    # Chosen only now, so that the limit on concurrency counts the requests that came with it.
    call = run(_choose_app(service, request.head, request.scope), request, service)
    service.running += 1
    # A context of its own, so that nothing that one request sets can reach the next.
    loop, context = service.loop, service.options.context.copy()
    if loop.get_task_factory() is not None:
        request.task = loop.create_task(call, context=context)
    else:  # like `create_task`, in half the time on uvloop
        request.task = asyncio.Task(call, loop=loop, context=context)


def _choose_app(service: Service, head: Head, scope: Scope) -> App:
    options = service.options
    if (limit := options.limit_concurrency) is not None:
        timeouts, connections = service.timeouts, service.connections()
        timeouts.make_room(connections + 1 - limit)
        in_use = connections - len(timeouts.idle.waiting) - len(timeouts.last_call.waiting)
        if max(in_use, service.running) >= limit and not options.is_probe(scope):
            logger.warning("Exceeded concurrency limit.")
            options.lost(Loss.SHED, scope)
            return shed
    return (head.proxied and options.proxied_app) or options.app

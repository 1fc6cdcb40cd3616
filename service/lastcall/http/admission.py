"""From a request's head to an ASGI call: its scope, and the app that answers it."""

from urllib.parse import unquote

import httptools

from lastcall.asgi.types import App, Scope
from lastcall.http.head import Head, Refused
from lastcall.http.response import plain_app
from lastcall.http.service import Address, Loss, Service, logger

_SHED = plain_app(503, b"Service Unavailable")
_SLASH, _HASH = b"/#"


def make_scope(service: Service, head: Head, client: Address, server: Address) -> Scope:
    options, target = service.options, head.target
    if not (target.isascii() and target.decode().isprintable()):
        raise Refused
    if target[0] == _SLASH and _HASH not in target:
        raw_path, _, query = target.partition(b"?")
    else:
        raw_path, query = _split_url(target)
    path = raw_path.decode()
    if "%" in path:
        path = unquote(path)
    if root := options.root_path:
        path, raw_path = root + path, root.encode() + raw_path
    return {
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


def _split_url(target: bytes) -> tuple[bytes, bytes]:
    """The path and the query of a target in any form, such as the whole URL that a proxy gets."""
    try:
        url = httptools.parse_url(target)
    except httptools.HttpParserInvalidURLError:
        raise Refused from None
    return url.path or b"/", url.query or b""


def choose_app(service: Service, head: Head, scope: Scope) -> App:
    options = service.options
    if (limit := options.limit_concurrency) is not None:
        connections = len(service.members) + len(options.websockets)
        if max(connections, service.running) >= limit and not options.is_probe(scope):
            logger.warning("Exceeded concurrency limit.")
            options.lost(Loss.SHED, scope)
            return _SHED
    return (head.proxied and options.proxied_app) or options.app

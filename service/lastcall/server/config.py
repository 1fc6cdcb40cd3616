"""uvicorn's `Config`: lastcall's own, and what a server takes from anyone's."""

import ipaddress
import os
import ssl
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context, copy_context
from dataclasses import replace
from typing import Any, cast

import uvicorn
from uvicorn.config import WS_PROTOCOLS, create_ssl_context
from uvicorn.importer import import_from_string
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from lastcall.asgi.types import NAMED_PROXIES, App, Receive, Scope, Send
from lastcall.http.service import KEEP_ALIVE, Options
from lastcall.parent.settings import Settings

_UVICORN_KEEP_ALIVE = 5
# lastcall acts on these itself, so it does not matter whether uvicorn has them.
_OWN = {
    "http2": False,
    "limit_connection_max_age": None,
    "limit_max_requests_jitter": 0,
    "reset_contextvars": False,
    "ssl_context_factory": None,
    "timeout_worker_healthcheck": None,
}


class Config(uvicorn.Config):
    """For lastcall's flags. It behaves on every supported uvicorn as it does on the newest."""

    def __init__(self, app: Any, **keywords: Any) -> None:
        own = {name: keywords.pop(name, default) for name, default in _OWN.items()}
        keywords.setdefault("timeout_keep_alive", KEEP_ALIVE)
        keywords.setdefault("ssl_ciphers", None)
        keywords.setdefault(
            "forwarded_allow_ips", os.getenv("FORWARDED_ALLOW_IPS", "127.0.0.1,::1")
        )
        if keywords.get("ws") == "websockets-sansio" and keywords["ws"] not in WS_PROTOCOLS:
            keywords["ws"] = "websockets"  # the same library, through its older interface
        super().__init__(app, **keywords)
        vars(self).update(own)

    @property
    def is_ssl(self) -> bool:
        return bool(self.ssl_certfile or self.ssl_context_factory)

    def load(self) -> None:
        if isinstance(self.ws, str) and ":" in self.ws:
            self.ws = import_from_string(self.ws)
        # An older `load` would make a context whatever the factory says. Without `http`, none of
        # uvicorn's HTTP is imported.
        lazy = ["ws"] * (self.ws == "auto")
        with _withheld(self, "http", "http2", "ssl_certfile", "ssl_context_factory", *lazy):
            super().load()
        if lazy and self.interface != "wsgi":
            self.ws_protocol_class = cast(Any, _websocket_protocol)
        if self.ssl_context_factory:
            self.ssl = self.ssl_context_factory(self, self._default_context)
            if not isinstance(self.ssl, ssl.SSLContext):
                raise TypeError(f"ssl_context_factory returned {self.ssl!r}, not an ssl.SSLContext")
        elif self.ssl_certfile:
            self.ssl = self._default_context()

    def _default_context(self) -> ssl.SSLContext:
        if not self.ssl_certfile:
            raise RuntimeError("The default TLS context needs ssl_certfile")
        return create_ssl_context(
            certfile=self.ssl_certfile,
            keyfile=self.ssl_keyfile,
            password=self.ssl_keyfile_password,
            ssl_version=self.ssl_version,
            cert_reqs=self.ssl_cert_reqs,
            ca_certs=self.ssl_ca_certs,
            ciphers=self.ssl_ciphers,
        )


def _websocket_protocol(**arguments: Any) -> Any:
    """Most apps never have a WebSocket, and its library takes a tenth of the start's time."""
    return import_from_string(cast(str, WS_PROTOCOLS["auto"]))(**arguments)


@contextmanager
def _withheld(config: uvicorn.Config, *names: str) -> Iterator[None]:
    kept = {name: value for name, value in vars(config).items() if name in names}
    vars(config).update(dict.fromkeys(kept))
    try:
        yield
    finally:
        vars(config).update(kept)


def newer(config: uvicorn.Config, name: str) -> Any:
    """A setting that an older uvicorn's `Config` lacks."""
    return getattr(config, name, _OWN[name])


class Loaded:
    """Loads any `Config` that is not loaded yet, and leaves it as uvicorn's server would."""

    def __init__(self, config: uvicorn.Config) -> None:
        if not config.loaded:
            with _withheld(config, "http2"):  # or uvicorn would insist on its own HTTP/2
                config.load()
        self._config = config
        # The proxy headers go outside the gate, and only around requests that have any.
        app: Any = config.loaded_app
        self._proxied = config.proxy_headers and type(app) is ProxyHeadersMiddleware
        self.app: App = app.app if self._proxied else app

    def behind_proxy(self, app: App) -> App:
        if not self._proxied:
            return app
        trusted = _with_mapped(self._config.forwarded_allow_ips)

        async def marked(scope: Scope, receive: Receive, send: Send) -> None:
            scope[NAMED_PROXIES] = True
            await app(scope, receive, send)

        inner: Any = marked if _names_proxies(self._config, trusted) else app
        middleware: Any = ProxyHeadersMiddleware(inner, trusted)
        if isinstance(middleware.trusted_hosts, set):  # uvicorn 0.30, which knows no networks
            middleware.trusted_hosts = _Trusted(middleware.trusted_hosts)
        return cast(App, middleware)

    def options(self, settings: Settings, **given: Any) -> Options:
        """`given` are the options that are no settings, such as the app."""
        config = self._config
        keep_alive: float = config.timeout_keep_alive
        if keep_alive == _UVICORN_KEEP_ALIVE and not isinstance(config, Config):
            keep_alive = KEEP_ALIVE  # uvicorn's `Config` does not say whether it was chosen
        # uvicorn takes look-alikes of these types, and compiled code does not.
        most = config.limit_concurrency
        options = Options(
            **given,
            context=Context() if newer(config, "reset_contextvars") else copy_context(),
            tls=config.ssl,
            asgi_version=config.asgi_version,
            root_path=config.root_path or "",
            headers=tuple(config.encoded_headers),
            date_header=bool(config.date_header),
            access_log=bool(config.access_log),
            limit_header_size=settings.limit_header_size,
            limit_concurrency=None if most is None else int(most),
            limit_connection_max_age=newer(config, "limit_connection_max_age"),
            timeout_headers=settings.timeout_headers,
            timeout_keep_alive=keep_alive,
            timeout_progress=settings.timeout_progress,
        )
        if newer(config, "http2"):
            from lastcall.http.http2.connection import Http2Connection  # it needs the extra

            options = replace(options, http2=Http2Connection)
            if config.ssl:
                config.ssl.set_alpn_protocols(["h2", "http/1.1"])
        if config.http != "h11":
            return options
        from lastcall.http.parser_h11 import H11Parser  # few need h11, and it is slow to import

        limit = config.h11_max_incomplete_event_size or settings.limit_header_size
        return replace(options, parser=H11Parser, limit_header_size=limit)


def _with_mapped(trusted: str | list[str]) -> list[str]:
    """A socket that takes both families shows an IPv4 client as `::ffff:192.0.2.1`."""
    entries = [
        each.strip() for each in (trusted.split(",") if isinstance(trusted, str) else trusted)
    ]
    for entry in entries.copy():
        with suppress(ValueError):
            network = ipaddress.IPv4Network(entry)
            entries.append(f"::ffff:{network.network_address}/{96 + network.prefixlen}")
    return entries


def _names_proxies(config: uvicorn.Config, trusted: list[str]) -> bool:
    """Neither a default nor a wildcard, under which a client can choose its own address."""
    # An older uvicorn's own `Config` trusts 127.0.0.1 alone.
    defaults = ["127.0.0.1,::1"] if isinstance(config, Config) else ["127.0.0.1,::1", "127.0.0.1"]
    return trusted not in map(_with_mapped, defaults) and not any(
        each == "*" or each.endswith("/0") for each in trusted
    )


class _Trusted:
    def __init__(self, entries: Iterable[str]) -> None:
        self._names = set(entries)
        self._networks = []
        for entry in self._names:
            with suppress(ValueError):
                self._networks.append(ipaddress.ip_network(entry))

    def __contains__(self, host: str | None) -> bool:
        try:
            address = ipaddress.ip_address(host or "")
        except ValueError:
            return host in self._names
        return any(address in network for network in self._networks)

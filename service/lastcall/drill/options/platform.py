"""Checks the command's options, and turns them into the place where a drill runs."""

import os
import ssl
import sys
from dataclasses import fields
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from lastcall.core.budget import DEFAULT_GRACE, plan
from lastcall.core.errors import SettingsError
from lastcall.core.settings import flag
from lastcall.drill.clients.connection import Address
from lastcall.drill.replicas import proxy_configs
from lastcall.drill.replicas.fleet import Platform

Options = dict[str, Any]


def check_values(options: Options) -> None:
    # An unset shell variable leaves an empty value, which must not pass for the default.
    for name, value in options.items():
        empty = "" in value if isinstance(value, tuple) else value == ""
        if empty and name not in ("body", "flags"):
            raise SettingsError(f"{'the app' if name == 'app' else flag(name)} is empty")
    for name in ("timeout", "start_timeout", "duration"):
        if options[name] == 0:
            raise SettingsError(f"{flag(name)} must be more than 0")
    if not 0 < options["rate"] <= 1e6:
        raise SettingsError("--rate must be more than 0, and at most a million")
    if options["http2"]:
        _check_http2(options)
    outputs = {name: path for name in ("json", "html") if (path := options[name])}
    for name, path in outputs.items():
        target = path if os.path.exists(path) else os.path.join(os.path.dirname(path), ".")
        if not os.access(target, os.W_OK):
            raise SettingsError(f"--{name}: cannot write a file at {path}")
    if len(set(map(os.path.realpath, outputs.values()))) < len(outputs):
        raise SettingsError("--json and --html name the same file")


def _check_http2(options: Options) -> None:
    if not find_spec("ngh2"):
        raise SettingsError("--http2 needs the http2 extra: pip install 'lastcall[http2]'")
    if not options["keep_alive"]:
        raise SettingsError("--no-keep-alive does not apply: --http2 shares its connections")
    if options["balancer"] == "nginx" and not options["balancer_config"]:
        raise SettingsError("--http2 needs another --balancer: the config for nginx is HTTP/1.1's")


def target_from(url: str) -> tuple[Address, str]:
    """The address and the path. No error repeats the URL, which may hold a secret."""
    try:
        parts = urlsplit(url)
        port, host = parts.port, (parts.hostname or "").encode("idna").decode()
    except ValueError:
        raise SettingsError("--url has no valid host and port") from None
    if parts.scheme not in ("http", "https") or not host or port == 0:
        raise SettingsError(
            "--url must start with http:// or https:// and name a host and a valid port"
        )
    if parts.username is not None:
        raise SettingsError("--url cannot hold a password: use --header 'Authorization: ...'")
    tls = tls_http2 = None
    if parts.scheme == "https":
        tls, tls_http2 = ssl.create_default_context(), ssl.create_default_context()
        tls_http2.set_alpn_protocols(["h2"])
    path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    return Address(host, port or (443 if tls else 80), tls, tls_http2), path


def platform_from(options: Options) -> Platform:
    balancer, sighup = options["balancer"], options["sighup"]
    if options["lag"] is not None and (sighup or balancer == "haproxy"):
        reason = "--sighup takes no replica out" if sighup else "haproxy's health checks set it"
        raise SettingsError(f"--lag does not apply: {reason}")
    if sighup and sys.platform != "linux":
        raise SettingsError("--sighup needs Linux")
    if not options["ready_path"].startswith("/"):
        raise SettingsError("--ready-path must start with /")
    config = None
    if options["balancer_config"]:
        if balancer == "kubernetes":
            raise SettingsError("--balancer-config needs --balancer nginx or haproxy")
        config = read_file("--balancer-config", options["balancer_config"]).decode(errors="replace")
        check = proxy_configs.nginx if balancer == "nginx" else proxy_configs.haproxy
        check(config, 0, [0])
    grace = DEFAULT_GRACE if options["grace"] is None else options["grace"]
    given: Options = {each.name: options.get(each.name) for each in fields(Platform)} | {
        "replicas": options["replicas"] or (1 if sighup else 2),
        "balancer_config": config,
        "notice": plan(grace, options["notice"], {}, kubernetes=True).notice,
        "auto_notice": options["notice"] == "auto",
    }
    return Platform(**{name: value for name, value in given.items() if value is not None})


def read_file(option: str, path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise SettingsError(f"{option}: cannot read {path}: {error.strerror}") from None

"""Where each setting's value comes from: a keyword, the environment or the env file."""

import os
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import click

from lastcall.core.errors import SettingsError
from lastcall.core.settings import flag
from lastcall.parent.settings import Settings
from lastcall.server.options import ALIASES, CHOICES, own_options, uvicorn_options
from lastcall.server.parents import Parent

# With --reload the only client is the developer's browser, and each wait delays the next try.
_QUICK = {"idle_grace": 0.1, "close_spread": 0.0, "stream_grace": 0.5}
_NONE_IS_OFF = {"log_config", "ws_ping_interval", "ws_ping_timeout"}


def resolve(
    keywords: Mapping[str, Any], parent: Parent | None = None, *, http: bool, **defaults: object
) -> tuple[Settings, dict[str, Any]]:
    """lastcall's settings, and the keywords for `uvicorn.Config`. Loads the env file."""
    options, own_names = uvicorn_options(http=http), own_options(http=http).keys()
    keyword_only = {"ssl_context_factory"} if http else set()
    for name in sorted(keywords.keys() - options.keys() - own_names - keyword_only):
        raise SettingsError(f"{name} is not a setting of lastcall {'serve' if http else 'run'}")
    # None means not given, except as uvicorn's way to turn these off.
    keywords = {
        name: value for name, value in keywords.items() if value is not None or name in _NONE_IS_OFF
    }

    if env_file := _value(options.pop("env_file"), keywords):
        _load_env_file(env_file)
    config = {name: keywords[name] for name in keywords.keys() & keyword_only}
    for name, option in options.items():
        value = _value(option, keywords)
        if isinstance(value, int | float) and value < 0:
            raise SettingsError(f"{option.opts[0]}: {value} is negative")
        if value is not None or name in keywords:
            config[name] = value

    own = {name: keywords[name] for name in keywords.keys() & own_names}
    for alias, name in ALIASES.items():
        value = config.pop(alias, None)
        if alias in keywords and name in own:
            raise SettingsError(f"{flag(alias)} and {flag(name)} are one setting; give only one")
        if alias in keywords or not os.environ.get(f"LASTCALL_{name.upper()}"):
            own.setdefault(name, value)
    parents = parent.settings if parent else None
    if http:
        _check_http(config)
        settings = Settings.load(own, parents, **_QUICK if config.get("reload") else {}, **defaults)
    else:
        settings = Settings.load({**own, "notice": 0}, parents, exit_code="signal")
    if settings.log_format == "json" and config.get("log_config"):
        raise SettingsError("--log-config sets the format itself; leave out --log-format json")
    app_dir = config.pop("app_dir", "")
    if app_dir not in (sys.path[:1] if app_dir else sys.path):
        sys.path.insert(0, app_dir)
    return settings, config


def _load_env_file(path: str) -> None:
    from dotenv import load_dotenv

    try:
        with open(path, encoding="utf-8") as file:
            load_dotenv(stream=file)
    except (OSError, ValueError) as error:
        raise SettingsError(f"--env-file: cannot read {path}: {error}") from None


def _value(option: click.Option, keywords: Mapping[str, Any]) -> Any:
    """From the keyword, or else `LASTCALL_<FLAG>`, or else uvicorn's own variable."""
    name, source = str(option.name), option.opts[0]
    value = keywords.get(name)
    if name not in keywords:
        own = "LASTCALL" + source[1:].replace("-", "_").upper()
        source = own if os.environ.get(own) else f"UVICORN_{name.upper()}"
        value = os.environ.get(source) or None
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if value is None or not (isinstance(value, str) or name in ALIASES):
        return value
    if option.multiple:
        # uvicorn's variable is a list. Ours is one value, which may then have spaces in it.
        value = option.type.split_envvar_value(value) if source.startswith("UVICORN") else [value]
    try:
        return option.process_value(click.Context(click.Command(None)), value)
    except click.BadParameter as error:
        raise SettingsError(f"{source}: {error.message}") from None


def _check_http(config: dict[str, Any]) -> None:
    for name, choices in CHOICES.items():
        value = config.get(name, "auto")
        is_a_class = name == "ws" and (not isinstance(value, str) or ":" in value)
        if value not in choices and not is_a_class:
            raise SettingsError(f"--{name} {value} is not supported; use {', '.join(choices)}")
    if config.get("http2") and not find_spec("ngh2"):
        raise SettingsError("--http2 needs the http2 extra: pip install 'lastcall[http2]'")
    if not isinstance(port := config.get("port", 0), int) or port > 65535:
        raise SettingsError(f"--port: {port} is not a port from 0 to 65535")
    source, workers = "--workers", config.get("workers")
    if workers is None:
        source, workers = "WEB_CONCURRENCY", os.environ.get("WEB_CONCURRENCY", "").strip() or 1
    if not str(workers).isdecimal() or int(workers) < 1:
        raise SettingsError(f"{source}: {workers!r} is not a number of workers, 1 or more")
    config["workers"] = int(workers)
    if config.get("ssl_keyfile") and not config.get("ssl_certfile"):
        raise SettingsError("--ssl-keyfile needs --ssl-certfile")
    for name in ("ssl_keyfile", "ssl_certfile", "ssl_ca_certs"):
        if config.get(name) and not os.access(config[name], os.R_OK):
            raise SettingsError(f"{flag(name)}: cannot read {config[name]}")

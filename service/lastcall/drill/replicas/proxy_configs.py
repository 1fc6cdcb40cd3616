"""Points a proxy's config at the drill's ports, and changes nothing about how it behaves."""

import re
from collections.abc import Callable, Sequence
from importlib.resources import files

from lastcall.core.errors import SettingsError
from lastcall.drill.clients.connection import LOOPBACK

_FILES = {"nginx": "nginx.conf", "haproxy": "haproxy.cfg"}
_SPOOLS = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


def shipped(name: str, *, http2: bool = False) -> str:
    """The text in deploy/, which a wheel does not carry. HTTP/2 is for all but WebSockets."""
    config = (files(__package__) / "configs" / _FILES[name]).read_text()
    return re.sub(r"(?m)^([ \t]*server .*)", r"\1 proto h2 ws h1", config) if http2 else config


def nginx(config: str, front: int, ports: Sequence[int]) -> str:
    # The built-in places for these files are root's, and may be in use by another nginx.
    config = re.sub(r"(?m)^[ \t]*(pid|daemon|\w+_temp_path)\s[^;]*;", "", config)
    spools = "".join(f"\n    {name}_temp_path {name};" for name in _SPOOLS)
    config = _replace_one(config, "http", r"\s*\{", " {" + spools)
    config = _replace_one(config, "listen", r"\s+[^\s;]+", f" {LOOPBACK}:{front}")
    return _replace_servers(config, r"[^\s{;]+", ports, lambda port: f"{LOOPBACK}:{port}")


def haproxy(config: str, front: int, ports: Sequence[int]) -> str:
    # No name is left to resolve.
    config = re.sub(r"(?m)^resolvers .*\n(?:[ \t].*\n)*| (?:resolvers|init-addr) \S+", "", config)
    config = _replace_one(config, "bind", r"\s+\S+", f" {LOOPBACK}:{front}")
    return _replace_servers(config, r"\S+ +\S+", ports, lambda p: f"port-{p} {LOOPBACK}:{p}")


def _replace_one(config: str, keyword: str, old: str, new: str) -> str:
    config, count = re.subn(rf"(?m)^([ \t]*{keyword}){old}", lambda line: line[1] + new, config)
    if count != 1:
        raise SettingsError(f"--balancer-config must have one `{keyword}` line, and has {count}")
    return config


def _replace_servers(
    config: str, address: str, ports: Sequence[int], write: Callable[[int], str]
) -> str:
    """Every replica gets the options of the first `server` line."""
    pattern = re.compile(rf"(?m)^([ \t]*server +){address}(.*\n?)")
    first = pattern.search(config)
    if not first:
        raise SettingsError("--balancer-config has no `server` line to put the replicas in")
    lines = "".join(f"{first[1]}{write(port)}{first[2].rstrip()}\n" for port in ports)
    return config[: first.start()] + lines + pattern.sub("", config[first.end() :])

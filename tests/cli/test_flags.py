import inspect
import socket
import sys

import click
import pytest
import uvicorn
from click.testing import CliRunner

from lastcall.cli import cli
from lastcall.core.errors import SettingsError
from lastcall.server import running, serving
from lastcall.server.config import Config
from lastcall.server.resolve import resolve
from lastcall.testing import Process
from tests.process.support import APPS, get, serve

UVICORN_FLAGS = {
    flag: option
    for option in uvicorn.main.params
    if isinstance(option, click.Option) and option.expose_value
    for flag in (*option.opts, *option.secondary_opts)
}
ALIASES = {"--timeout-graceful-shutdown": "requests_timeout", "--timeout-lame-duck": "notice"}
SAMPLES = {
    "--http": "h11",
    "--ws": "none",
    "--header": "a:b",
    "--workers": "2",
    "--ws-per-message-deflate": "false",
}


@pytest.fixture
def parse(monkeypatch):
    """Runs the command up to its start. Gives the settings and uvicorn's keywords, or the error."""
    started = []

    def start(target, settings, keywords, http):
        started.append((settings, keywords))
        sys.exit(0)

    def parse(*flags, command="serve", **env):
        result = CliRunner().invoke(cli, [command, "web:app", *map(str, flags)], env=env)
        assert result.exit_code in (0, 2), result.exception
        return result.output if result.exit_code else started.pop()

    for module in (running, serving):
        monkeypatch.setattr(module, "take_process", start)
    return parse


@pytest.mark.parametrize("flag", UVICORN_FLAGS)
def test_each_of_uvicorns_flags_is_honoured(flag, parse, tmp_path):
    option, file = UVICORN_FLAGS[flag], tmp_path / "file"
    file.write_text("LASTCALL_GRACE=12\n")
    if option.is_flag:
        arguments = [flag]
    elif isinstance(option.type, click.Choice):
        arguments = [flag, option.type.choices[-1]]
    else:
        is_number = option.type.name.startswith(("integer", "float"))
        arguments = [flag, SAMPLES.get(flag, "3" if is_number else str(file))]
    result = parse("--ssl-certfile", file, *arguments)

    if flag in ALIASES:
        assert getattr(result[0], ALIASES[flag]) == 3
    elif flag == "--env-file":
        assert result[0].grace == 12
    elif flag == "--header":
        assert result[1]["headers"] == [("a", "b")]
    elif flag == "--app-dir":
        assert sys.path[0] == str(file)
    else:
        as_uvicorn_reads_it = uvicorn.main.make_context("uvicorn", ["web:app", *arguments]).params
        assert result[1][option.name] == as_uvicorn_reads_it[option.name]
        assert option.name in inspect.signature(uvicorn.Config).parameters


@pytest.mark.parametrize(
    "flags",
    [
        "--grace soon",
        "--grace 0",
        "--notice 25 --grace 30",
        "--timeout-lame-duck soon",
        "--timeout-lame-duck 1 --notice 2",
        "--timeout-graceful-shutdown -1",
        "--timeout-keep-alive -1",
        "--timeout-worker-healthcheck soon",
        "--limit-max-age 0",
        "--limit-max-memory 512",
        "--limit-max-memory lots",
        "--reload-dir /nowhere",
        "--port 70000",
        "--workers 0",
        "--worker-start-timeout 0",
        "--admin-port x",
        "--exit-code 3",
        "--http zttp",
        "--ws other",
        "--header nameless",
        "--log-level loud",
        "--log-format xml",
        "--log-config /nowhere",
        "--log-config /dev/null --log-format json",
        "--env-file /",
        "--report /nowhere/report.json",
        "--ssl-keyfile /dev/null",
        "--ssl-certfile /nowhere",
    ],
)
def test_a_bad_value_is_refused_with_the_flags_name(flags, parse):
    assert flags.split()[0] in parse(*flags.split()).partition("Error:")[2]


@pytest.mark.parametrize(
    "name",
    [
        "LASTCALL_GRACE",
        "LASTCALL_PORT",
        "UVICORN_PORT",
        "UVICORN_TIMEOUT_LAME_DUCK",
        "WEB_CONCURRENCY",
    ],
)
def test_a_bad_variable_is_refused_with_its_name(name, parse):
    assert f"Error: {name}: " in parse(**{name: "x"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("web",), "module:name"),
        (("web:app", "--loop", "fast"), "--loop fast"),
        (("web:app", "--log-config", APPS / "web.py"), "--log-config cannot be used"),
    ],
)
def test_what_only_loading_can_refuse_exits_2_too(arguments, message):
    with Process("serve", *arguments, ready=False) as process:
        assert process.wait() == 2
    assert message in process.output


def test_run_takes_no_http_flag(parse):
    assert "--notice" in parse("--notice", 1, command="run")
    settings, _ = parse(command="run", KUBERNETES_SERVICE_HOST="cluster", LASTCALL_NOTICE="9")
    assert settings.budget.notice == 0


def test_a_flag_beats_lastcalls_variable_and_that_beats_uvicorns(parse):
    env = {"UVICORN_PORT": "1", "UVICORN_TIMEOUT_LAME_DUCK": "1"}

    def read(*flags):
        settings, keywords = parse(*flags, **env)
        return keywords["port"], settings.notice

    assert read() == (1, 1)
    env |= {"LASTCALL_PORT": "2", "LASTCALL_NOTICE": "2"}
    assert read() == (2, 2)
    assert read("--port", 3, "--timeout-lame-duck", "3s") == (3, 3)


def test_the_environment_beats_the_env_file(parse, tmp_path):
    (tmp_path / "env").write_text("LASTCALL_GRACE=11\nLASTCALL_HEADER=a:b\n")
    settings, keywords = parse("--env-file", tmp_path / "env", LASTCALL_GRACE="12")
    assert settings.grace == 12
    assert [tuple(header) for header in keywords["headers"]] == [("a", "b")]


def test_keywords_may_be_none_or_paths(tmp_path):
    _, keywords = resolve({"port": None, "reload": False, "ws_ping_interval": None}, http=True)
    assert "port" not in keywords
    assert keywords["ws_ping_interval"] is None
    with pytest.raises(SettingsError, match="--env-file"):
        resolve({"env_file": tmp_path / "missing"}, http=True)


def test_serve_takes_every_keyword_of_uvicorn_run():
    _, *parameters = inspect.signature(uvicorn.run).parameters.values()
    given = {each.name: each.default for each in parameters}
    given |= {"log_level": "INFO", "reload": True, "reload_dirs": APPS, "reload_includes": "*.css"}
    _, config = resolve(given, http=True)
    built = Config("web:app", **config | {"log_config": None, "log_level": None})
    assert (built.reload_dirs, built.reload_includes) == ([APPS], ["*.css"])
    assert config["log_level"] == "info"


def test_flags_reach_a_real_server(tmp_path):
    (tmp_path / "env").write_text("GREETING=from the file\n")
    flags = ("--factory", "--app-dir", APPS, "--env-file", "env", "--header", "x-shop:7")
    flags += ("--no-access-log", "--timeout-lame-duck", "100ms", "--timeout-graceful-shutdown", 4)
    with Process("serve", "web:make_app", *flags, cwd=tmp_path) as process:
        response = get(process.url, "/greeting")
        assert process.stop() == 0
    assert (response.text, response.headers["x-shop"]) == ("from the file", "7")
    assert "GET /greeting" not in process.output
    assert "requests until 21s (at most 4s)" in process.output
    assert process.report["phases"][0]["seconds"] >= 0.1


def test_timeout_keep_alive_closes_an_idle_connection():
    with (
        serve("--timeout-keep-alive", 0) as process,
        socket.create_connection(("127.0.0.1", process.port), timeout=4.5) as sock,  # default: 5
    ):
        sock.sendall(b"GET /hello HTTP/1.1\r\nHost: test\r\n\r\n")
        assert b"".join(iter(lambda: sock.recv(4096), b"")).endswith(b"ok")

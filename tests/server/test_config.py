"""What a server takes from a `Config` that someone else built."""

import pytest
import uvicorn

from lastcall.parent.settings import Settings
from lastcall.server.config import Config, Loaded
from lastcall.server.websockets import WebSockets


async def app(scope, receive, send):
    scope["seen"] = scope["client"][0]


def options_of(config):
    return Loaded(config).options(Settings(), app=app)


@pytest.mark.parametrize(
    ("kind", "keywords", "seconds"),
    [
        (uvicorn.Config, {}, 620),
        (uvicorn.Config, {"timeout_keep_alive": 75}, 75),
        (Config, {}, 620),
        (Config, {"timeout_keep_alive": 5}, 5),
    ],
)
def test_the_keep_alive_outlasts_the_balancers_unless_one_was_chosen(kind, keywords, seconds):
    assert options_of(kind(app, log_config=None, **keywords)).timeout_keep_alive == seconds


def test_look_alikes_that_uvicorn_takes_are_given_their_exact_types():
    odd = {"access_log": None, "date_header": 0, "limit_concurrency": 1e3, "root_path": None}
    options = options_of(uvicorn.Config(app, log_config=None, **odd))
    assert [repr(getattr(options, name)) for name in odd] == ["False", "False", "1000", "''"]


def test_a_config_is_left_as_uvicorn_leaves_it():
    ours, theirs = (uvicorn.Config(app, log_config=None) for _ in range(2))
    theirs.load()
    options_of(ours)
    WebSockets(ours, {}).serving(app)
    assert type(vars(ours).pop("loaded_app")) is type(vars(theirs).pop("loaded_app"))
    assert vars(ours) == vars(theirs)


@pytest.mark.parametrize("loaded_before", [False, True])
async def test_a_subclass_that_wraps_the_app_is_loaded_once_and_stays_outermost(loaded_before):
    clients = []

    class Wrapping(uvicorn.Config):
        def load(self):
            super().load()
            inner = self.loaded_app

            async def outer(scope, receive, send):
                clients.append(scope["client"][0])
                await inner(scope, receive, send)

            self.loaded_app = outer

    config = Wrapping(app, log_config=None)
    if loaded_before:
        config.load()
    loaded = Loaded(config)
    scope = {"type": "http", "client": ("127.0.0.1", 1)}
    scope["headers"] = [(b"x-forwarded-for", b"192.0.2.7")]
    await loaded.behind_proxy(loaded.app)(scope, None, None)
    assert (clients, scope["seen"]) == (["127.0.0.1"], "192.0.2.7")

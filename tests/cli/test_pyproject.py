"""`[tool.lastcall]`."""

import pytest

from lastcall import SettingsError
from lastcall.parent.settings import Settings

TABLE = '[project]\nname = "café"\n\n[tool.lastcall]\nignore-tasks = ["poll*"]\ngrace = 12\n'


@pytest.fixture
def write(tmp_path, monkeypatch):
    (tmp_path / "src").mkdir()
    monkeypatch.chdir(tmp_path / "src")
    return (tmp_path / "pyproject.toml").write_bytes


@pytest.mark.parametrize(
    "content",
    [TABLE.encode(), TABLE.replace("\n", "\r\n").encode("utf-8-sig")],
    ids=["plain", "Notepad"],
)
def test_the_nearest_file_is_read(write, content):
    write(content)
    settings = Settings.load({})
    assert (settings.ignore_tasks, settings.grace) == (("poll*",), 12)


def test_a_flag_beats_the_parent_which_beats_a_variable_which_beats_the_file(write, monkeypatch):
    write(b"[tool.lastcall]\nunsure_wait = '1s'")
    parents = Settings.load({"unsure_wait": 3}).export()
    assert Settings.load({}).unsure_wait == 1
    monkeypatch.setenv("LASTCALL_UNSURE_WAIT", "2")
    assert Settings.load({}).unsure_wait == 2
    assert Settings.load({}, parents).unsure_wait == 3
    assert Settings.load({"unsure_wait": 4}, parents).unsure_wait == 4


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"[tool.lastcall]\ngraze = 1", "graze is not a setting"),
        (b"[tool.lastcall]\ngrace = 'soon'", "pyproject.toml: grace: 'soon' is not a duration"),
        (b"[tool.lastcall]\nwait-tasks = 5", "pyproject.toml: wait-tasks"),
        (b"[tool.lastcall]\ngrace = ", "cannot be read as TOML"),
        (TABLE.encode("utf-16"), "cannot be read as TOML in UTF-8"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(write, content, cause):
    write(content)
    with pytest.raises(SettingsError, match=cause):
        Settings.load({})


def test_a_broken_file_that_says_nothing_of_lastcall_is_not_its_business(write):
    write(b"[project\n")
    assert Settings.load({}).grace is None


def test_a_flag_adds_to_the_files_list(write):
    write(TABLE.encode())
    assert Settings.load({"ignore_tasks": ["beat"]}).ignore_tasks == ("beat", "poll*")

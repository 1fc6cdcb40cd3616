"""The checks of a setting's value."""

import pytest

from lastcall.core.settings import writable


@pytest.mark.parametrize("name", ["file", "new", "/dev/null"])
def test_a_file_that_can_be_written_or_made_is_writable(tmp_path, name):
    (tmp_path / "file").touch()
    assert writable(tmp_path / name) == str(tmp_path / name)


@pytest.mark.parametrize("name", [".", "missing/new", "file/new", "/dev/null/new"])
def test_a_folder_or_a_path_that_is_in_no_folder_is_not_writable(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="cannot write a file"):
        writable(tmp_path / name)

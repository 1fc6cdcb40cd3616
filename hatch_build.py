"""Compiles lastcall.http with mypyc for a wheel. Where that cannot be done, the source serves."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The tests have run on what this version makes.
COMPILER = ["mypy==2.5.0", "setuptools"]
SETUP = """
import sys, mypyc.build, setuptools
# Compiled code would enforce other libraries' annotations too, and some of those are wrong.
arguments = ["--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent"]
arguments += sys.argv[1:]
extensions = mypyc.build.mypycify(
    arguments, group_name="lastcall.http.compiled", opt_level="2", debug_level="0"
)
setuptools.setup(ext_modules=extensions, packages=[], script_args=["build_ext", "--inplace"])
"""


def can_compile() -> bool:
    command = os.environ.get("CC", sysconfig.get_config_var("CC") or "").split()
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    return bool(command and shutil.which(command[0]) and has_headers)


def is_compiled(module: Path) -> bool:
    """A compiled coroutine has no frame, and the census, anyio and debuggers all read those."""
    return module.stem != "__init__" and "async def" not in module.read_text("utf-8")


class Compile(BuildHookInterface):
    def dependencies(self) -> list[str]:
        return COMPILER if can_compile() else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # In an editable install, what was compiled would hide each later change of the source.
        if version == "editable" or not can_compile():
            return
        self._scratch = tempfile.TemporaryDirectory()
        folder = Path(self._scratch.name)
        shutil.copytree(Path(self.root, "service/lastcall"), folder / "lastcall")
        modules = filter(is_compiled, sorted(folder.glob("lastcall/http/**/*.py")))
        command = [sys.executable, "-c", SETUP, *(each.relative_to(folder) for each in modules)]
        if subprocess.run(command, cwd=folder).returncode:
            self.app.display_warning("lastcall.http could not be compiled, and runs as Python.")
            return
        for built in folder.glob("lastcall/**/*.so"):
            build_data["force_include"][str(built)] = str(built.relative_to(folder))
        build_data.update(pure_python=False, infer_tag=True)

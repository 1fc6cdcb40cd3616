"""Tells each file's kind from its content, and checks the files together."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatch
from itertools import filterfalse
from pathlib import Path

from lastcall.check.compose import compose_faults
from lastcall.check.dockerfile import read_image
from lastcall.check.documents import read_documents
from lastcall.check.findings import Finding, Place, Unreadable, read_text
from lastcall.check.kubernetes import objects_in, workload_faults
from lastcall.check.unit import unit_faults

_NAMES = ("*.yaml", "*.yml", "*.service", "*[Dd]ockerfile", "Dockerfile.*", "Containerfile")
_NOT_OURS = re.compile(r"\..*|node_modules|site-packages|.*\.dockerignore").fullmatch
_KINDS = "a Kubernetes manifest, a Compose file, a Dockerfile or a systemd unit"


def _files(paths: Iterable[str]) -> Iterator[str]:
    for path in paths:
        if path == "-" or not Path(path).is_dir():
            unit = Path(path).parent.as_posix().removesuffix(".d")  # if this is a drop-in
            yield unit if unit.endswith(".service") and Path(unit).is_file() else path
            continue
        for folder, folders, names in os.walk(path):
            folders[:] = sorted(filterfalse(_NOT_OURS, folders))
            for name in sorted(filterfalse(_NOT_OURS, names)):
                if any(fnmatch(name, each) for each in _NAMES) and Path(folder, name).is_file():
                    yield str(Path(folder, name))


def _chart_of(file: str) -> Place | None:
    charts = (each / "Chart.yaml" for each in Path(file).parents)
    return next((Place(str(each), 1) for each in charts if each.is_file()), None)


def check_files(paths: Sequence[str], images: Iterable[str] = ()) -> list[Finding]:
    """`images` are globs for the images that run lastcall."""

    def declared(image: str) -> bool:
        return any(fnmatch(image, glob) or fnmatch(image, f"{glob}[:@]*") for glob in images)

    findings: list[Finding] = []
    built, objects, strangers = [], [], []
    files = list(dict.fromkeys(_files(paths)))
    for file in files:
        text = read_text(file)
        first = re.search(r"(?m)^[ \t]*([^#;\s].*)", text)
        opening = first[1].strip() if first else ""
        if re.fullmatch(r"\[[A-Z][\w-]+\]", opening):
            drop_ins = sorted(map(str, Path(f"{file}.d").glob("*.conf")))
            findings += unit_faults({file: text} | {each: read_text(each) for each in drop_ins})
        elif re.match(r"(?i)(FROM|ARG)\s", opening):
            built.append(read_image(file, text))
            findings += built[-1].launch.signal_faults()
        elif file not in paths and (chart := _chart_of(file)):
            findings.append(Finding(chart, "this chart needs `helm template . | lastcall check -`"))
        else:
            documents = read_documents(file, text)
            found = [each for document in documents for each in objects_in(document)]
            stacks = [each for each in documents if each["services"].mapping]
            objects += found
            for stack in stacks:
                findings += compose_faults(stack, declared)
            if not (found or stacks):
                strangers.append(file)
    if len(strangers) == len(files):
        raise Unreadable(f"{', '.join(paths)}: found nothing that is {_KINDS}")
    named = [file for file in strangers if file in paths]
    findings += [Finding(Place(file, 1), f"this is not {_KINDS}") for file in named]

    # A manifest does not say which Dockerfile built its image, so only a sole one is used.
    ours = [image for image in built if image.launch.verb is not None]
    for each in objects:
        findings += workload_faults(each, objects, ours[0] if len(ours) == 1 else None, declared)
    return sorted(set(findings), key=lambda finding: finding[:2])

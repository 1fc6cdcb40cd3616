"""A worker's entry point. Its arguments are the descriptors of its link, and for its stack."""

import os
import pickle
import sys
from dataclasses import replace
from functools import partial

from lastcall.core.runtime import Runtime
from lastcall.launch.http import configure
from lastcall.launch.importing import import_app
from lastcall.launch.settings import Settings
from lastcall.launch.setup import new_loop
from lastcall.workers.link import Link, die_with
from lastcall.workers.messages import Assignment
from lastcall.workers.runner import WorkerRunner
from lastcall.workers.stacks import offer_stack
from lastcall.workers.worker import WorkerServer


def main() -> None:
    link, stacks = Link(int(sys.argv[1])), int(sys.argv[2])
    assignment = next(link.messages)
    assert isinstance(assignment, Assignment)
    die_with(assignment.supervisor)
    sys.path[:], sys.argv[:] = assignment.path, assignment.argv
    assert isinstance(assignment.settings, Settings)
    settings = replace(assignment.settings, exit_code="zero")
    keywords = pickle.loads(assignment.keywords)
    config = configure(assignment.app, settings, keywords)
    if config.timeout_worker_healthcheck:
        offer_stack(stacks)
    else:
        os.close(stacks)
    runtime = Runtime(settings, new_loop(keywords))
    server = WorkerServer(config, settings, runtime, link)
    runner = WorkerRunner(runtime, settings, server, link)
    runner.handlers.hold()
    runner.run(assignment.app, server.run, partial(import_app, loop=runtime.loop, in_a_worker=True))


if __name__ == "__main__":
    main()

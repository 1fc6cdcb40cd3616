"""How a process becomes a parent: by a fork under `serve` and `run`, or by `exec` of a command."""

import os
import select
import signal
import socket
import stat
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, NoReturn

from lastcall.core.platforms import DEFAULT_GRACE, detect
from lastcall.logs.setup import configure_logs
from lastcall.logs.streams import flush_streams, protect_streams
from lastcall.parent import processes
from lastcall.parent.child import shell_code
from lastcall.parent.guests import Guests
from lastcall.parent.link import ADDRESS, Link, socket_address
from lastcall.parent.settings import Settings
from lastcall.parent.signals import STOP_SIGNALS, Signals
from lastcall.parent.supervisor import Supervisor
from lastcall.parent.systemd import Notifier, pass_on_sockets, take_notifier

_BOOT = os.path.join(os.path.dirname(__file__), "boot")

forked: list[Link] = []  # in a guest that was forked, its link


def fork_guest() -> None:
    """Returns only in the guest, which reads the flags and tells its parent what they say."""
    detect()  # systemd answers only to the process that it started
    notifier, parent, (ours, theirs) = take_notifier(), os.getpid(), socket.socketpair()
    if not (pid := processes.fork()):
        ours.close()
        forked.append(Link(theirs))
        pass_on_sockets(parent)
        return
    theirs.close()
    signals, link = Signals(), Link(ours)
    processes.adopt_orphans()
    while not select.select([ours], [], [], 1)[0]:
        if signals.stop_at and time.monotonic() > signals.stop_at + DEFAULT_GRACE:
            processes.send(pid, signal.SIGKILL)
    _, terms = next(link, ("", None))
    if not terms or "group" in terms:  # it has shown the help or an error, or its work is done
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        if not terms:
            os._exit(shell_code(status))
    settings = Settings.imported(terms["settings"])
    protect_streams()
    configure_logs(settings.log_format, terms["logs"])
    if "group" in terms:
        _exit(supervise_group(settings, terms["group"], signals, notifier))
    for descriptor in terms.get("sockets", ()):  # or the guest's closing them would refuse nobody
        with suppress(OSError):
            os.close(descriptor)
    guests = Guests(settings)
    supervisor = Supervisor(guests, notifier, terms["host"])
    with guests.lock:
        guests.groups.add(pid)
        guests.admit(pid, link)
    _exit(_supervise(supervisor, signals))


def supervise_group(
    settings: Settings,
    terms: dict[str, Any],
    signals: Signals,
    notifier: Notifier,
    outer: Link | None = None,
) -> int:
    """Returns the exit code. `outer` leads to a `lastcall exec` above this process.

    A group's sockets need asyncio, so it is imported only here.
    """
    if terms["reload"]:
        from lastcall.parent.reloading import ReloadingGroup as Group
    else:
        from lastcall.parent.group import Group  # type: ignore[assignment]

    group = Group(settings, SimpleNamespace(**terms))
    if not outer:
        return _supervise(Supervisor(group, notifier, terms["host"]), signals)
    from lastcall.parent.nested import Outer

    return _supervise(Supervisor(group, Outer(outer, group), None), signals)


def exec_command(command: Sequence[str], settings: Settings, logs: dict[str, Any]) -> NoReturn:
    from lastcall.parent.command import Command

    sockets = _inherited_sockets()
    notifier, parent, door = take_notifier(), os.getpid(), socket.socket(socket.AF_UNIX)
    door.bind(socket_address(address := _new_address()))
    door.listen(socket.SOMAXCONN)
    processes.adopt_orphans()
    if not (pid := processes.fork()):
        pass_on_sockets(parent)
        _become(command, address)
    for descriptor in sockets:
        os.close(descriptor)
    signals = Signals()
    protect_streams()
    configure_logs(settings.log_format, logs)
    guests = Command(settings, pid, door, inherited=bool(sockets))
    code = _supervise(Supervisor(guests, notifier, "127.0.0.1"), signals)
    if not address.startswith("@"):
        os.unlink(address)
        os.rmdir(os.path.dirname(address))
    _exit(code)


def _become(command: Sequence[str], address: str) -> NoReturn:
    path = os.pathsep.join(filter(None, (_BOOT, os.environ.get("PYTHONPATH"))))
    os.environ.update({ADDRESS: address, "LASTCALL_BOOT": _BOOT, "PYTHONPATH": path})
    # Python has set the first three. The last tells a shell's foreground from its background.
    for signum in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT):
        signal.signal(signum, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    try:
        os.execvp(command[0], list(command))
    except OSError as error:
        os.write(2, os.fsencode(f"lastcall exec: cannot run {command[0]}: {error.strerror}\n"))
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def _new_address() -> str:
    """An abstract one works on a read-only disk, and for a command that changes its user."""
    if sys.platform == "linux":
        return f"@lastcall-{os.urandom(12).hex()}"
    import tempfile

    return os.path.join(tempfile.mkdtemp(prefix="lastcall-"), "parent")


def _inherited_sockets() -> list[int]:
    found = []
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            if descriptor > 2 and stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                with socket.socket(fileno=os.dup(descriptor)) as sock:
                    found += [descriptor] * sock.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
    return found


def _supervise(supervisor: Supervisor, signals: Signals) -> int:
    signals.deliver_to(supervisor.on_signal)
    supervisor.on_signal(signal.SIGCHLD, 0)  # one may have ended before there was a handler
    return supervisor.run().exit_code or 0


def _exit(code: int) -> NoReturn:
    """At once. A tool such as coverage.py would otherwise write over what the guest has saved."""
    flush_streams(0.1)
    os._exit(code)

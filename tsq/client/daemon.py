"""Starts, stops and asks after the daemon. None of this touches a job."""

import os
from typing import Any

from tsq.client import connection
from tsq.client.index import read_index
from tsq.client.requests import ask
from tsq.home import presence
from tsq.home.paths import Home
from tsq.protocol import verbs
from tsq.version import is_newer


def revive(home: Home, *, even_if_stopped: bool = False) -> None:
    """Start a daemon in place of one that has crashed, if work is unfinished."""
    if presence.daemon_pid(home) is not None:
        return
    if presence.was_stopped(home) and not even_if_stopped:
        return
    with read_index(home) as index:
        has_work = index.has_work()
    if has_work:
        from tsq.client import daemon_process  # It imports subprocess.

        daemon_process.ensure_daemon(home)


def status(home: Home) -> dict[str, Any]:
    """Return the fields of `tsq daemon status --json`."""
    presence.refuse_another_machines(home)
    pid = presence.daemon_pid(home)
    said = presence.read_status(home) if pid is not None else {}
    return {
        "running": pid is not None,
        "pid": pid,
        "responding": pid is not None and connection.is_responsive(home, 3),
        "version": said.get("version"),
        "trouble": said.get("trouble"),
        "home": home.path,
    }


def start(home: Home) -> None:
    """Return once a daemon of this version answers."""
    ask(home, verbs.PING({}), insist=True)


def stop(home: Home) -> None:
    from tsq.client import daemon_process
    from tsq.home import units
    from tsq.index import ownership

    ownership.check(home)
    if os.path.isdir(home.path):
        presence.mark_stopped(home)
    if unit := units.service_of(home):
        units.systemctl("stop", unit)
    if pid := presence.local_pid(home):
        daemon_process.end_daemon(pid)


def refuse_a_newer_daemon(home: Home) -> None:
    """For a command that is about to replace the daemon with one of this version."""
    version = presence.read_status(home).get("version") or ""
    if presence.daemon_pid(home) is not None and is_newer(version):
        raise connection.NewerDaemon(version)


def restart(home: Home) -> None:
    refuse_a_newer_daemon(home)
    stop(home)
    start(home)

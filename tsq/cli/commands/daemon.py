"""`tsq daemon`."""

import os

from tsq import console
from tsq.cli.grammar import (
    JSON,
)
from tsq.client import daemon
from tsq.core.text import inert
from tsq.home import programs
from tsq.home.paths import Home


def daemon_start() -> None:
    """Start the daemon, unless it is running."""
    daemon.start(Home())


def daemon_stop() -> None:
    """Stop the daemon. Queued jobs wait until it is started again."""
    daemon.stop(Home())


def daemon_restart() -> None:
    """Replace the daemon, even a hung one."""
    daemon.restart(Home())


def daemon_status(as_json: bool = JSON) -> int:
    """Say whether the daemon is running. Starts nothing."""
    state = daemon.status(Home())
    if as_json:
        console.print_json(state)
        return 0
    if not state["running"]:
        print("not running")
    elif not state["responding"]:
        print(f"pid {state['pid']} does not answer; run tsq daemon restart")
    else:
        trouble = f"; {state['trouble']}" if state["trouble"] else ""
        who = f"pid {state['pid']}, version {state['version']}"
        print(inert(f"running: {who}, in {state['home']}{trouble}"))
    return 0 if state["responding"] else 1


def daemon_run() -> None:
    """Run the daemon in the foreground."""
    argv = programs.command("tsq.daemon")
    os.execve(argv[0], argv, programs.daemon_environment(Home()))

"""Starts a queue's daemon: through systemd if it has a service, and directly if not."""

import os
import subprocess

from tsq.core.errors import TsqError
from tsq.home import presence, programs, units
from tsq.home.paths import Home

_SECONDS_TO_START = 30


def start_daemon(home: Home) -> None:
    """Return once a daemon has the queue. Any number of processes may call this at once."""
    home.create()
    if unit := units.service_of(home):
        _start_service(home, unit)
    else:
        _start_directly(home)


def _leave_to_a_child() -> None:
    if os.fork():
        os._exit(0)


def start_as_an_orphan(home: Home) -> None:
    """Have a daemon started by a process that is no child of this one, and do not wait for it."""
    if unit := units.service_of(home):
        units.systemctl("start", "--no-block", unit)
        return
    subprocess.run(
        programs.command("tsq.daemon", "--detach"),
        env=programs.daemon_environment(home),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=_leave_to_a_child,
    )


def _start_service(home: Home, unit: str) -> None:
    try:
        units.systemctl("start", unit)
    except TsqError as error:
        if presence.migration(home) is not None:  # It has only outlasted the wait for systemctl.
            return
        raise TsqError(presence.read_status(home).get("refusal") or str(error)) from None


def _start_directly(home: Home) -> None:
    with subprocess.Popen(
        programs.command("tsq.daemon", "--detach"),
        env=programs.daemon_environment(home),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as starter:
        said = _wait_until_ready(home, starter).decode(errors="replace").strip().splitlines()
    # Python may print warnings of its own there.
    if refusals := [line for line in said if line.startswith("tsq: ")]:
        raise TsqError(refusals[-1].removeprefix("tsq: "))
    if starter.returncode:
        raise TsqError(f"the daemon cannot start: {said[-1] if said else starter.returncode}")


def _wait_until_ready(home: Home, starter: subprocess.Popen[bytes]) -> bytes:
    """Return the daemon's stderr, which it closes when it is ready or has said why it gave up."""
    while True:
        try:
            return starter.communicate(timeout=_SECONDS_TO_START)[1]
        except subprocess.TimeoutExpired:
            if not presence.does_migration_go_on(home) and not presence.is_at_work(home):
                starter.kill()
                raise TsqError(f"the daemon is slow to start; see {home.daemon_log}") from None

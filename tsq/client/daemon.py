"""Starts, stops and asks after the daemon. None of this touches a job."""

import os
import time
from typing import Any

from tsq.client import connection
from tsq.core.errors import OutcomeUnknown, TsqError
from tsq.home import presence
from tsq.home.paths import Home
from tsq.index.access import read_index

_SECONDS_TO_STOP = 3


def _launch(home: Home) -> None:
    from tsq.home.startup import start_daemon
    from tsq.index import ownership

    ownership.check(home)
    start_daemon(home)


def _local_pid(home: Home) -> int | None:
    pid = presence.daemon_pid(home)
    if pid is not None and pid <= 0:
        host = presence.read_status(home).get("host", "another host")
        raise TsqError(f"{home.path} is in use on {host}; give each host its own TSQ_HOME")
    return pid


def ensure_daemon(home: Home) -> bool:
    """False if there is none, and none may be started."""
    home.create()
    if _local_pid(home) is None:
        if not presence.autostart_allowed():
            return False
        _launch(home)
    return True


def revive(home: Home, *, even_if_stopped: bool = False) -> None:
    """Start a daemon that has crashed, if work is unfinished."""
    if presence.daemon_pid(home) is None and (even_if_stopped or not presence.was_stopped(home)):
        with read_index(home) as index:
            has_work = index.has_work()
        if has_work:
            ensure_daemon(home)


def status(home: Home) -> dict[str, Any]:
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
    give_up_at = time.monotonic() + connection.PATIENCE
    ping = connection.encode("ping", {}, changes=False)
    while True:
        if _local_pid(home) is None:
            _launch(home)
        try:
            connection.exchange(home, ping, connection.PATIENCE, connection.patience_with(home))
            return
        except (connection.NoDaemon, connection.Interrupted):
            # One that another command is starting has the lock before it has a socket.
            if time.monotonic() > give_up_at:
                raise TsqError(connection.HUNG) from None
        except OutcomeUnknown:
            raise TsqError(connection.HUNG) from None
        time.sleep(0.005)


def stop(home: Home) -> None:
    """By signal, which works on a daemon of any version, and on a hung one."""
    import signal

    from tsq.home import startup
    from tsq.index import ownership

    ownership.check(home)
    if os.path.isdir(home.path):
        presence.mark_stopped(home)
    if startup.has_service(home):
        startup.systemctl("stop", startup.UNIT)
    pid = _local_pid(home)
    for number in (signal.SIGTERM, signal.SIGKILL):
        if pid is None or presence.daemon_pid(home) != pid:
            return
        try:
            os.kill(pid, number)
        except ProcessLookupError:
            return
        give_up_at = time.monotonic() + _SECONDS_TO_STOP
        while presence.daemon_pid(home) == pid and time.monotonic() < give_up_at:
            time.sleep(0.005)
    if presence.daemon_pid(home) == pid:
        raise TsqError(f"the daemon (pid {pid}) survives SIGKILL; is its disk hung?")

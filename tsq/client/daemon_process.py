"""Sees to it that a daemon's process exists, or ends one."""

import os
import signal
import time

from tsq.client import connection
from tsq.core.errors import TsqError
from tsq.home import presence, startup
from tsq.home.paths import Home
from tsq.index import ownership
from tsq.linux import files

_SECONDS_TO_STOP = 3


def local_pid(home: Home) -> int | None:
    """Return the daemon's pid, or None if there is no daemon. Refuse one that is out of reach."""
    pid = presence.daemon_pid(home)
    if pid is not None and pid <= 0:
        host = presence.read_status(home).get("host", "another host")
        raise TsqError(f"{home.path} is in use on {host}; give each host its own TSQ_HOME")
    return pid


def ensure_daemon(home: Home, insist: bool = False) -> bool:
    """Start a daemon if there is none. Return False if TSQ_AUTOSTART forbids that."""
    home.create()
    if local_pid(home) is not None:
        return True
    if not (insist or presence.autostart_allowed()):
        return False
    ownership.check(home)
    startup.start_daemon(home)
    return True


def end_daemon(home: Home, pid: int) -> None:
    """End the daemon if it still has this pid. A signal works on any version, and on a hung one."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        if presence.daemon_pid(home) != pid:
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


def end_older_daemon(home: Home, older: connection.OlderDaemon, insist: bool) -> None:
    """Make way for a daemon of this version. Jobs go on, as they do whenever a daemon stops.

    It goes by the pid that replied, so that of many clients none ends another's new daemon.
    """
    if not (insist or presence.autostart_allowed()):
        raise older
    if local_pid(home) == older.pid:
        end_daemon(home, older.pid)
        files.remove(home.stop_marker)  # Nobody meant the queue to stay stopped.


def older_one_returns(home: Home) -> TsqError:
    if startup.has_service(home):
        return TsqError(f"{startup.UNIT} runs an older tsq; run tsq service install (jobs go on)")
    return TsqError("an older tsq keeps starting its daemon for this queue; upgrade it, or end it")

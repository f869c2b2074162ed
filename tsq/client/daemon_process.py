"""Sees to it that a daemon's process exists, or ends one."""

import signal
import time

from tsq.client import connection, upgrade
from tsq.core.errors import TsqError
from tsq.home import presence, startup, units
from tsq.home.paths import Home
from tsq.index import ownership
from tsq.linux import files

_SECONDS_TO_STOP = 3


def ensure_daemon(home: Home, insist: bool = False) -> bool:
    """Start a daemon if there is none. Return False if TSQ_AUTOSTART forbids that."""
    home.create()
    with upgrade.outwaited(home):
        if presence.local_pid(home) is not None:
            return True
        if not (insist or presence.autostart_allowed()):
            return False
        ownership.check(home)
        startup.start_daemon(home)
    return True


def end_daemon(pid: int) -> None:
    """End a daemon that was just seen. A signal works on any version, and on a hung one."""
    import psutil

    from tsq.linux import tree

    try:
        daemon = psutil.Process(pid)
    except psutil.NoSuchProcess:
        return
    for number in (signal.SIGTERM, signal.SIGKILL):
        tree.send([daemon], number)
        give_up_at = time.monotonic() + _SECONDS_TO_STOP
        while time.monotonic() < give_up_at:
            if not tree.is_alive(daemon):
                return
            time.sleep(0.005)
    raise TsqError(f"the daemon (pid {pid}) survives SIGKILL; is its disk hung?")


def end_older_daemon(home: Home, older: connection.OlderDaemon, insist: bool) -> None:
    """Make way for a daemon of this version. Jobs go on, as they do whenever a daemon stops.

    It goes by the pid that replied, so that of many clients none ends another's new daemon.
    """
    if not (insist or presence.autostart_allowed()):
        raise older
    if older.pid <= 0:
        raise presence.in_use_elsewhere(home)
    end_daemon(older.pid)
    files.remove(home.stop_marker)  # Nobody meant the queue to stay stopped.


def older_one_returns(home: Home) -> TsqError:
    if unit := units.service_of(home):
        return TsqError(f"{unit} runs an older tsq; run tsq service install (jobs go on)")
    return TsqError("an older tsq keeps starting its daemon for this queue; upgrade it, or end it")

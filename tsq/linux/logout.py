"""Takes a process that a command has started out of the reach of its user's logout.

Leaving the terminal's session is not enough, since systemd goes by cgroups. It ends a login's
where KillUserProcesses is set. And unless the user lingers, it ends the user's own systemd at the
last logout, and with that all that a desktop's terminal has started.
"""

import math
import os
import pwd
import re
import time

from tsq.linux import memory_limits, systemd

WARNING = "logging out will end the daemon and its jobs"
_WHO_LINGERS = "/var/lib/systemd/linger"
_SECONDS_BETWEEN_TRIES = 10


def mend() -> str:
    return f"ask for: sudo loginctl enable-linger {os.getuid()}"


def _user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return ""


def _is_under_the_manager(pid: int) -> bool:
    return f"/user@{os.getuid()}.service/" in systemd.cgroup_of(pid)


def _is_in_a_login_that_kills(pid: int) -> bool:
    is_in_a_login = re.search(r"/session-\w+\.scope$", systemd.cgroup_of(pid))
    return bool(is_in_a_login) and systemd.kills_at_logout(_user_name())


def would_end(pid: int) -> bool:
    """Return whether this user's logout would end a process."""
    if _is_under_the_manager(pid):
        return systemd.lingering() is False
    return _is_in_a_login_that_kills(pid)


class Shelter:
    """Moves this process to safety if it needs that, and then sees that it stays safe."""

    def __init__(self) -> None:
        pid = os.getpid()
        # Whoever gave it a scope with a limit meant it to stay there.
        may_leave = _is_under_the_manager(pid) and not memory_limits.has_its_own()
        self._dies_with_its_login = _is_in_a_login_that_kills(pid)
        if may_leave or self._dies_with_its_login:
            self._linger()
            # Even without lingering, it then lasts for as long as any login of the user's does.
            if systemd.enter_scope("tsq-daemon"):
                self._dies_with_its_login = False
        self._needs_lingering = _is_under_the_manager(pid)
        self._lingers, self._asked_at = False, -math.inf
        self.is_safe()

    def _linger(self) -> bool:
        if systemd.lingering() is False:
            systemd.set_lingering(True)
        return systemd.lingering() is not False

    def is_safe(self) -> bool:
        """Turn lingering on again if someone has turned it off. This is quick enough for `add`."""
        if self._dies_with_its_login or not self._needs_lingering:
            return not self._dies_with_its_login
        if os.path.exists(f"{_WHO_LINGERS}/{_user_name()}"):
            return True
        if time.monotonic() > self._asked_at + _SECONDS_BETWEEN_TRIES:
            self._lingers, self._asked_at = self._linger(), time.monotonic()
        return self._lingers

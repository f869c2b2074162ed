"""Takes a process that a command has started out of the reach of its user's logout.

Leaving the terminal's session is not enough, since systemd goes by cgroups. It ends a login's
where KillUserProcesses is set. And unless the user lingers, it ends the user's own systemd at the
last logout, and with that all that a desktop's terminal has started.
"""

import os
import pwd
import re

from tsq.linux import systemd

WARNING = "logging out will end the daemon and its jobs"


def mend() -> str:
    return f"ask for: sudo loginctl enable-linger {os.getuid()}"


def _user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return ""


def outlast() -> bool:
    """Move this process to safety if it needs that. Return False if a logout will still end it."""
    cgroup = systemd.cgroup_of(os.getpid())
    is_in_a_login = re.search(r"/session-\w+\.scope$", cgroup)
    is_under_the_manager = f"/user@{os.getuid()}.service/" in cgroup
    if not (is_under_the_manager or (is_in_a_login and systemd.kills_at_logout(_user_name()))):
        return True
    if systemd.lingering() is False:
        systemd.set_lingering(True)
    # Even without lingering, it then lasts for as long as any login of the user's does.
    has_moved = systemd.enter_scope("tsq-daemon") is not None
    return (has_moved or is_under_the_manager) and systemd.lingering() is not False

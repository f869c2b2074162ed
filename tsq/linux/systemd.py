"""Talks to the user's systemd and to logind, through their commands."""

import os
import re
import subprocess
import time

_SECONDS_TO_ANSWER = 10
_SECONDS_BETWEEN_LOOKS = 0.005
_NO_TASK_LIMIT = 2**64 - 1
# Its first releases stop a whole scope when one process runs out of memory, and cannot be told not
# to. Earlier versions never do that, and so have no such setting for a scope.
_FIRST_THAT_STOPS_SCOPES = 252
_LOGIND = "org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"


def ask(*argv: str) -> str | None:
    """Run one of systemd's commands. Return its output, or None if it fails or is too slow."""
    # cron sets no XDG_RUNTIME_DIR, and the user's manager is found by it.
    env = {"XDG_RUNTIME_DIR": f"/run/user/{os.getuid()}", **os.environ}
    try:
        done = subprocess.run(
            argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS_TO_ANSWER
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else os.fsdecode(done.stdout).strip()


def cgroup_of(pid: int) -> str:
    """Return the cgroup in which systemd keeps a process, or "" if it is in none."""
    paths = {}
    try:
        with open(f"/proc/{pid}/cgroup", errors="surrogateescape") as file:
            for line in file:
                _number, controllers, paths[controllers] = line.rstrip("\n").split(":", 2)
    except FileNotFoundError:
        return ""
    # The first is the version 2 hierarchy's.
    return paths.get("", paths.get("name=systemd", ""))


def manager_property(name: str) -> str | None:
    return ask("systemctl", "--user", "show", f"--property={name}", "--value")


def lingering() -> bool | None:
    """Return whether the user's systemd outlasts a logout, or None if logind cannot say."""
    lingers = ask("loginctl", "show-user", str(os.getuid()), "--property=Linger", "--value")
    if lingers is None:  # logind also fails for a user who neither lingers nor is logged in.
        return None if ask("loginctl", "list-users") is None else False
    return lingers == "yes"


def set_lingering(is_on: bool) -> None:
    """Try it. The machine's policy may forbid it."""
    verb = "enable-linger" if is_on else "disable-linger"
    ask("loginctl", "--no-ask-password", verb, str(os.getuid()))  # Outside a login it needs that.


def kills_at_logout(user: str) -> bool:
    """Return whether logind ends what is left of this user's login, by logind.conf(5)."""
    names = "KillUserProcesses", "KillOnlyUsers", "KillExcludeUsers"
    answer = ask("busctl", "get-property", *_LOGIND, *names)
    if answer is None:
        return False
    kills, *lists = answer.splitlines()  # Such as `b true`, `as 1 "ada"` and `as 0`.
    only, excluded = (re.findall(r'"([^"]*)"', each) for each in lists)
    if user in (excluded or ["root"]):
        return False
    return user in only if only else kills == "b true"


def _ask_for_scope(unit: str, properties: list[str]) -> bool:
    """Each property is a name, a D-Bus type and a value."""
    answer = ask(
        *("busctl", "--user", "call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1"),
        *("org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))"),
        unit,
        "fail",  # What to do if this conflicts with another request.
        str(len(properties)),
        *" ".join(properties).split(),
        "0",  # The number of further units.
    )
    return answer is not None


def _never_stops_scopes() -> bool:
    version = re.search(r"\d+", manager_property("Version") or "")
    return version is not None and int(version[0]) < _FIRST_THAT_STOPS_SCOPES


def enter_scope(name: str, *, delegated: bool = False) -> str | None:
    """Move this process into a new scope of the user's systemd. Return its cgroup, or None."""
    pid = os.getpid()
    unit = f"{name}-{pid}-{os.urandom(4).hex()}.scope"
    properties = [
        f"PIDs au 1 {pid}",
        f"Delegate b {str(delegated).lower()}",
        "CollectMode s inactive-or-failed",
        f"TasksMax t {_NO_TASK_LIMIT}",
    ]
    is_made = _ask_for_scope(unit, [*properties, "OOMPolicy s continue"])
    if not is_made and not (_never_stops_scopes() and _ask_for_scope(unit, properties)):
        return None
    give_up_at = time.monotonic() + _SECONDS_TO_ANSWER
    while not (cgroup := cgroup_of(pid)).endswith(unit):
        if time.monotonic() > give_up_at:
            return None
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    return cgroup

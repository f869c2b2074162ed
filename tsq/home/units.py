"""Finds the systemd unit that serves a queue on this host.

Every host that shares a home directory reads the same units, so each unit names its host.
"""

import os
import re
import subprocess

from tsq.core.errors import TsqError
from tsq.home import paths
from tsq.home.paths import Home
from tsq.linux import files
from tsq.linux.machine import host_name

_CONDITION = "ConditionHost="


def _this_host(stand_in: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", stand_in, host_name())


def condition() -> str:
    """Return the line that keeps a unit to this host. Its value is a pattern."""
    return _CONDITION + _this_host(stand_in="?")


def _condition_of(unit_path: str) -> str | None:
    try:
        with open(unit_path, encoding="utf-8", errors="replace") as file:
            return next((line.strip() for line in file if line.startswith(_CONDITION)), None)
    except FileNotFoundError:
        return None


def other_host_of(unit_path: str) -> str | None:
    """Return the host that a unit is kept to, unless that is this one."""
    found = _condition_of(unit_path)
    return found.removeprefix(_CONDITION) if found and found != condition() else None


def path_for_this_host() -> str:
    """The first host gets `tsq.service`, and each further one `tsq-HOST.service`.

    A unit that names no host may be any host's, and so is left alone.
    """
    directory = f"{paths.config_root()}/systemd/user"
    plain, named = f"{directory}/tsq.service", f"{directory}/tsq-{_this_host(stand_in='_')}.service"
    is_anothers = os.path.exists(plain) and _condition_of(plain) != condition()
    return named if is_anothers or os.path.exists(named) else plain


def service_of(home: Home) -> str | None:
    """Return the name of the queue's unit, if it has one that runs on this host."""
    marker = files.read_json(home.service_marker)
    if not marker or not os.path.exists(marker["unit"]) or other_host_of(marker["unit"]):
        return None
    return os.path.basename(str(marker["unit"]))


def systemctl(*arguments: str) -> str:
    # cron sets no XDG_RUNTIME_DIR, and systemctl finds the user's manager by it.
    env = {"XDG_RUNTIME_DIR": f"/run/user/{os.getuid()}", **os.environ}
    words = ["systemctl", "--user", *arguments]
    try:
        done = subprocess.run(
            words, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise TsqError(f"{' '.join(words)} failed: {error}") from None
    if done.returncode:
        raise TsqError(f"{' '.join(words)} failed: {' '.join(done.stderr.split())}")
    return done.stdout.strip()

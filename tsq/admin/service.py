"""Installs and removes the systemd user service."""

import os
import re
import subprocess
from importlib import resources

from tsq.client import daemon
from tsq.client.index import read_index
from tsq.core.errors import TsqError
from tsq.core.text import inert
from tsq.home import paths, programs, startup
from tsq.home.startup import UNIT, systemctl
from tsq.index import ownership
from tsq.linux import files

# A service inherits nothing from the shell. These decide which queue, driver and Slurm it finds.
_DIRECTORIES = (
    "TSQ_HOME",
    "TSQ_CONFIG",
    "TSQ_SITE_CONFIG",
    "TSQ_LEASE_DIR",
    "XDG_STATE_HOME",
    "XDG_CONFIG_HOME",
)
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "SLURM_CONF")


def _quote(word: str) -> str:
    """Quote a word for a unit file."""
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{inert(escaped)}"'


def _environment() -> dict[str, str]:
    variables = {}
    for name in (*_DIRECTORIES, *_SEARCH_PATHS):
        if value := os.environ.get(name):
            variables[name] = os.path.abspath(value) if name in _DIRECTORIES else value
    return variables


def unit_text() -> str:
    """Return the packaged unit, with this installation's command and this shell's variables."""
    program, *arguments = programs.command("tsq.daemon")
    lines = [f"ExecStart={_quote(program)} {' '.join(arguments)}"]
    for name, value in _environment().items():
        lines.append("Environment=" + _quote(f"{name}={value}"))
    template = resources.files(__package__).joinpath(UNIT).read_text(encoding="utf-8")
    # With a function as the replacement, backslashes in it stay as they are.
    return re.sub(r"(?m)^ExecStart=.*$", lambda _: "\n".join(lines), template)


def _loginctl(*arguments: str) -> str | None:
    """Run loginctl and return its output, or None if it fails."""
    try:
        done = subprocess.run(
            ["loginctl", "--no-ask-password", *arguments],
            capture_output=True,
            text=True,
            timeout=30,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout.strip()


def lingering() -> bool | None:
    """Return whether this user's services outlast a logout, or None if logind cannot say."""
    if _loginctl("list-users") is None:
        return None
    return _loginctl("show-user", str(os.getuid()), "--property=Linger", "--value") == "yes"


def has_systemd() -> bool:
    try:
        systemctl("show-environment")
    except TsqError:
        return False
    return True


def install(home: paths.Home, force: bool) -> list[str]:
    """Install the service and turn lingering on, and return any warnings."""
    if not has_systemd():
        raise TsqError("no systemd user manager is running here; tsq works without a service")
    unit = startup.unit_path()
    if os.path.exists(unit) and not startup.has_service(home) and not force:
        raise TsqError(f"{unit} exists, and is not this queue's; uninstall it, or use --force")
    home.create()
    ownership.check(home)
    daemon.refuse_a_newer_daemon(home)
    lingered = lingering()
    if lingered is False:
        _loginctl("enable-linger", str(os.getuid()))  # Outside a session it needs the uid.
    warnings = []
    mend = f"ask for: sudo loginctl enable-linger {os.getuid()}"
    if lingered is None:
        warnings.append("there is no logind to ask about lingering; without it, logout ends jobs")
    elif not lingering():
        if not force:
            raise TsqError(
                f"lingering is off, so logout would end your jobs; {mend}, or use --force"
            )
        warnings.append(f"lingering is off, so logout will end your jobs; {mend}")
    earlier = files.read_json(home.service_marker) or {}
    os.makedirs(os.path.dirname(unit), exist_ok=True)
    with open(unit, "w", encoding="utf-8") as file:
        file.write(unit_text())
    systemctl("daemon-reload")
    systemctl("enable", UNIT)
    # From here on, anyone who starts the daemon does so through systemd.
    turned_on = earlier.get("turned_lingering_on") or lingered is False
    files.write_json(home.service_marker, {"unit": unit, "turned_lingering_on": turned_on})
    daemon.restart(home)
    return warnings


def uninstall(home: paths.Home) -> list[str]:
    """Remove the service, turn lingering off if tsq turned it on, and return any warnings."""
    if not startup.has_service(home):
        raise TsqError("this queue has no service installed")
    marker = files.read_json(home.service_marker)
    systemctl("disable", "--now", UNIT)
    files.remove(marker["unit"])
    files.remove(home.service_marker)
    files.remove(home.stop_marker)
    systemctl("daemon-reload")
    daemon.revive(home)
    with read_index(home) as index:
        jobs_run = bool(index.running())
    if marker["turned_lingering_on"] and jobs_run:
        return ["lingering stays on for the running jobs; later, run loginctl disable-linger"]
    if marker["turned_lingering_on"]:
        _loginctl("disable-linger", str(os.getuid()))
    return []

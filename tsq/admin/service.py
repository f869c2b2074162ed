"""Installs and removes the systemd user service."""

import os
import re
from importlib import resources

from tsq.client import daemon
from tsq.core.errors import TsqError
from tsq.core.text import inert
from tsq.home import paths, programs, units
from tsq.home.units import systemctl
from tsq.index import ownership
from tsq.linux import files, logout, systemd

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
    """Return the packaged unit, for this host, installation and shell."""
    program, *arguments = programs.command("tsq.daemon")
    lines = [f"ExecStart={_quote(program)} {' '.join(arguments)}"]
    for name, value in _environment().items():
        lines.append("Environment=" + _quote(f"{name}={value}"))
    template = resources.files(__package__).joinpath("tsq.service").read_text(encoding="utf-8")
    template = template.replace("[Unit]\n", f"[Unit]\n{units.condition()}\n")
    # With a function as the replacement, backslashes in it stay as they are.
    return re.sub(r"(?m)^ExecStart=.*$", lambda _: "\n".join(lines), template)


def has_systemd() -> bool:
    try:
        systemctl("show-environment")
    except TsqError:
        return False
    return True


def _turn_lingering_on(force: bool) -> list[str]:
    """Return a warning if it stays off."""
    if systemd.lingering() is False:
        systemd.set_lingering(True)
    lingers = systemd.lingering()
    if lingers is None:
        return ["there is no logind to ask about lingering; without it, logout ends jobs"]
    if lingers:
        return []
    if not force:
        raise TsqError(
            f"lingering is off, so logout would end your jobs; {logout.mend()}, or use --force"
        )
    return [f"lingering is off, so logout will end your jobs; {logout.mend()}"]


def _remove_unit(path: str) -> None:
    systemctl("disable", "--now", os.path.basename(path))
    files.remove(path)


def install(home: paths.Home, force: bool) -> list[str]:
    """Install the service and turn lingering on, and return any warnings."""
    if not has_systemd():
        raise TsqError("no systemd user manager is running here; tsq works without a service")
    earlier = files.read_json(home.service_marker) or {}
    unit = earlier["unit"] if units.service_of(home) else units.path_for_this_host()
    if os.path.exists(unit) and not units.service_of(home) and not force:
        raise TsqError(f"{unit} is another queue's; use --force to give it to this one")
    other_host = units.other_host_of(earlier["unit"]) if earlier else None
    if other_host and not force:
        raise TsqError(f"this queue's service is on {other_host}; use --force to move it here")
    home.create()
    ownership.check(home)
    daemon.refuse_a_newer_daemon(home)
    warnings = _turn_lingering_on(force)
    if other_host:
        _remove_unit(earlier["unit"])
    os.makedirs(os.path.dirname(unit), exist_ok=True)
    with open(unit, "w", encoding="utf-8") as file:
        file.write(unit_text())
    systemctl("daemon-reload")
    systemctl("enable", os.path.basename(unit))
    # From here on, anyone who starts the daemon does so through systemd.
    files.write_json(home.service_marker, {"unit": unit})
    daemon.restart(home)
    return warnings


def uninstall(home: paths.Home) -> None:
    """Remove the service. Lingering stays on, since the daemons of other queues may rely on it."""
    if not units.service_of(home):
        raise TsqError("this queue has no service installed on this host")
    marker = files.read_json(home.service_marker)
    _remove_unit(marker["unit"])
    files.remove(home.service_marker)
    files.remove(home.stop_marker)
    systemctl("daemon-reload")
    daemon.revive(home)

"""What `tsq -H HOST doctor` checks before the host's own doctor does the rest."""

import contextlib
import time

from tsq.admin.checks import Check
from tsq.api import link, submitter
from tsq.api.channel import SETUP_FAILED, Channel
from tsq.api.hosts import NOT_INSTALLED, Host
from tsq.cli.commands.doctor import print_checks
from tsq.core.errors import TsqError
from tsq.version import __version__


def _mend(host: Host, error: TsqError) -> str:
    if SETUP_FAILED in str(error):
        return f"try [hosts.{host.name}] setup in a shell there"
    if NOT_INSTALLED not in str(error) and "too old" not in str(error):
        return f"see to it that ssh {host.name} works"
    unpack = 'd=$(mktemp -d) && tar -x -C "$d" && pipx install --force "$d"'
    return f"in a clone of tsq, run: git archive HEAD | ssh {host.name} '{unpack}'"


def _checks(host: Host) -> list[Check]:
    began = time.monotonic()
    try:
        with contextlib.closing(Channel(host)) as channel:
            channel.await_greeting()
        seconds = time.monotonic() - began
        program = link.call(host, "installation")["program"]
    except TsqError as error:
        return [Check("ssh", "problem", str(error), _mend(host, error))]
    here = "" if channel.version == __version__ else f", and this one is {__version__}"
    checks = [
        Check("ssh", "ok", f"{host.name} has answered in {seconds:.2f} s"),
        Check("command", "ok", f"{program} is tsq {channel.version}{here}"),
    ]
    try:
        path = host.far_path(submitter.absolute("."))
        there = link.call(host, "directory", path=path, must_exist=True)
        return [*checks, Check("path", "ok", f"this directory is {there} there")]
    except TsqError as error:
        return [*checks, Check("path", "warning", *str(error).split("; ", 1))]


def check_the_way(host: Host, quietly: bool) -> bool:
    """Return whether tsq answers there. If it does, then `quietly` nothing is printed."""
    checks = _checks(host)
    is_reached = checks[0].status == "ok"
    if not (quietly and is_reached):
        print_checks(checks, as_json=quietly)
    return is_reached

"""Starts a queue's daemon: through systemd if it has a service, and directly if not."""

import os
import subprocess

from tsq.core.errors import TsqError
from tsq.home import paths, presence, programs
from tsq.linux import files

UNIT = "tsq.service"
_START_SECONDS = 30


def unit_path() -> str:
    return f"{paths.config_root()}/systemd/user/{UNIT}"


def has_service(home: paths.Home) -> bool:
    marker = files.read_json(home.service_marker)
    return bool(marker) and os.path.exists(marker["unit"])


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


def _starter(home: paths.Home) -> tuple[list[str], dict[str, str]]:
    """tsq-api has no daemon, and leaves that to the tsq command, wherever that is installed."""
    env = programs.daemon_environment(home)
    if os.path.isdir(os.path.join(os.path.dirname(os.path.dirname(__file__)), "daemon")):
        return programs.command("tsq.daemon", "--detach"), env
    import shutil

    # A notebook's server often lacks pipx's directory in its PATH.
    places = os.pathsep.join([*os.get_exec_path(), os.path.expanduser("~/.local/bin")])
    if not (program := shutil.which("tsq", path=places)):
        raise TsqError("no daemon runs, and tsq-api has none; install the tsq command with pipx")
    for name in ("PYTHONPATH", "PYTHONHOME"):
        env.pop(name, None)
    return [program, "daemon", "start"], env


def start_daemon(home: paths.Home) -> None:
    """Return once a daemon has the queue. Any number of processes may call this at once."""
    home.create()
    if has_service(home):
        try:
            systemctl("start", UNIT)
        except TsqError as error:
            raise TsqError(presence.read_status(home).get("refusal") or str(error)) from None
        return
    command, env = _starter(home)
    try:
        # The daemon closes this pipe when it is ready, or writes there why it gave up.
        started = subprocess.run(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,
            timeout=_START_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise TsqError(f"the daemon is slow to start; see {home.daemon_log}") from None
    # Python may print warnings of its own there.
    said = started.stderr.decode(errors="replace").strip().splitlines()
    if refusals := [line for line in said if line.startswith("tsq: ")]:
        raise TsqError(refusals[-1].removeprefix("tsq: "))
    if started.returncode:
        raise TsqError(f"the daemon cannot start: {said[-1] if said else started.returncode}")

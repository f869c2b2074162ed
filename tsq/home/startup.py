"""Starts a queue's daemon: through systemd if it has a service, and directly if not."""

import os
import subprocess
import time

from tsq.core.errors import TsqError
from tsq.home import paths, presence, programs
from tsq.home.paths import Home
from tsq.linux import files

UNIT = "tsq.service"
_SECONDS_TO_START = 30
_LONGEST_MIGRATION = 600


def unit_path() -> str:
    return f"{paths.config_root()}/systemd/user/{UNIT}"


def has_service(home: Home) -> bool:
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


def start_daemon(home: Home) -> None:
    """Return once a daemon has the queue. Any number of processes may call this at once."""
    home.create()
    if has_service(home):
        _start_service(home)
    else:
        _start_directly(home)


def _leave_to_a_child() -> None:
    if os.fork():
        os._exit(0)


def start_as_an_orphan(home: Home) -> None:
    """Have a daemon started by a process that is no child of this one, and do not wait for it."""
    if has_service(home):
        systemctl("start", "--no-block", UNIT)
        return
    subprocess.run(
        programs.command("tsq.daemon", "--detach"),
        env=programs.daemon_environment(home),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=_leave_to_a_child,
    )


def _start_service(home: Home) -> None:
    try:
        systemctl("start", UNIT)
    except TsqError as error:
        raise TsqError(presence.read_status(home).get("refusal") or str(error)) from None


def _start_directly(home: Home) -> None:
    with subprocess.Popen(
        programs.command("tsq.daemon", "--detach"),
        env=programs.daemon_environment(home),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as starter:
        said = _wait_until_ready(home, starter).decode(errors="replace").strip().splitlines()
    # Python may print warnings of its own there.
    if refusals := [line for line in said if line.startswith("tsq: ")]:
        raise TsqError(refusals[-1].removeprefix("tsq: "))
    if starter.returncode:
        raise TsqError(f"the daemon cannot start: {said[-1] if said else starter.returncode}")


def _wait_until_ready(home: Home, starter: subprocess.Popen[bytes]) -> bytes:
    """Return the daemon's stderr, which it closes when it is ready or has said why it gave up."""
    give_up_at = time.monotonic() + _LONGEST_MIGRATION
    while True:
        try:
            return starter.communicate(timeout=_SECONDS_TO_START)[1]
        except subprocess.TimeoutExpired:
            is_migrating = presence.is_at_work(home) and time.monotonic() < give_up_at
            if not is_migrating:
                starter.kill()
                raise TsqError(f"the daemon is slow to start; see {home.daemon_log}") from None

"""Runs a command beside a running job, for no longer than the job has its cards."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Sequence

from tsq.api import calls, link
from tsq.core.errors import TsqError
from tsq.home.paths import Home

_POLL = 0.5
_SHELL_SIGNAL_BASE = 128


@contextlib.contextmanager
def _keys_left_to_the_command() -> Iterator[None]:
    """Ctrl-C reaches this process too, and is the command's to handle."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGQUIT) if is_main else ()
    # A handler, since the command would inherit SIG_IGN.
    before = {number: signal.signal(number, lambda *_: None) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _still_runs(home: Home, job: int, attempt: int) -> bool:
    try:
        now = link.call(home, "lease", job=job)
    except TsqError:
        return False  # It has been removed.
    return bool(now["state"] == "running" and now["attempt"] == attempt)


def run_beside(home: Home, job: object, words: Sequence[str]) -> int:
    """Run the command, or for none the user's shell, and return its status as a shell gives it."""
    command = list(words) or [os.environ.get("SHELL") or "bash"]
    caller = {"env": dict(os.environ), "has_terminal": os.isatty(0) and os.isatty(1)}
    plan = link.call(home, "plan_exec", job=job, command=command, **caller)
    with _keys_left_to_the_command():
        try:
            process = subprocess.Popen(plan["argv"], cwd=plan["cwd"], env=plan["env"])
        except OSError as error:
            raise TsqError(f"cannot run {error.filename}: {error.strerror}") from None
        its_job = {"job": plan["job"], "attempt": plan["attempt"]}
        while process.poll() is None and _still_runs(home, **its_job):
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_POLL)
        # The job's runner knows it by its environment, so it misses one under `env -i`.
        was_missed = process.poll() is None
        process.kill()
        status = process.wait()
    if was_missed or (status and link.call(home, "has_ended_exec", **its_job)):
        calls.log.warning("tsq: job %d has ended, and so has what ran beside it", plan["job"])
    return status if status >= 0 else _SHELL_SIGNAL_BASE - status

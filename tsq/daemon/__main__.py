"""Starts the daemon's process, unless another daemon already serves the queue.

With `--detach` it forks, and lets go of its starter's stderr once it is ready.
"""

import os
import sys

from tsq.core.errors import TsqError
from tsq.core.units import MIB
from tsq.home import presence, programs
from tsq.home.paths import Home
from tsq.index import ownership
from tsq.linux import process

# The unit file tells systemd that starting again will not help after this exit code.
_REFUSED = 78
_LOG_BYTES = MIB
_LONGEST_REFUSAL = 500
_STDERR = 2


def _open_log(home: Home, to_file: bool) -> None:
    import logging.handlers

    handler: logging.Handler = logging.StreamHandler()
    if to_file:
        handler = logging.handlers.RotatingFileHandler(
            home.daemon_log, maxBytes=_LOG_BYTES, backupCount=2, errors="backslashreplace"
        )
    # The journal adds the time itself.
    in_journal = "JOURNAL_STREAM" in os.environ and not to_file
    pattern = "%(message)s" if in_journal else "%(asctime)s %(message)s"
    logging.basicConfig(level=logging.INFO, format=pattern, handlers=[handler])
    logging.raiseExceptions = False  # A full disk is no reason to print a traceback.


def _serve(home: Home, lock: int, detached: bool) -> None:
    # Imported only by the one daemon that got the lock, of the many that may have been started.
    from tsq.daemon.loop import Daemon
    from tsq.linux import inheritance, logout

    inheritance.undo_restrictions()
    _open_log(home, to_file=detached)
    daemon = Daemon(home, lock, logout.Shelter() if detached else None)
    if detached:
        # The starter reads stderr to its end, so this tells it that the daemon is ready.
        log_file = os.open(home.daemon_log, os.O_WRONLY | os.O_APPEND)
        os.dup2(log_file, _STDERR)
    try:
        daemon.serve()
    except TsqError as error:
        daemon.refuse_all(error)
        raise


def _report_failure(error: Exception, lock: int | None) -> int:
    """Say why the daemon cannot go on, and return its exit code."""
    why = str(error)
    if not isinstance(error, TsqError | OSError):
        sys.excepthook(type(error), error, error.__traceback__)
        why = f"the daemon failed: {error!r}"
    print(f"tsq: {why}", file=sys.stderr)
    if lock is None:
        return _REFUSED if isinstance(error, presence.InUse) else 1
    # For the next client to show.
    presence.update_status(lock, {"trouble": None, "refusal": why[:_LONGEST_REFUSAL]})
    return _REFUSED if isinstance(error, TsqError) else 1


def main() -> int:
    detached = "--detach" in sys.argv
    if detached and os.fork():
        return 0
    home = Home()
    lock = None
    os.environ.update(programs.daemon_environment(home))
    os.umask(0o077)
    try:
        home.create()
        ownership.check(home)
        lock = presence.take_lock(home)
        if lock is None:
            if detached:
                return 0
            raise presence.InUse(f"a daemon already serves {home.path}; see tsq daemon status")
        os.chdir("/")
        process.set_name("tsq-daemon")
        _serve(home, lock, detached)
    except Exception as error:
        return _report_failure(error, lock)
    return 0


if __name__ == "__main__":
    # An ordinary exit would close the index. That deletes its WAL files, which readers need and
    # cannot make again on a full disk.
    os._exit(main())

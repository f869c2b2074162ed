"""The daemon's process. With --detach it leaves its starter, and closes stderr once it is ready."""

import json
import os
import sys

from tsq.core.errors import TsqError
from tsq.home import presence, programs
from tsq.home.paths import Home
from tsq.index import ownership
from tsq.linux import process

# The unit file tells systemd that starting again will not help after this.
_REFUSED = 78


def _open_log(home: Home, to_file: bool) -> None:
    import logging.handlers

    handler: logging.Handler = logging.StreamHandler()
    if to_file:
        handler = logging.handlers.RotatingFileHandler(
            home.daemon_log, maxBytes=1 << 20, backupCount=2, errors="backslashreplace"
        )
    # The journal adds the time itself.
    in_journal = "JOURNAL_STREAM" in os.environ and not to_file
    pattern = "%(message)s" if in_journal else "%(asctime)s %(message)s"
    logging.basicConfig(level=logging.INFO, format=pattern, handlers=[handler])
    logging.raiseExceptions = False  # A full disk is no reason to print a traceback.


def _serve(home: Home, lock: int, detached: bool) -> None:
    # Imported only by the one daemon that got the lock, of the many that may have been started.
    from tsq.daemon.loop import Daemon
    from tsq.linux import inheritance

    inheritance.undo_restrictions()
    _open_log(home, to_file=detached)
    daemon = Daemon(home, lock)
    if detached:
        os.dup2(os.open(home.daemon_log, os.O_WRONLY | os.O_APPEND), 2)
    try:
        daemon.serve()
    except TsqError as error:
        daemon.refuse_all(error)
        raise


def _leave_word(lock: int, refusal: str) -> None:
    try:
        status = json.loads(os.pread(lock, 1 << 16, 0))
    except ValueError:
        status = {}
    presence.write_status(lock, status | {"trouble": None, "refusal": refusal[:500]})


def main() -> int:
    detached = "--detach" in sys.argv
    if detached and os.fork():
        return 0
    home, lock = Home(), None
    os.environ.update(programs.daemon_environment(home))
    os.umask(0o077)
    try:
        home.create()
        ownership.check(home)
        if (lock := presence.take_lock(home)) is None:
            if detached:
                return 0
            raise TsqError(f"a daemon already serves {home.path}; see tsq daemon status")
        os.chdir("/")
        process.set_name("tsq-daemon")
        _serve(home, lock, detached)
    except Exception as error:
        why = str(error)
        if not isinstance(error, TsqError | OSError):
            sys.excepthook(type(error), error, error.__traceback__)
            why = f"the daemon failed: {error!r}"
        print(f"tsq: {why}", file=sys.stderr)
        if lock is not None:
            _leave_word(lock, why)
        return _REFUSED if lock is not None and isinstance(error, TsqError) else 1
    return 0


if __name__ == "__main__":
    # Closing the index would delete its WAL files, which readers cannot make on a full disk.
    os._exit(main())

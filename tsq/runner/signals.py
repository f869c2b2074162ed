"""The signals that a runner takes, by what each means to it."""

import os
import signal

INTERRUPTS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)
# These are passed on to the job. Slurm's --signal sends them, and by default they kill the runner.
RELAYED = (signal.SIGUSR1, signal.SIGUSR2)
FOR_THE_CONSOLE = (signal.SIGWINCH, signal.SIGCONT)
_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)


def to_catch(has_console: bool) -> list[int]:
    # Whatever nohup told `tsq run` to ignore, it and its job go on ignoring.
    heeded = [each for each in INTERRUPTS if signal.getsignal(each) != signal.SIG_IGN]
    numbers: list[int] = [signal.SIGCHLD, *heeded, *RELAYED]
    if has_console:
        numbers += FOR_THE_CONSOLE
    return numbers


def reached_the_job_too(number: int) -> bool:
    """Return whether a signal is from the keyboard, for a job on this process's own terminal."""
    if number not in _FROM_THE_KEYBOARD:
        return False
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False

"""Runs a command again and again while every core is kept busy, until it fails.

`make stress` calls it as `python -m tests.support.stress TIMES COMMAND...`.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time

from tests.support.harness import end_descendants
from tsq.linux.process import adopt_orphans

# It ends by itself if this process is killed.
BUSY_LOOP = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(100_000))"


def run(command):
    """Returns the command's status. An interrupt is passed on, so that its tests clean up."""
    process = subprocess.Popen(command, start_new_session=True)
    try:
        return process.wait()
    except KeyboardInterrupt:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGINT)
        process.wait()
        raise


def repeat(times, command):
    for count in range(1, times + 1):
        began = time.monotonic()
        if run(command) != 0:
            sys.exit(f"stress: run {count} of {times} failed")
        seconds = time.monotonic() - began
        print(f"stress: run {count} of {times} passed in {seconds:.0f} s", flush=True)


def main(times, *command):
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    adopt_orphans()
    try:
        for _ in os.sched_getaffinity(0):
            # Linux may share out time by session, and each daemon and job has its own.
            subprocess.Popen([sys.executable, "-c", BUSY_LOOP], start_new_session=True)
        repeat(int(times), command)
    except KeyboardInterrupt:
        sys.exit("stress: interrupted")
    finally:
        end_descendants(is_spared=lambda process: False)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""The real daemon, killed at a point that is named by what it asks of SQLite and the system.

Its arguments are patterns, which must match its calls in turn; it dies before the last. A call
reads as an SQL statement, or as an audit event or system call with its arguments.
"""

import os
import re
import socket
import sqlite3
import subprocess
import sys

from tests.support.harness import ROOT


def spawn(*patterns):
    return subprocess.Popen([sys.executable, "-m", __name__, *patterns], cwd=ROOT)


def start(tsq, *patterns):
    """Returns once it listens."""
    (tsq.home / "daemon.lock").unlink(missing_ok=True)  # It holds an earlier daemon's status.
    daemon = spawn(*patterns)
    tsq.await_daemon()
    return daemon


def main(patterns):
    def see(call):
        if patterns and re.search(patterns[0], call):
            del patterns[0]
            if not patterns:
                os.kill(os.getpid(), 9)

    def connect(*arguments, real=sqlite3.connect, **keywords):
        connection = real(*arguments, **keywords)
        connection.set_trace_callback(see)
        return connection

    def send_fds(connection, buffers, descriptors, real=socket.send_fds):
        see(f"send_fds {len(descriptors)}")
        sent = real(connection, buffers, descriptors)
        see("sent")
        return sent

    sqlite3.connect, socket.send_fds = connect, send_fds
    sys.addaudithook(
        lambda event, arguments: event.startswith(EVENTS) and see(f"{event} {arguments}")
    )
    from tsq.daemon.__main__ import main

    main()


EVENTS = ("open", "os.mkdir", "os.rename", "fcntl.", "subprocess.")

if __name__ == "__main__":
    main(sys.argv[1:])

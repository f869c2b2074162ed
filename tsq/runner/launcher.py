"""The launcher: a process that finds a runner for each attempt that the daemon hands it.

It has the runner's code loaded, so a fork of it shares its memory, and cannot mix two versions of
tsq. But a fork spends its first milliseconds copying pages, which is most of the cost of a short
job. So a runner whose job was short offers to take another, and exits if none comes at once.
"""

import gc
import os
import signal
import socket
import sys
import time
from typing import NamedTuple, NoReturn

from tsq.attempt.directory import Attempt
from tsq.home.paths import Home
from tsq.home.programs import LAUNCHER
from tsq.linux import cgroups, process, tree
from tsq.runner.handover import Handover
from tsq.runner.run import run_attempt

_MOST_DESCRIPTORS = 253  # The kernel passes no more in one message.
_MOST_MESSAGE_BYTES = 64
_SHORT_JOB_SECONDS = 0.2
_OFFER_SECONDS = 0.05


class _Assignment(NamedTuple):
    """An attempt to be run, as it travels from the daemon to the launcher and on to a runner."""

    message: bytes  # The job's id and the attempt's number, as in b"12 1".
    descriptors: list[int]  # The attempt's lock, its control FIFO, and then its leases.

    @classmethod
    def receive(cls, source: socket.socket) -> "_Assignment | None":
        """Wait for an assignment. Return None if the socket is closed instead."""
        message, descriptors, _, _ = socket.recv_fds(source, _MOST_MESSAGE_BYTES, _MOST_DESCRIPTORS)
        return cls(message, descriptors) if message else None


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def _carry_out(home: Home, scope: str | None, assignment: _Assignment) -> bool:
    """Run the attempt, and return whether this runner is fit to take another."""
    began = time.monotonic()
    lock, control, *leases = assignment.descriptors
    job, number = map(int, assignment.message.split())
    outcome = run_attempt(Attempt(home, job, number), Handover(control, leases, scope=scope))
    os.close(lock)
    is_clean = outcome is not None and not outcome.interrupted and not tree.has_children()
    return is_clean and time.monotonic() - began < _SHORT_JOB_SECONDS


def _offer_to_take_another(offers: socket.socket) -> _Assignment | None:
    """Send the launcher a socket, and return the assignment that comes on it at once, if any."""
    mine, theirs = _socket_pair()
    with mine:
        try:
            with theirs:
                socket.send_fds(offers, [b"?"], [theirs.fileno()])
            mine.settimeout(_OFFER_SECONDS)
            return _Assignment.receive(mine)
        except TimeoutError:
            # From here the launcher's send fails, so no assignment is dropped.
            mine.shutdown(socket.SHUT_RD)
            return _Assignment.receive(mine)
        except OSError:
            return None


def _become_runner(
    home: Home, scope: str | None, assignment: _Assignment | None, offers: socket.socket
) -> NoReturn:
    """Be a runner, in a fresh fork of the launcher, for as long as assignments come."""
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.setsid()
        while assignment and _carry_out(home, scope, assignment):
            assignment = _offer_to_take_another(offers)
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(0)


def _pass_to_idle_runner(assignment: _Assignment, offers: socket.socket) -> bool:
    """Pass the assignment to a runner that has offered to take one. Return False if none has."""
    while True:
        try:
            _, (runner,), _, _ = socket.recv_fds(offers, bufsize=1, maxfds=1)
        except BlockingIOError:
            return False
        with socket.socket(fileno=runner) as connection:
            try:
                socket.send_fds(connection, [assignment.message], assignment.descriptors)
            except ConnectionError:
                continue  # Its offer has lapsed.
        return True


def serve(home: Home, daemon: socket.socket) -> None:
    """Find a runner for each attempt that comes from the daemon, until the daemon goes."""
    scope = cgroups.enter_scope()
    process.set_name(LAUNCHER)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the runners.
    offers_in, offers_out = _socket_pair()
    for end in (offers_in, offers_out):
        end.setblocking(False)
    gc.freeze()  # A garbage collection in a runner would copy every page that it shares.
    while assignment := _Assignment.receive(daemon):
        if not _pass_to_idle_runner(assignment, offers_in):
            is_child = os.fork() == 0
            if is_child:
                daemon.close()
                offers_in.close()
                _become_runner(home, scope, assignment, offers_out)
        for descriptor in assignment.descriptors:
            os.close(descriptor)

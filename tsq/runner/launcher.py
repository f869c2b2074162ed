"""A process with the runner's code loaded, which finds a runner for each attempt that it is handed.

A fork of it shares its memory, and cannot mix two versions of tsq. But a fork spends its first
milliseconds copying pages, which is most of the cost of a short job. So a runner whose job was
short offers to take another, and exits if none comes at once.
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
from tsq.runner.run import run_attempt
from tsq.runner.supervisor import Handover

_MOST_DESCRIPTORS = 253
_SHORT_JOB = 0.2
_OFFER_LASTS = 0.05


class _Order(NamedTuple):
    """The job's id and attempt; then its lock, its control FIFO and its leases."""

    message: bytes
    descriptors: list[int]

    @classmethod
    def receive(cls, source: socket.socket) -> "_Order | None":
        message, descriptors, _, _ = socket.recv_fds(source, 64, _MOST_DESCRIPTORS)
        return cls(message, descriptors) if message else None


def _pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def _carry_out(home: Home, scope: str | None, order: _Order) -> bool:
    """Whether this runner is fit for another."""
    began, (lock, control, *leases) = time.monotonic(), order.descriptors
    job, number = map(int, order.message.split())
    outcome = run_attempt(Attempt(home, job, number), Handover(control, leases, scope=scope))
    os.close(lock)
    is_clean = outcome is not None and not outcome.interrupted and not tree.has_children()
    return is_clean and time.monotonic() - began < _SHORT_JOB


def _offer(offers: socket.socket) -> _Order | None:
    mine, launchers = _pair()
    with mine:
        try:
            with launchers:
                socket.send_fds(offers, [b"?"], [launchers.fileno()])
            mine.settimeout(_OFFER_LASTS)
            return _Order.receive(mine)
        except TimeoutError:
            # From here the launcher's send fails, so no order is dropped.
            mine.shutdown(socket.SHUT_RD)
            return _Order.receive(mine)
        except OSError:
            return None


def _become_runner(
    home: Home, scope: str | None, order: _Order | None, offers: socket.socket
) -> NoReturn:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.setsid()
        while order and _carry_out(home, scope, order):
            order = _offer(offers)
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(0)


def _pass_to_idle_runner(order: _Order, offers: socket.socket) -> bool:
    while True:
        try:
            _, (runner,), _, _ = socket.recv_fds(offers, 1, 1)
        except BlockingIOError:
            return False
        with socket.socket(fileno=runner) as connection:
            try:
                socket.send_fds(connection, [order.message], order.descriptors)
            except ConnectionError:
                continue  # Its offer has lapsed.
        return True


def serve(home: Home, daemon: socket.socket) -> None:
    """Until the daemon goes."""
    scope = cgroups.enter_scope()
    process.set_name(LAUNCHER)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    incoming, outgoing = _pair()
    for end in (incoming, outgoing):
        end.setblocking(False)
    gc.freeze()  # A collection in a runner would copy every page that it shares.
    while order := _Order.receive(daemon):
        if not _pass_to_idle_runner(order, incoming) and os.fork() == 0:
            daemon.close()
            incoming.close()
            _become_runner(home, scope, order, outgoing)
        for descriptor in order.descriptors:
            os.close(descriptor)

"""`tsq signal`. The job's processes are this user's, so it needs no daemon."""

import signal
from collections.abc import Sequence

import psutil

from tsq.attempt.directory import Attempt
from tsq.client.status import current
from tsq.core.errors import TsqError
from tsq.core.job.record import Record
from tsq.core.job.stopping import first_to_ask, signal_name
from tsq.core.text import name_jobs
from tsq.home.paths import Home
from tsq.index.access import read_index
from tsq.linux import tree
from tsq.runner.teardown import is_part_of, is_tsq, members_of

# These are harmless by default, or are sent only by someone who means to end the job.
_HARMLESS, _MEANT_TO_END = "STOP TSTP CONT WINCH URG CHLD", "KILL TERM INT QUIT ABRT SEGV"
_NEED_NO_HANDLER = {signal.Signals[f"SIG{each}"] for each in f"{_HARMLESS} {_MEANT_TO_END}".split()}


def _addressees(home: Home, job: Record, number: int) -> tuple[list[psutil.Process], bool]:
    """And whether they handle it. A shell that does not would die of it, so it is spared."""
    assert job.launch
    token, live = job.launch.token, Attempt.of(home, job).live()
    processes = tree.search(lambda each: is_part_of(each, token, live), is_tsq)
    members = list(members_of(processes, number))
    shells, handlers = first_to_ask(members, number)
    catching = {*handlers, *(each.pid for each in members if each.catches and each.pid in shells)}
    return [each for each in processes if each.pid in catching] or processes, bool(catching)


def send(home: Home, ids: Sequence[int], number: int) -> dict[int, bool]:
    """To those that run. For each, whether any of its processes handles the signal."""
    with read_index(home) as index:
        chosen = set(ids)
        running = [current(home, index, job) for job in index.running() if job.id in chosen]
    running = [job for job in running if job.state == "running"]
    for job in running:
        if not job.task.traits.uses_this_machine:
            raise TsqError(
                f"job {job.id} is with {job.task.traits.title}, out of reach; use scancel --signal"
            )
    found = {job.id: _addressees(home, job, number) for job in running}
    if not any(processes for processes, _ in found.values()):
        raise TsqError(f"signal is for jobs that run, and not {name_jobs(ids)}")
    unhandled = [
        job for job, (processes, is_handled) in found.items() if processes and not is_handled
    ]
    if unhandled and number not in _NEED_NO_HANDLER:
        raise TsqError(
            f"no process of {name_jobs(unhandled)} handles {signal_name(number)}, "
            "which would end it; nothing was sent"
        )
    for processes, _ in found.values():
        tree.send(processes, number)
    return {job: is_handled for job, (processes, is_handled) in found.items() if processes}

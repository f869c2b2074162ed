"""`signal`. The job's processes are this user's, so it needs no daemon."""

from signal import Signals
from typing import NamedTuple, TypedDict

import psutil

from tsq.attempt.directory import Attempt
from tsq.client.index import read_index
from tsq.client.selection import Jobs, selectors
from tsq.client.status import current
from tsq.core import values
from tsq.core.errors import TsqError
from tsq.core.job.record import Record
from tsq.core.job.stopping import first_to_ask, signal_name
from tsq.core.text import name_jobs
from tsq.home.paths import Home
from tsq.index.schema import in_states
from tsq.linux import tree
from tsq.runner.teardown import is_part_of, is_tsq, members_of

_HARMLESS = ("STOP", "TSTP", "CONT", "WINCH", "URG", "CHLD")
_MEANT_TO_END_IT = ("KILL", "TERM", "INT", "QUIT", "ABRT", "SEGV")
_NEED_NO_HANDLER = {Signals[f"SIG{name}"] for name in (*_HARMLESS, *_MEANT_TO_END_IT)}


class Signalled(TypedDict):
    id: int
    handled: bool  # Whether any of its processes has a handler for the signal.


class _Addressees(NamedTuple):
    processes: list[psutil.Process]
    have_handlers: bool


def signal(home: Home, *, signal: int | str, jobs: Jobs, dry_run: bool = False) -> list[Signalled]:
    """Send the signal to those of these jobs that run, or refuse it for all of them."""
    with read_index(home) as index:
        ids = index.select(selectors(jobs))
        started = index.jobs(sorted(index.among(ids, in_states(["running"]))))
        jobs_now = [current(home, index, job) for job in started]
    running = [job for job in jobs_now if job.state == "running"]
    number = values.checked("signal", values.stop_signal, signal)
    found = {job.id: _addressees(home, job, number) for job in running}
    found = {job: addressees for job, addressees in found.items() if addressees.processes}
    if not found:
        raise TsqError(f"signal is for jobs that run, and not {name_jobs(ids)}")
    unhandled = [job for job, addressees in found.items() if not addressees.have_handlers]
    if unhandled and number not in _NEED_NO_HANDLER:
        raise TsqError(
            f"no process of {name_jobs(unhandled)} handles {signal_name(number)}, "
            "which would end it; nothing was sent"
        )
    for addressees in () if dry_run else found.values():
        tree.send(addressees.processes, number)
    return [{"id": job, "handled": addressees.have_handlers} for job, addressees in found.items()]


def _addressees(home: Home, job: Record, number: int) -> _Addressees:
    """Return the job's processes that handle the signal, or all of them if none does.

    A shell without a handler would die of the signal, so it is spared if another process has one.
    """
    assert job.launch
    if not job.task.traits.uses_this_machine:
        raise TsqError(
            f"job {job.id} is with {job.task.traits.title}, out of reach; use scancel --signal"
        )
    token, live = job.launch.token, Attempt.of(home, job).live()
    processes = tree.search(lambda process: is_part_of(process, token, live), is_tsq)
    members = list(members_of(processes, number))
    shells, handlers = first_to_ask(members, number)
    shells_with_traps = [
        member.pid for member in members if member.catches and member.pid in shells
    ]
    if not (catching := {*handlers, *shells_with_traps}):
        return _Addressees(processes, have_handlers=False)
    return _Addressees([each for each in processes if each.pid in catching], have_handlers=True)

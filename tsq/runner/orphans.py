"""Ends the processes that a job still has after its runner has died."""

import time

import psutil

from tsq.attempt.directory import Attempt, Live, Spec, Started
from tsq.attempt.observe import WENT_DOWN, lost
from tsq.core.job.record import Outcome
from tsq.linux import tree
from tsq.linux.machine import boot_id
from tsq.runner.teardown import Grace, end_processes, is_part_of, is_tsq


class _Orphans:
    """A dead runner's job as an `Ending`, whose processes are sought on the whole machine.

    Most are known by the attempt's token in their environment. `env -i` and a change of title lose
    that, so a process that writes to the job's pipes counts too.
    """

    def __init__(self, spec: Spec, started: Started, live: Live) -> None:
        self._token = spec.launch.token
        self._pipes = set(started.pipes)
        self._live = live
        self._grace = Grace.starting_now(spec.task.grace, spec.task.longest_grace)
        self._known: set[psutil.Process] = set()

    def _belongs(self, candidate: psutil.Process) -> bool:
        return (
            candidate in self._known
            or is_part_of(candidate, self._token, self._live)
            or not self._pipes.isdisjoint(tree.output_names(candidate))
        )

    def processes(self) -> list[psutil.Process]:
        found = [each for each in tree.search(self._belongs, is_tsq) if tree.is_alive(each)]
        self._known = set(found)
        return found

    def grace(self) -> Grace:
        return self._grace

    def note_saving(self) -> None:
        pass  # Its last report stays as the dead runner left it.

    def pause(self, seconds: float) -> None:
        time.sleep(seconds)


def end_orphans(attempt: Attempt, spec: Spec, started: Started) -> Outcome:
    """End what is left of an attempt that has lost its runner, and return its `lost` outcome."""
    if spec.launch.boot != boot_id():  # Nothing is left, and its pids are others' by now.
        return lost(attempt, "reboot", WENT_DOWN)
    orphans = _Orphans(spec, started, attempt.live())
    teardown = end_processes(orphans, spec.task.stop_signal, main_pid=None)
    # A marker without a runner's pid is one that the daemon wrote, in a directory that it remade.
    what = "its runner died" if started.runner_pid else "its directory was deleted while it ran"
    reason = f"{what}, so its exit code is not known"
    outcome = lost(attempt, "runner_died", reason, has_just_ended=bool(teardown.leftovers))
    return teardown.added_to(outcome._replace(leftovers=teardown.leftovers))

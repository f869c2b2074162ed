"""Notes on what someone who has just typed a command may have overlooked."""

from collections.abc import Sequence

from tsq.client.index import read_index
from tsq.client.selection import selectors
from tsq.core.text import name_jobs
from tsq.home import presence
from tsq.home.paths import Home
from tsq.index.schema import HAS_SNAPSHOT, in_states


def on_names(home: Home, *, jobs: Sequence[str] | None) -> list[str]:
    """Say which jobs a name leaves out. One that several adds have used seems to mean them all."""
    if not jobs:
        return []
    with read_index(home) as index:
        return index.left_out(selectors(jobs))


def after_a_retry(home: Home, *, ids: Sequence[int]) -> list[str]:
    with read_index(home) as index:
        copied = index.among(ids, HAS_SNAPSHOT)
        skipped = index.among(sorted(index.graph.descendants(ids)), in_states(["skipped"]))
    notes = []
    if copied:
        renew = "tsq edit JOB --snapshot renews it"
        notes.append(f"{name_jobs(copied)} will run from a snapshot; {renew}")
    if skipped:
        notes.append(f"{name_jobs(skipped)} will stay skipped; see tsq retry --with-dependents")
    return notes


def after_a_pause(home: Home) -> list[str]:
    with read_index(home) as index:
        handed_over = [job.id for job in index.running() if job.task.traits.has_own_queue]
    if not handed_over:
        return []
    return [f"Slurm already has {name_jobs(handed_over)}, and is not paused"]


def waits_for_a_daemon(home: Home) -> bool:
    """Return whether jobs are unfinished while no daemon runs."""
    with read_index(home) as index:
        return index.has_unfinished() and presence.daemon_pid(home) is None

"""What someone who has just typed a command may have overlooked."""

from collections.abc import Sequence

from tsq import console
from tsq.client.selection import selectors
from tsq.core.text import name_jobs
from tsq.home.paths import Home
from tsq.index.access import read_index
from tsq.index.schema import HAS_SNAPSHOT, in_states


def mention_left_out(jobs: Sequence[str] | None) -> None:
    """A name that several adds have used is easily taken to mean them all."""
    if jobs:
        with read_index(Home()) as index:
            for note in index.left_out(selectors(jobs)):
                console.say(note)


def advise_on_retry(ids: Sequence[int]) -> None:
    with read_index(Home()) as index:
        copied = index.among(ids, HAS_SNAPSHOT)
        skipped = index.among(sorted(index.descendants(ids)), in_states(["skipped"]))
    if copied:
        renew = "tsq edit JOB --snapshot renews it"
        console.say(f"{name_jobs(copied)} will run from a snapshot; {renew}")
    if skipped:
        console.say(f"{name_jobs(skipped)} will stay skipped; see tsq retry --with-dependents")

"""The rows that `tsq wait` and `tsq run` tell a person about."""

from collections.abc import Sequence

from tsq.client.index import read_index
from tsq.client.read.rows import Row, Viewer
from tsq.client.status import current
from tsq.home.paths import Home
from tsq.index.schema import in_states


def in_progress(home: Home, left: Sequence[int]) -> list[Row]:
    """Return those of these jobs that run, or else the first of them."""
    with read_index(home) as index:
        wanted = set(left)
        running = [job for job in index.running() if job.id in wanted]
        return list(Viewer(home, index).rows(running or index.jobs(left[:1])))


def unsuccessful(home: Home, ids: Sequence[int]) -> list[Row | None]:
    """Return the rows of the jobs that did not succeed, with None for each that was removed."""
    with read_index(home) as index:
        # Of a long sweep, only the jobs that went wrong need a closer look.
        succeeded = set(index.among(ids, in_states(["succeeded"])))
        others = [job for job in ids if job not in succeeded]
        rows = list(Viewer(home, index).rows(index.jobs(others)))
    removed = [None] * (len(others) - len(rows))
    return [*(row for row in rows if row.state != "succeeded"), *removed]


def why_it_waits(home: Home, job: int) -> str | None:
    """Return None if the job has started, or nothing is known to keep it waiting."""
    with read_index(home) as index:
        viewer, record = Viewer(home, index), current(home, index, index.job(job))
        return None if viewer.is_about_to_start(record) else viewer.row(record).reason

"""What futures and leases must know of their jobs, beyond a job's usual fields."""

from collections.abc import Sequence
from typing import TypedDict

from tsq.attempt import awaited
from tsq.attempt.directory import Attempt
from tsq.client.daemon import revive
from tsq.client.index import read_index
from tsq.client.read.rows import Viewer
from tsq.client.status import current
from tsq.core.errors import TsqError
from tsq.core.job.states import State
from tsq.home import presence
from tsq.home.paths import Home


def returned(
    home: Home, *, job: int, attempt: int, start: int, length: int, of_a_chunk: bool = False
) -> bytes | None:
    """Return a part of the file in which a call has left its value or its exception, if it has."""
    from tsq.call import chunks  # It loads cloudpickle.

    directory = Attempt(home, job, attempt)
    directory.refresh()
    path = chunks.file_of(home.job(job), attempt) if of_a_chunk else directory.value_file
    try:
        with open(path, "rb") as file:
            file.seek(start)
            return file.read(length)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise TsqError(f"{path} cannot be read: {error}") from None


class HeldSweeps(TypedDict):
    notes: list[str]  # One for each sweep that `--max-failures` holds.
    may_come: bool  # None is held, but the daemon may have yet to count one of the failures.


def held_sweeps(home: Home, *, failed: Sequence[int]) -> HeldSweeps:
    with read_index(home) as index:
        batches = {job.batch for job in index.jobs(failed) if job.task.max_failures}
        first_held = [job for batch in batches for job in index.members(batch, ["held"])[:1]]
        rows = Viewer(home, index).rows(index.jobs(first_held))
        notes = [f"job {row.id} is {row.reason}" for row in rows]
    return {"notes": notes, "may_come": bool(batches) and not notes}


class Lease(TypedDict):
    state: State
    attempt: int
    ending: str | None  # Why it has ended or is being stopped.
    is_stopping: bool
    gpu_uuids: list[str]
    visible_devices: str
    needs_a_daemon: bool


def lease(home: Home, *, job: int, revive_daemon: bool = False) -> Lease:
    """Return how the job that holds a lease's cards stands."""
    if revive_daemon:
        revive(home)
    with read_index(home) as index:
        record = current(home, index, index.job(job))
    if record.state == "queued":
        awaited.note(home, [job])
    launch, ending = record.launch, record.stop or record.outcome
    return {
        "state": record.state,
        "attempt": record.attempt,
        "ending": ending.reason if ending else None,
        "is_stopping": record.stop is not None,
        "gpu_uuids": list(launch.gpu_uuids) if launch else [],
        "needs_a_daemon": record.state == "queued" and presence.daemon_pid(home) is None,
        "visible_devices": (launch.visible_devices or "") if launch else "",
    }

"""The files that a job wrote, and the room that the queue's own take."""

import fnmatch
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tsq.attempt.written import files_of
from tsq.client.index import read_index
from tsq.client.status import pick_one
from tsq.core.errors import TsqError
from tsq.core.job.states import FINAL
from tsq.core.task.given import original_cwd
from tsq.core.units import MIB, format_time
from tsq.home.paths import Home

_BLOCK_BYTES = 512
_NANOSECONDS = 1e9


def _matches(path: str, pattern: str) -> bool:
    """A pattern stands for the end of a path, from any of its slashes on."""
    return fnmatch.fnmatchcase(path, pattern if pattern.startswith("/") else f"*/{pattern}")


def files(home: Home, *, job: int | str | None, pattern: str = "*") -> list[dict[str, Any]]:
    """Return the rows of `tsq files --json`."""
    with read_index(home) as index:
        record = pick_one(index, job)
    return [
        {
            "id": record.id,
            "path": file.path,
            "size": file.size,
            "modified": format_time(file.modified / _NANOSECONDS),
            "state": standing,
            "shared_with": file.shared_with,
        }
        for file, standing in files_of(home, record.id, record.attempt)
        if _matches(file.path, pattern)
    ]


def directory_of(home: Home, *, job: int) -> str:
    """Return where a job's files belong: with a snapshot, in the work tree."""
    with read_index(home) as index:
        return original_cwd(index.job(job).shown_task)


def content(home: Home, *, job: int, path: str) -> Iterator[bytes]:
    """Yield what one of the job's `files` holds."""
    try:
        with open(path, "rb") as file:
            while piece := file.read(MIB):
                yield piece
    except OSError as error:
        raise TsqError(f"cannot read {path}, of job {job}: {error.strerror}") from None


def _sizes_below(directory: str) -> Iterator[tuple[str, int]]:
    """Yield each name with the bytes that it takes on the disk. No link is followed."""
    try:
        with os.scandir(directory) as entries:
            for entry in entries:
                yield entry.name, entry.stat(follow_symlinks=False).st_blocks * _BLOCK_BYTES
                if entry.is_dir(follow_symlinks=False):
                    yield from _sizes_below(entry.path)
    except OSError:
        return


def _bytes_in(directories: Iterable[str], *, only_logs: bool = False) -> int:
    return sum(
        size
        for directory in directories
        for name, size in _sizes_below(directory)
        if name.startswith("output.log") or not only_logs
    )


def space(home: Home, *, ids: Sequence[int] = (), logs: bool = False) -> dict[str, int]:
    """Return the bytes of the queue, of its finished jobs' logs, and of what these jobs take."""
    with read_index(home) as index:
        finished = index.matching(FINAL)
        snapshots = [] if logs or not ids else index.snapshots_of_only(ids)
    freed = [*map(home.job, ids), *(f"{home.snapshots}/{name}" for name in snapshots)]
    # The directory may hold other things, as with TSQ_HOME=~.
    parts = [home.jobs, home.snapshots, home.received, home.calls, home.contexts]
    index_files = filter(os.path.exists, (home.index, f"{home.index}-wal"))
    return {
        "total": _bytes_in(parts) + sum(map(os.path.getsize, index_files)),
        "finished_logs": _bytes_in(map(home.job, finished), only_logs=True),
        "freed": _bytes_in(freed, only_logs=logs),
    }

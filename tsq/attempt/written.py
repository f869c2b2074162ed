"""Says which files a job has written, from the `files.json` of each of its attempts."""

import os
from typing import Literal, NamedTuple

from tsq.attempt.directory import Attempt, WrittenFile
from tsq.core.checkpoints import last_checkpoint
from tsq.core.errors import TsqError
from tsq.home.paths import Home

# "shared": another job wrote it at the same time, so it may be either's.
Standing = Literal["unchanged", "changed", "gone", "shared"]


class File(NamedTuple):
    written: WrittenFile
    standing: Standing


def _as_it_is_now(file: WrittenFile, has_ended: bool) -> File | None:
    try:
        status = os.stat(file.path)
    except OSError:
        return File(file, "gone") if has_ended else None
    if not has_ended:  # The job may be writing it still.
        file = file._replace(size=status.st_size, modified=status.st_mtime_ns)
    if file.shared_with:
        return File(file, "shared")
    is_the_same = (status.st_size, status.st_mtime_ns) == (file.size, file.modified)
    return File(file, "unchanged" if is_the_same else "changed")


def files_of(home: Home, job: int, attempts: int) -> list[File]:
    """Return the files of a job that has had so many attempts, oldest first."""
    found: dict[str, File] = {}
    for number in range(1, attempts + 1):
        attempt = Attempt(home, job, number)
        has_ended = attempt.has_ended()
        for file in filter(None, (_as_it_is_now(each, has_ended) for each in attempt.written())):
            # A later attempt may have deleted an earlier one's, as when checkpoints are rotated.
            if file.standing != "gone" or number == attempts:
                found[file.written.path] = file
    return sorted(found.values(), key=lambda file: file.written.modified)


def checkpoint_of(home: Home, job: int) -> str:
    """Return the last checkpoint that a job wrote. Raise TsqError unless it is as that left it."""
    names = os.listdir(home.job(job)) if os.path.isdir(home.job(job)) else []
    attempts = max((int(name) for name in names if name.isdigit()), default=0)
    files = {file.written.path: file for file in files_of(home, job, attempts)}
    found = last_checkpoint(list(files))
    if found is None:
        raise TsqError(f"job {job} wrote no checkpoint that tsq saw; see tsq files {job}")
    weights, loaded_by = found
    troubles = {
        "gone": "is gone",
        "changed": "has changed since",
        "shared": f"was also written by job {files[weights].written.shared_with}",
    }
    if trouble := troubles.get(files[weights].standing):
        raise TsqError(f"the checkpoint of job {job}, {weights}, {trouble}")
    return loaded_by

"""Rebuilds a damaged index from the job directories."""

import os
import sqlite3
import time
from collections import Counter
from typing import NamedTuple

from tsq.attempt.directory import Attempt, Spec, all_attempts
from tsq.attempt.observe import lost
from tsq.client import daemon
from tsq.client.index import read_index
from tsq.core.errors import TsqError
from tsq.core.job.record import Ended
from tsq.home import presence
from tsq.home.paths import Home
from tsq.index import facts, ownership
from tsq.index.access import DamagedIndex
from tsq.index.writer import Writer
from tsq.linux import files

_SUFFIXES = ("-wal", "-shm", "")  # Of the files that make up an SQLite database.
_LONGEST_DAMAGE = 100  # Characters of SQLite's description.


class Repair(NamedTuple):
    """What a repair did, with jobs given by their ids."""

    rebuilt: list[int]
    missing: list[int]  # They never started, or were removed, or their files cannot be read.
    damaged_file: str | None  # Where the old index was put.


class _Found(NamedTuple):
    """An attempt whose directory still says what was run."""

    attempt: Attempt
    spec: Spec


def check_index(home: Home) -> None:
    """Raise `DamagedIndex` unless the index is sound."""
    with read_index(home) as index:
        if damage := index.damage():
            raise DamagedIndex(home, damage[:_LONGEST_DAMAGE])


def _readable(attempts: list[Attempt]) -> list[_Found]:
    found = []
    for attempt in attempts:
        try:
            if spec := attempt.spec():
                found.append(_Found(attempt, spec))
        except OSError:
            continue
    return found


def _restore(index: Writer, attempts: list[_Found], batch_size: int) -> None:
    """Put one job into the new index, as its last attempt describes it."""
    *earlier, (last, spec) = attempts
    index.insert(
        [(spec.job, spec.name, spec.task)],
        batch_size,
        batch=spec.batch,
        state="running",  # Without a result, the daemon's reconcile finds out the rest.
        sweep=spec.sweep,
        priority=spec.priority,
        created_at=spec.created_at,
        attempt=spec.attempt,
        retried=spec.attempt - 1,
        launch=spec.launch._replace(slurm_id=last.slurm_id()),
    )
    if result := last.result():
        job = index.job(spec.job)
        index.save(job, job._replace(phase=Ended(result, job.launch)))
    for attempt, its_spec in earlier:
        ending = attempt.result() or lost(attempt, "runner_died", "it left no result")
        index.archive(spec.job, attempt.number, its_spec.launch, ending)
    index.add_event(spec.job, "rebuilt from its directory by tsq doctor --repair")


def _set_aside(home: Home) -> str | None:
    """Rename the damaged index, and return its new path. Return None if there was no index."""
    kept = f"{home.index}.damaged-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
    for suffix in _SUFFIXES:
        if os.path.exists(home.index + suffix):
            os.rename(home.index + suffix, kept + suffix)
    return kept if os.path.exists(kept) else None


def _rebuild(home: Home, next_id: int) -> Repair:
    """Write a new index beside the damaged one, and then swap them."""
    found = {job: _readable(attempts) for job, attempts in all_attempts(home)}
    jobs = {job: attempts for job, attempts in found.items() if attempts}
    batch_of = {job: attempts[-1].spec.batch for job, attempts in jobs.items()}
    batch_sizes = Counter(batch_of.values())
    next_id = max([next_id, *(job + 1 for job in found)])
    fresh = home.index + ".new"
    for suffix in _SUFFIXES:
        files.remove(fresh + suffix)
    os.close(files.create(fresh))  # SQLite would make it, and so its WAL, readable by all.
    index = Writer(home, fresh)
    with index.atomic():
        for job, attempts in jobs.items():
            _restore(index, attempts, batch_sizes[batch_of[job]])
        index.set_fact(facts.NEXT_ID, next_id)
        index.snapshots.note(0, next_id)
    index.close()
    damaged_file = _set_aside(home)
    os.rename(fresh, home.index)
    missing = [job for job in range(1, next_id) if job not in jobs]
    return Repair(list(jobs), missing, damaged_file)


def repair(home: Home) -> Repair | None:
    """Rebuild the index, or return None if it is sound. Running jobs are not disturbed."""
    ownership.check(home)
    try:
        check_index(home)
    except DamagedIndex:
        pass
    else:
        return None
    daemon.stop(home)
    next_id = presence.read_status(home).get("next_id", 1)
    if (lock := presence.take_lock(home)) is None:
        raise TsqError("a daemon has just started; run tsq doctor --repair again")
    try:
        return _rebuild(home, next_id)
    except (sqlite3.Error, OSError) as error:
        raise TsqError(f"cannot write a new index in {home.path}: {error}") from None
    finally:
        os.close(lock)
        files.remove(home.stop_marker)

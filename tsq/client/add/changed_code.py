"""Tells whoever clones a job, or reuses it with `--once`, that its code has changed since."""

import os

from tsq import worktree
from tsq.attempt.directory import Attempt, Summary
from tsq.client.index import read_index
from tsq.core.job.record import Record
from tsq.core.task.given import original_cwd
from tsq.core.task.sources import is_source
from tsq.core.text import inert
from tsq.home.paths import Home

_FILES_NAMED = 3


def _is_newer(path: str, moment: float) -> bool:
    return os.path.isfile(path) and os.path.getmtime(path) > moment


def _changed_files(home: Home, job: Record, since: float) -> list[str]:
    """Return the tracked files, and the sources that the command names, that are not as it ran."""
    task, cwd = job.shown_task, original_cwd(job.shown_task)
    summary = Attempt.of(home, job).summary() or Summary()
    commit, dirty = summary.commit, summary.dirty
    if task.snapshot:
        commit, dirty = task.snapshot["commit"], task.snapshot["dirty"]
    words = " ".join(task.argv).replace("=", " ").split()
    named = {os.path.normpath(os.path.join(cwd, word)) for word in words if is_source(word)}
    tracked = set(worktree.tracked_files(cwd)) if commit else set()
    if commit and dirty is False:  # git knows what they held, so a mere touch is no change.
        newer = [path for path in named - tracked if _is_newer(path, since)]
        return sorted([*newer, *worktree.changed_since(cwd, commit)])
    return sorted(path for path in named | tracked if _is_newer(path, since))


def notes(home: Home, job: Record) -> list[str]:
    """Return a note if the work tree's code differs from what this job's last attempt ran."""
    if not job.launch:
        return []
    since = job.created_at if job.shown_task.snapshot else job.launch.at
    changed = _changed_files(home, job, since)
    if not changed:
        return []
    cwd = original_cwd(job.shown_task)
    named = ", ".join(inert(os.path.relpath(path, cwd)) for path in changed[:_FILES_NAMED])
    more = f" and {len(changed) - _FILES_NAMED:,} more" if len(changed) > _FILES_NAMED else ""
    return [f"the code has changed since job {job.id} ran: {named}{more}"]


def notes_on_reused(home: Home, job: int) -> list[str]:
    with read_index(home) as index:
        record = index.find(job)
    return notes(home, record) if record else []

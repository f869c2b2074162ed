"""The commands that run and steer jobs. Each imports what only it needs, to keep the rest quick."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tsq import console
from tsq.cli.grammar import (
    COMMAND,
    COMMAND_AFTER_JOBS,
    DRY_RUN,
    JOBS,
    JSON,
    NEW_COMMAND,
    SOME_JOBS,
    STATES,
    switch,
    takes,
)
from tsq.cli.notes import advise_on_retry, mention_left_out
from tsq.client.controls import Controls
from tsq.client.selection import parse
from tsq.core.errors import UsageError
from tsq.core.job.states import UNFINISHED
from tsq.core.text import count, name_jobs
from tsq.core.units import parse_duration
from tsq.core.values import id_range
from tsq.home.paths import Home

if TYPE_CHECKING:
    from tsq.client.change.changes import Removed

_GRACE = takes("--grace D", "Time before SIGKILL.")


def run(command: list[str] | None = takes(COMMAND), **given: Any) -> int:
    """Wait for a turn, then run a command in this terminal.

    \b
    Example:
      tsq run -G 1 python -m pdb train.py
    """
    from tsq.cli.commands import run as running

    return running.run(command or [], given)


def clone(
    job: str = takes("JOB", "The job to start from."),
    command: list[str] | None = takes(NEW_COMMAND),
    dry_run: bool = DRY_RUN,
    as_json: bool = JSON,
    **given: Any,
) -> int:
    """Queue a job like an earlier one, and print its id.

    It has that one's command, options, environment and snapshot, but for what you give.

    \b
    Examples:
      tsq clone 4 --param lr=1e-4,3e-5
      tsq clone 4 -G 2 -- python train.py --bs 64
    """
    from tsq.cli.commands.add import submit
    from tsq.client.add.clone import Clone

    submission = Clone(Home(), job, command or [], given)
    return submit(submission, dry_run=dry_run, as_json=as_json)


def _chosen(queue: Controls, jobs: list[str] | None, everything: bool) -> list[int] | None:
    if jobs and everything:
        raise UsageError("give jobs or --all, not both")
    return queue.ids(state=UNFINISHED) if everything else queue.select(jobs) if jobs else None


def wait(
    jobs: list[str] | None = SOME_JOBS,
    everything: bool = switch("--all", "Every job that is unfinished now."),
    timeout: str | None = takes("--timeout D", "Give up with status 124."),
    as_json: bool = JSON,
) -> int:
    """Wait for jobs, or all, and exit with their status.

    \b
    Example:
      tsq wait grid && python plot.py
    """
    from tsq.cli.commands import wait as waiting

    seconds, queue = parse("--timeout", parse_duration, timeout), Controls()
    mention_left_out(jobs)
    return waiting.wait(queue.home, _chosen(queue, jobs, everything), seconds, as_json)


def kill(
    jobs: list[str] | None = SOME_JOBS,
    everything: bool = switch("--all", "Every unfinished job."),
    grace: str | None = _GRACE,
) -> None:
    """Cancel waiting or running jobs.

    \b
    Example:
      tsq kill --grace 0 3-9
    """
    mention_left_out(jobs)
    Controls().kill(jobs or None, grace=grace, all=everything)


def requeue(
    jobs: list[str] = JOBS,
    hold: bool = switch("--hold", "Keep it from starting until released."),
    grace: str | None = _GRACE,
) -> None:
    """Stop running jobs, and put them back in their places.

    \b
    Example:
      tsq urgent 12 && tsq requeue 7
    """
    mention_left_out(jobs)
    Controls().requeue(jobs, hold=hold, grace=grace)


def signal(
    name: str = takes("SIG", "A name such as USR1, or a number."),
    jobs: list[str] = JOBS,
) -> None:
    """Send a signal to the processes of a job that handle it.

    \b
    Example:
      tsq signal USR1 baseline
    """
    mention_left_out(jobs)
    if unhandled := [
        job for job, is_handled in Controls().signal(name, jobs).items() if not is_handled
    ]:
        console.say(f"no process of {name_jobs(unhandled)} handles it, so all got it")


def retry(
    jobs: list[str] | None = SOME_JOBS,
    failed: bool = switch("--failed", "Only the failed and lost ones."),
    force: bool = switch("--force", "Even if it succeeded, or its parent failed."),
    with_dependents: bool = switch("--with-dependents", "And the jobs after them."),
) -> None:
    """Queue finished jobs again, and print their ids.

    \b
    Example:
      tsq retry grid --failed --with-dependents
    """
    ids = Controls().retry(
        jobs or None, failed=failed, force=force, with_dependents=with_dependents
    )
    advise_on_retry(ids)
    console.print_lines(ids)
    if not ids:
        console.say("no job has failed, so none was retried")


def hold(jobs: list[str] = JOBS) -> None:
    """Keep waiting jobs from starting."""
    mention_left_out(jobs)
    Controls().hold(jobs)


def release(jobs: list[str] = JOBS) -> None:
    """Let held jobs start."""
    mention_left_out(jobs)
    Controls().release(jobs)


def urgent(jobs: list[str] = JOBS) -> None:
    """Put waiting jobs first."""
    Controls().urgent(jobs)


def edit(
    job: str = takes("JOB", "A name or an id, then any more ids or ranges."),
    command: list[str] | None = takes(COMMAND_AFTER_JOBS),
    **given: Any,
) -> int:
    """Change jobs, or the limits of running ones.

    A new command follows --.

    \b
    Examples:
      tsq edit 7 9-12 -G 2 --timeout 4h
      tsq edit 7 -- python train.py --bs 64
    """
    from tsq.client.change import edit as editing

    words = list(command or ())
    if job == "--":  # It stood before the job, whose name may begin with a dash.
        job, words = words[0], [job, *words[1:]]
    jobs = [job]
    while words and all(map(id_range, words[0].split(","))):  # No program is named like an id.
        jobs.append(words.pop(0))
    if "--" in words:
        words.remove("--")
    editing.edit(Home(), jobs, words, given)
    mention_left_out(
        [each for key in ("after", "after_any") for each in given.get(key, ()) if each]
    )
    return 0


def _mention_kept(removed: Removed) -> None:
    for place in removed.kept:
        console.say(f"kept the files that jobs wrote in {place}")


def rm(jobs: list[str] = JOBS) -> None:
    """Forget finished jobs, and delete their logs."""
    _mention_kept(Controls().rm(jobs))


def clean(
    older_than: str | None = takes("--older-than D", "Ended so long ago."),
    state: list[str] | None = STATES,
    everything: bool = switch("--all", "Every finished job."),
    dry_run: bool = switch("--dry-run", "Say which; remove none."),
    as_json: bool = JSON,
) -> None:
    """Forget many finished jobs, and delete their logs.

    \b
    Example:
      tsq clean --older-than 7d --state succeeded
    """
    removed = Controls().clean(
        older_than=older_than, state=state or None, all=everything, dry_run=dry_run
    )
    if as_json:
        console.print_json(removed.ids)
    else:
        which = (
            name_jobs(removed.ids) if dry_run and removed.ids else count(len(removed.ids), "job")
        )
        print("would remove" if dry_run else "removed", which)
    _mention_kept(removed)

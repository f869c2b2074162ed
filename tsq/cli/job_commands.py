"""The commands that add and steer jobs."""

from typing import Annotated, Any

import typer

from tsq import console
from tsq.cli import add as adding
from tsq.cli.parameters import (
    TAKES_A_COMMAND,
    Command,
    Commands,
    DryRun,
    Jobs,
    Json,
    KeepsDashes,
    NewCommand,
    OneJob,
    SomeJobs,
    States,
    job_argument,
    mention_left_out,
    switch,
    typed,
    with_job_options,
)
from tsq.client.changes import Removed
from tsq.client.clone import Clone
from tsq.client.details import retry_advice
from tsq.client.queue import Queue
from tsq.core.errors import UsageError
from tsq.core.job.states import UNFINISHED
from tsq.core.parse.values import id_range
from tsq.core.text import count, name_jobs
from tsq.core.units import parse_duration
from tsq.home.paths import Home

commands = Commands()

Grace = Annotated[str | None, typer.Option(metavar="D", help="Time before SIGKILL.")]


@commands.command(context_settings=TAKES_A_COMMAND)
@with_job_options
def add(
    command: Command = None,
    dry_run: DryRun = False,
    as_json: Json = False,
    **given: Any,
) -> int:
    """Queue a command, and print its id.

    \b
    Examples:
      tsq add -G 1 -n baseline python train.py --lr 1e-3
      tsq add -G 1 -n grid --param lr=1e-3,1e-4 python train.py --lr {lr}
      tsq add -G 1 --after-each grid python eval.py --lr {lr}
      tsq add --after grid --shell 'python eval.py | tee scores.txt'
    """
    return adding.add(command or [], typed(given), dry_run=dry_run, as_json=as_json)


@commands.command(context_settings=TAKES_A_COMMAND)
@with_job_options
def run(command: Command = None, **given: Any) -> int:
    """Wait for a turn, then run a command in this terminal.

    \b
    Example:
      tsq run -G 1 python -m pdb train.py
    """
    from tsq.cli import waiting

    return waiting.run(command or [], typed(given))


@commands.command()
@with_job_options
def clone(
    job: Annotated[str, job_argument("JOB", "The job to start from.")],
    command: NewCommand = None,
    dry_run: DryRun = False,
    as_json: Json = False,
    **given: Any,
) -> int:
    """Queue a job like an earlier one, and print its id.

    It has that one's command, options, environment and snapshot, but for what you give.

    \b
    Examples:
      tsq clone 4 --param lr=1e-4,3e-5
      tsq clone 4 -G 2 -- python train.py --bs 64
    """
    submission = Clone(Home(), job, command or [], typed(given))
    return adding.submit(submission, dry_run=dry_run, as_json=as_json)


def _chosen(queue: Queue, jobs: list[str] | None, everything: bool) -> list[int] | None:
    if jobs and everything:
        raise UsageError("give jobs or --all, not both")
    return queue.ids(state=UNFINISHED) if everything else queue.select(jobs) if jobs else None


@commands.command()
def wait(
    jobs: SomeJobs = None,
    everything: Annotated[bool, switch("--all", help="Every job that is unfinished now.")] = False,
    timeout: Annotated[
        str | None, typer.Option(metavar="D", help="Give up with status 124.")
    ] = None,
    as_json: Json = False,
) -> int:
    """Wait for jobs, or all, and exit with their status.

    \b
    Example:
      tsq wait grid && python plot.py
    """
    from tsq.cli import waiting

    try:
        seconds = None if timeout is None else parse_duration(timeout)
    except ValueError as error:
        raise UsageError(f"--timeout: {error}") from None
    queue = Queue()
    mention_left_out(jobs)
    return waiting.wait(queue, _chosen(queue, jobs, everything), seconds, as_json)


@commands.command()
def kill(
    jobs: SomeJobs = None,
    everything: Annotated[bool, switch("--all", help="Every unfinished job.")] = False,
    grace: Grace = None,
) -> None:
    """Cancel waiting or running jobs.

    \b
    Example:
      tsq kill --grace 0 3-9
    """
    mention_left_out(jobs)
    Queue().kill(jobs or None, grace=grace, all=everything)


@commands.command()
def requeue(
    jobs: Jobs,
    hold: Annotated[bool, switch("--hold", help="Keep it from starting until released.")] = False,
    grace: Grace = None,
) -> None:
    """Stop running jobs, and put them back in their places.

    \b
    Example:
      tsq urgent 12 && tsq requeue 7
    """
    mention_left_out(jobs)
    Queue().requeue(jobs, hold=hold, grace=grace)


@commands.command()
def signal(
    name: Annotated[str, typer.Argument(metavar="SIG", help="A name such as USR1, or a number.")],
    jobs: Jobs,
) -> None:
    """Send a signal to the processes of a job that handle it.

    \b
    Example:
      tsq signal USR1 baseline
    """
    mention_left_out(jobs)
    if unhandled := [
        job for job, is_handled in Queue().signal(name, jobs).items() if not is_handled
    ]:
        console.say(f"no process of {name_jobs(unhandled)} handles it, so all got it")


@commands.command()
def retry(
    jobs: SomeJobs = None,
    failed: Annotated[bool, switch("--failed", help="Only the failed and lost ones.")] = False,
    force: Annotated[
        bool, switch("--force", help="Even if it succeeded, or its parent failed.")
    ] = False,
    with_dependents: Annotated[
        bool, switch("--with-dependents", help="And the jobs after them.")
    ] = False,
) -> None:
    """Queue finished jobs again, and print their ids.

    \b
    Example:
      tsq retry grid --failed --with-dependents
    """
    ids = Queue().retry(jobs or None, failed=failed, force=force, with_dependents=with_dependents)
    for note in retry_advice(Queue().home, ids):
        console.say(note)
    console.print_lines(ids)
    if not ids:
        console.say("no job has failed, so none was retried")


@commands.command()
def hold(jobs: Jobs) -> None:
    """Keep waiting jobs from starting."""
    mention_left_out(jobs)
    Queue().hold(jobs)


@commands.command()
def release(jobs: Jobs) -> None:
    """Let held jobs start."""
    mention_left_out(jobs)
    Queue().release(jobs)


@commands.command()
def urgent(jobs: Jobs) -> None:
    """Put waiting jobs first."""
    Queue().urgent(jobs)


@commands.command(cls=KeepsDashes)
@with_job_options
def edit(job: OneJob, command: NewCommand = None, **given: Any) -> int:
    """Change jobs, or the limits of running ones.

    A new command follows --.

    \b
    Examples:
      tsq edit 7 9-12 -G 2 --timeout 4h
      tsq edit 7 -- python train.py --bs 64
    """
    words = list(command or ())
    if job == "--":  # It stood before the job, whose name may begin with a dash.
        job, words = words[0], [job, *words[1:]]
    jobs = [job]
    while words and all(map(id_range, words[0].split(","))):  # No program is named like an id.
        jobs.append(words.pop(0))
    if "--" in words:
        words.remove("--")
    Queue().edit(jobs, words, **typed(given))
    mention_left_out([each for key in ("after", "after_any") for each in given[key] or () if each])
    return 0


def _mention_kept(removed: Removed) -> None:
    for place in removed.kept:
        console.say(f"kept the files that jobs wrote in {place}")


@commands.command()
def rm(jobs: Jobs) -> None:
    """Forget finished jobs, and delete their logs."""
    _mention_kept(Queue().rm(jobs))


@commands.command()
def clean(
    older_than: Annotated[str | None, typer.Option(metavar="D", help="Ended so long ago.")] = None,
    state: States = None,
    everything: Annotated[bool, switch("--all", help="Every finished job.")] = False,
    dry_run: Annotated[bool, switch("--dry-run", help="Say which; remove none.")] = False,
    as_json: Json = False,
) -> None:
    """Forget many finished jobs, and delete their logs.

    \b
    Example:
      tsq clean --older-than 7d --state succeeded
    """
    removed = Queue().clean(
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

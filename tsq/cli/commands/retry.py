"""`tsq retry`."""

from tsq import console
from tsq.api.queue import Queue
from tsq.cli.grammar import SOME_JOBS, WHERE, switch
from tsq.cli.notes import narrowed, say_each
from tsq.client.read import advice


def retry(
    jobs: list[str] | None = SOME_JOBS,
    where: list[str] | None = WHERE,
    failed: bool = switch("--failed", "Only the failed and lost ones."),
    force: bool = switch("--force", "Even if it succeeded, or its parent failed."),
    with_dependents: bool = switch("--with-dependents", "And the jobs after them."),
) -> None:
    """Queue finished jobs again, and print their ids.

    \b
    Example:
      tsq retry grid --failed --with-dependents
    """
    queue = Queue()
    jobs = narrowed(jobs, where) if where else jobs
    ids = queue.retry(jobs, failed=failed, force=force, with_dependents=with_dependents)
    say_each(advice.after_a_retry(queue.home, ids))
    console.print_lines(ids)
    if not ids:
        console.say("no job has failed, so none was retried")

"""`tsq retry`."""

from tsq import console
from tsq.api import link
from tsq.api.queue import Queue
from tsq.cli.changes import print_changed
from tsq.cli.grammar import JSON, SOME_JOBS, WHAT_IF, WHERE, switch
from tsq.cli.notes import narrowed, say_each


def retry(
    jobs: list[str] | None = SOME_JOBS,
    where: list[str] | None = WHERE,
    failed: bool = switch("--failed", "Only the failed and lost ones."),
    force: bool = switch("--force", "Even if it succeeded, or its parent failed."),
    with_dependents: bool = switch("--with-dependents", "And the jobs after them."),
    dry_run: bool = WHAT_IF,
    as_json: bool = JSON,
) -> None:
    """Queue finished jobs again, and print their ids.

    \b
    Example:
      tsq retry grid --failed --with-dependents
    """
    queue = Queue()
    jobs = narrowed(jobs, where) if where else jobs
    how = {"failed": failed, "force": force, "with_dependents": with_dependents}
    ids = queue.retry(jobs, dry_run=dry_run, **how)
    if not dry_run:
        say_each(link.call(queue.home, "after_a_retry", ids=ids))
    if dry_run or as_json:
        print_changed("retry", ids, dry_run, as_json)
    else:
        console.print_lines(ids)
    if not ids:
        console.say("no job has failed, so none was retried")

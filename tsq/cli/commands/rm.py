"""`tsq rm`."""

from tsq import console
from tsq.api.queue import Queue
from tsq.cli.changes import print_changed
from tsq.cli.grammar import JOBS, JSON, WHAT_IF, WHERE
from tsq.cli.notes import say_each


def rm(
    jobs: list[str] = JOBS,
    where: list[str] | None = WHERE,
    dry_run: bool = WHAT_IF,
    as_json: bool = JSON,
) -> None:
    """Forget finished jobs, and delete their logs."""
    ids, kept = Queue().rm(jobs, where=where or (), dry_run=dry_run)
    if as_json:
        console.print_json(ids)  # As for `clean`: nothing else is left of them.
    else:
        print_changed("remove", ids, dry_run, as_json=False)
    if where and not ids:
        say_each([f"no job has {' and '.join(where)}"])
    elif not ids:
        say_each(["--once had reused all of those from other adds, so none was removed"])
    mention_kept(kept)


def mention_kept(places: list[str]) -> None:
    say_each(f"kept the files that jobs wrote in {place}" for place in places)

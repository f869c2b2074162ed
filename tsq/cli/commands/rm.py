"""`tsq rm`."""

from tsq.api.queue import Queue
from tsq.cli.grammar import JOBS, WHERE
from tsq.cli.notes import say_each


def rm(jobs: list[str] = JOBS, where: list[str] | None = WHERE) -> None:
    """Forget finished jobs, and delete their logs."""
    ids, kept = Queue().rm(jobs, where=where or ())
    if where and not ids:
        say_each([f"no job has {' and '.join(where)}"])
    elif not ids:
        say_each(["--once had reused all of those from other adds, so none was removed"])
    mention_kept(kept)


def mention_kept(places: list[str]) -> None:
    say_each(f"kept the files that jobs wrote in {place}" for place in places)

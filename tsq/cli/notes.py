"""Notes that several commands give a person beside their results."""

from collections.abc import Iterable, Sequence

from tsq import console
from tsq.api import link
from tsq.api.queue import Queue
from tsq.core.errors import TsqError
from tsq.core.text import to_spans
from tsq.core.values import id_range
from tsq.home.paths import Home

NO_DAEMON = "the daemon is not running, so nothing new starts; run tsq daemon start"


def say_each(notes: Iterable[str]) -> None:
    for note in notes:
        console.say(note)


def mention_left_out(jobs: Sequence[str] | None) -> None:
    if jobs and not all(map(id_range, jobs)):
        say_each(link.call(Queue().home, "on_names", jobs=jobs))


def revive_daemon(home: Home) -> None:
    """Start a daemon that has crashed, or say why there is none. The command goes on either way."""
    from tsq.client import daemon
    from tsq.client.read import advice

    try:
        daemon.revive(home)
    except TsqError as error:
        advice.waits_for_a_daemon(home)  # If the index cannot be read, that is the one error.
        console.say(error)
    if advice.waits_for_a_daemon(home):
        console.say(NO_DAEMON)


def narrowed(jobs: list[str] | None, where: list[str] | None) -> list[str] | None:
    """Return the words that select those of these jobs, or of all, that meet `--where`."""
    mention_left_out(jobs)
    if not where:
        return jobs
    spans = to_spans(Queue().ids(jobs, where=where))
    if not spans:
        raise TsqError(f"no job has {' and '.join(where)}")
    return [f"{first}-{last}" for first, last in spans]

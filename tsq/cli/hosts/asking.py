"""Asks several hosts at once."""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar

from tsq import console
from tsq.api.hosts import Host
from tsq.api.queue import Queue
from tsq.core.errors import TsqError, UsageError
from tsq.core.text import to_spans

_Answer = TypeVar("_Answer")


def as_they_answer(
    hosts: Sequence[Host], ask: Callable[[Host], _Answer]
) -> Iterator[tuple[Host, _Answer | Exception]]:
    answers = queue.SimpleQueue[tuple[Host, _Answer | Exception]]()

    def work(host: Host) -> None:
        try:
            answers.put((host, ask(host)))
        except Exception as error:  # Whatever one host says, the others still count.
            answers.put((host, error))

    for host in hosts:
        threading.Thread(target=work, args=[host], daemon=True).start()
    return (answers.get() for _ in hosts)


def has_no_such_job(error: Exception) -> bool:
    """A name need not be known on every host, and neither need a metric."""
    return str(error).startswith(("there is no job", "no job has"))


def complaint(host: Host, error: Exception) -> str:
    text = str(error) if isinstance(error, TsqError) else f"its answer is unreadable: {error!r}"
    return text if text.startswith(host.name) else f"{host.name}: {text}"


class Answers(Generic[_Answer]):
    """What each host has said, in the order of the hosts."""

    def __init__(self, hosts: Sequence[Host], ask: Callable[[Host], _Answer]) -> None:
        said = dict(as_they_answer(hosts, ask))
        self.errors = {host: each for host in hosts if isinstance(each := said[host], Exception)}
        self.of = {host: each for host in hosts if not isinstance(each := said[host], Exception)}

    def refuse_if_all_do(self) -> None:
        """Raise the error, if it is the question that is at fault and no host."""
        if not (self.of or self.troubles(but=UsageError)):
            raise next(iter(self.errors.values()))

    def troubles(self, but: type[Exception] | None = None) -> list[str]:
        return [
            complaint(host, error)
            for host, error in self.errors.items()
            if not (has_no_such_job(error) or (but and isinstance(error, but)))
        ]

    def status(self) -> int:
        """Name the hosts that have not answered, and return 1 if there are any."""
        for trouble in self.troubles():
            console.say(trouble)
        return 1 if self.troubles() else 0


class Named:
    """The jobs that a command names. Each host is asked only for those that it has.

    `gpu1:7` is a job of one host. Without it, `7` is that job of each.
    """

    def __init__(self, hosts: Sequence[Host], jobs: Sequence[str] | None) -> None:
        self._names = [host.name for host in hosts]
        self._words = [word for each in jobs or () for word in each.split(",")]
        self._known: dict[Host, list[str]] = {}

    def _as_on(self, host: Host, word: str) -> str | None:
        name, _, job = word.rpartition(":")
        return word if name not in self._names else job if name == host.name else None

    def on(self, host: Host, where: Sequence[str] | None = None) -> list[str] | None:
        """Return the words for a host, or None for all its jobs. Raise if it has none of them."""
        if host not in self._known:
            self._known[host] = [word for word in self._words if self._has(host, word)]
        if self._words and not self._known[host]:
            raise TsqError(f"there is no job {self._words[0]}")
        words = [str(self._as_on(host, word)) for word in self._known[host]] or None
        if not where:
            return words
        if not (ids := Queue(host=host).ids(words, where=where)):
            raise TsqError(f"no job has {' and '.join(where)}")
        return [f"{first}-{last}" for first, last in to_spans(ids)]

    def _has(self, host: Host, word: str) -> bool:
        try:
            return bool((own := self._as_on(host, word)) and Queue(host=host).select(own))
        except TsqError as error:
            if has_no_such_job(error):
                return False
            raise

    def unknown(self) -> list[str]:
        """Return the words that no host has a job for, if all have been asked."""
        known = {word for words in self._known.values() for word in words}
        is_sure = len(self._known) == len(self._names)
        return [word for word in self._words if is_sure and word not in known]

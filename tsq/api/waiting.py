"""Waits for jobs by looking again and again, so the daemon may come and go meanwhile."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tsq.api import link
from tsq.core.errors import WaitTimeout
from tsq.core.text import name_jobs
from tsq.home.paths import Home
from tsq.linux import lineage

if TYPE_CHECKING:
    from tsq.api.link import Place

_Answer = TypeVar("_Answer")
_QUICKEST_POLL, _USUAL_POLL, _SLOWEST_POLL = 0.002, 0.25, 2
_LONGEST_RESTART = 2
_NO_DAEMON = "the daemon is not running, so no job starts; run tsq daemon start"


class Progress(NamedTuple):
    waited_for: list[int]
    left: list[int]  # The jobs that have not ended.
    seen: Mapping[str, Any]  # All that the look has found.


class Absence:
    """Tells a Python program once if its jobs wait for a daemon that someone has stopped."""

    def __init__(self) -> None:
        self._since = math.inf
        self._has_said_so = False

    def note(self, seen: Mapping[str, Any]) -> None:
        if not seen.get("needs_a_daemon"):  # An older tsq command does not tell.
            self._since, self._has_said_so = math.inf, False
            return
        self._since = min(self._since, time.monotonic())
        if not self._has_said_so and time.monotonic() - self._since > _LONGEST_RESTART:
            import logging  # It is slow to import.

            self._has_said_so = True
            logging.getLogger("tsq").warning("tsq: %s", _NO_DAEMON)


def pause_after(waited: float, cost: float) -> float:
    """Return the seconds until the next look, given how long the last one took.

    Looks come ever more seldom, and take no more than about a tenth of a core.
    """
    by_patience = min(_QUICKEST_POLL + waited / 20, _USUAL_POLL)
    return min(max(by_patience, 10 * cost), _SLOWEST_POLL)


def insist(home: "Place", ask: Callable[[], _Answer], deadline: float = math.inf) -> _Answer:
    """Return the answer. If it is of another machine, ask for as long as that is lost."""
    if isinstance(home, Home):
        return ask()
    from tsq.api import remote

    return remote.insist(ask, deadline)


def _with(ids: list[int], more: list[int]) -> list[int]:
    return list(dict.fromkeys(ids + more)) if more else ids


def looks(
    home: "Place", ids: Sequence[int] | None, timeout: float | None, waits_for_retries: bool = True
) -> Iterator[Progress]:
    """Yield how the jobs stand at each look, the last being the one at which all have ended.

    For None, wait for the jobs that are unfinished now, and for all that are added meanwhile.
    The caller's own jobs count too, if no wait has answered for them, but not those that it has
    cancelled. `waits_for_retries` is about a job that ends, and is queued again during the wait.
    """
    began = looked_at = time.monotonic()
    deadline = math.inf if timeout is None else began + timeout
    # Someone who waits wants the work done, but must not undo a `daemon stop` that comes later.
    seen = link.call(home, "look", ids=ids, even_if_stopped=True)
    waited_for = list(ids or ())
    if ids is None:
        bare = link.call(home, "begin_bare_wait", lineage=lineage.of_this_process())
        waited_for = sorted({*bare["unanswered"], *seen["left"]}.difference(bare["cancelled"]))
    while True:
        if waits_for_retries and not seen["left"]:
            everything = None if ids is None else waited_for
            again = insist(home, partial(link.call, home, "look", ids=everything), deadline)
            seen = again | {"next_id": seen["next_id"]}
            waited_for = _with(waited_for, seen["left"])
        pause = pause_after(looked_at - began, cost=time.monotonic() - looked_at)
        yield Progress(waited_for, seen["left"], seen)
        if not seen["left"]:
            insist(home, partial(link.call, home, "note_answered", ids=waited_for))
            return
        if looked_at >= deadline:
            raise WaitTimeout(f"timed out while waiting for {name_jobs(seen['left'])}")
        time.sleep(max(0, min(pause, deadline - time.monotonic())))
        looked_at, new_from = time.monotonic(), seen["next_id"] if ids is None else None
        look = partial(link.call, home, "look", ids=seen["left"], new_from=new_from)
        seen = insist(home, look, deadline)
        waited_for = _with(waited_for, seen["new"])


def wait_for(home: "Place", ids: Sequence[int] | None, timeout: float | None) -> list[int]:
    """Return the ids that were waited for, once those jobs have ended."""
    absence = Absence()
    for progress in looks(home, ids, timeout):
        absence.note(progress.seen)
        waited_for = progress.waited_for
    return waited_for


def endings(home: "Place", ids: Sequence[int] | None, timeout: float | None) -> Iterator[list[int]]:
    """Yield the ids of the jobs that have ended since the last look."""
    reported = set[int]()
    absence = Absence()
    for waited_for, left, seen in looks(home, ids, timeout, waits_for_retries=False):
        absence.note(seen)
        if ended := sorted(set(waited_for).difference(left, reported)):
            reported.update(ended)
            yield ended

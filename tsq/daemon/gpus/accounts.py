"""Counts for how long this queue's jobs have had cards, by the jobs' own times.

So the time counts whether or not a daemon was there to see it. It gives the mean that turns go by,
and the hours that `tsq users --since` shows.
"""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

from tsq.core.fairness.hours import Hours, Stretch, buckets_of
from tsq.core.fairness.turns import mean_after
from tsq.core.job.record import Launch, Outcome, Record, Task, cards_held
from tsq.core.schedule.families import hash_of
from tsq.daemon.shared import Shared, log
from tsq.index.facts import Fact
from tsq.sharing.hours import HOURS
from tsq.sharing.postings import Poster

_SECONDS_BETWEEN_POSTINGS = 2


class _Mean(NamedTuple):
    """What the attempts that have ended add to the mean number of cards, as of one moment."""

    cards: float = 0
    at: float = 0

    def as_of(self, now: float) -> float:
        return mean_after(self.cards, held=0, seconds=now - self.at)


_MEAN = Fact("mean", _Mean, _Mean())
_FILE_NAME = Fact("hours_file", str, "")


class Accounts:
    def __init__(self, shared: Shared, lease_directory: str) -> None:
        self._shared = shared
        self._index = shared.index
        self._poster = Poster(HOURS, lease_directory, shared.index.fact(_FILE_NAME) or None)
        # The last daemon may have died before it published its latest figures.
        self._has_news = shared.index.has_fact(_FILE_NAME)
        self._posted_at = -math.inf

    def _stretch(self, task: Task, launch: Launch, until: float) -> Stretch:
        memory = {card.uuid: card.memory_total for card in self._index.cards()}
        return Stretch(launch.at, until, cards_held(task, launch, memory))

    def _count(self, stretch: Stretch, is_preemptible: bool) -> None:
        self._index.gpu_time.add(buckets_of(stretch, time.time()))
        if not is_preemptible:
            self._add_to_mean(stretch)
        self._has_news = True

    def _add_to_mean(self, stretch: Stretch) -> None:
        now = time.time()
        cards = self._index.fact(_MEAN).as_of(now) + stretch.part_of_mean(now)
        self._index.set_fact(_MEAN, _Mean(cards, now))

    def count_attempt(self, task: Task, launch: Launch, outcome: Outcome) -> None:
        until = outcome.ended_at if outcome.elapsed is None else launch.at + outcome.elapsed
        self._count(self._stretch(task, launch, until), task.preemptible)

    def count_change(self, before: Record, after: Record) -> None:
        """Keep a running job's past as it was, if the job has shrunk or been made preemptible.

        From now on, all its time is counted by what it has become. This makes up the difference.
        """
        assert before.launch and after.launch
        was = self._stretch(before.task, before.launch, time.time())
        now_is = self._stretch(after.task, after.launch, was.end)
        if was.cards > now_is.cards:
            self._count(was._replace(cards=was.cards - now_is.cards), before.task.preemptible)
        if after.task.preemptible and not before.task.preemptible:
            self._add_to_mean(now_is)
        elif before.task.preemptible and not after.task.preemptible:
            self._add_to_mean(now_is._replace(cards=-now_is.cards))

    def open_if_new(self) -> None:
        """Count the jobs of an index that has no accounts, as after an upgrade or a repair."""
        if self._index.has_fact(_MEAN):
            return
        self._index.set_fact(_MEAN, _Mean())
        for task, launch, outcome in self._index.gpu_time.ended_attempts():
            if launch.gpu_uuids:
                self.count_attempt(task, launch, outcome)

    def mean(self, running: Sequence[Record]) -> float:
        """Return how many cards this queue has had lately. Preemptible jobs do not count."""
        now = time.time()
        mean = self._index.fact(_MEAN).as_of(now)
        for job in running:
            if job.launch and job.launch.gpu_uuids and not job.task.preemptible:
                mean += self._stretch(job.task, job.launch, now).part_of_mean(now)
        return max(0, mean)

    def keep_up(self, *, at_once: bool = False) -> None:
        """Have the hours published if they have changed, but not after each of many short jobs."""
        if not self._has_news:
            return
        seconds_left = self._posted_at + _SECONDS_BETWEEN_POSTINGS - time.monotonic()
        if seconds_left > 0 and not at_once:
            self._shared.wakeups.wake_in(seconds_left)
            return
        self._index.gpu_time.tidy(time.time())
        self._index.set_fact(_FILE_NAME, self._poster.name)
        self._shared.on_commit(self.post)

    def post(self) -> None:
        if not self._has_news:
            return
        self._has_news, self._posted_at = False, time.monotonic()
        hours = Hours(hash_of(self._shared.home.path), self._index.gpu_time.buckets())
        try:
            self._poster.post(hours.encode())
        except OSError as error:
            log.info("cannot publish the GPU hours: %s", error.strerror)

"""What a job needs of the machine, as the key of the line that it waits in."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tsq.core.backends import TRAITS, BackendName, Traits
from tsq.core.gpu.cards import Card
from tsq.core.job.record import Task
from tsq.core.schedule.families import family_of
from tsq.core.schedule.peaks import Peaks
from tsq.core.stored import pack, unpack

_ANY_FAMILY = "any"  # No peak is ever known for it, so it takes whole cards.


class Group(NamedTuple):
    """A pool of slots."""

    slots: int = 1
    paused: bool = False


class Need(NamedTuple):
    """All that decides whether a job can start.

    Jobs with equal needs wait in one line, and only its head is ever looked at, so a pass of the
    scheduler costs the same with ten jobs queued as with 100,000.
    """

    gpus: int = 0
    vram: int = 0
    gpu_ids: Sequence[str] | None = None
    slots: int = 0
    seconds: float = 0  # The most it can take; 0 if it has no time limit.
    batch: int | None = None  # Set with max_parallel.
    max_parallel: int = 0
    backend: BackendName = "local"
    waiter: str | None = None
    group: str = ""
    preemptible: bool = False
    ram: int = 0
    gpu_type: str = ""
    family: str = ""  # With `--vram auto`: the jobs whose peaks decide its `vram`.
    least_vram: int = 0  # And the least that this may be.
    holder: int = 0
    stagger: float = 0
    grace: float = 0  # The part of `seconds` that comes after its time limit.
    is_server: bool = False
    is_undecided: bool = False  # Its search chooses its parameters once it could start.

    @classmethod
    def of(cls, task: Task, batch: int) -> "Need":
        return cls(
            task.gpus,
            task.vram,
            None if task.gpu_ids is None else tuple(sorted(task.gpu_ids)),
            task.slots_taken,
            task.timeout and task.timeout + task.longest_grace,
            batch if task.max_parallel else None,
            task.max_parallel,
            task.backend,
            task.waiter,
            task.group,
            task.preemptible,
            task.ram,
            task.gpu_type,
            family_of(task, batch) if task.vram_auto else "",
            task.vram if task.vram_auto else 0,
            task.holder,
            float(task.stagger),
            float(task.timeout and task.longest_grace),
            bool(task.ready),
            task.is_undecided,
        )

    @classmethod
    def from_key(cls, key: str) -> "Need | None":
        """Return the need that has this key, or None if the key is damaged."""
        try:
            need = unpack(cls, json.loads(key))
        except (ValueError, TypeError):
            return None
        return need if need.gpu_ids is None else need._replace(gpu_ids=tuple(need.gpu_ids))

    @property
    def key(self) -> str:
        """The JSON under which the index keeps its line. Equal needs have one key."""
        spelt_one_way = self._replace(
            vram=self.least_vram if self.family else self.vram,  # Not as it was last sized.
            seconds=float(self.seconds),
            gpu_ids=None if self.gpu_ids is None else sorted(self.gpu_ids),
        )
        return json.dumps(pack(spelt_one_way), separators=(",", ":"))

    @property
    def kind(self) -> "Need":
        """This need without its sizes: whether it needs memory is kept, and how much is not."""
        if self.family:
            kind = self._replace(vram=0, least_vram=0, family=_ANY_FAMILY)
        else:
            kind = self._replace(vram=min(self.vram, 1))
        return kind._replace(seconds=0, ram=min(self.ram, 1))

    def sized(self, peaks: Mapping[str, Peaks], cards: Sequence[Card]) -> "Need":
        """Return this need with the memory that `--vram auto` gives it now.

        Until its family's peak is known, it takes whole cards.
        """
        if not (known := peaks.get(self.family)):
            return self
        sizes = sorted(card.memory_total or 0 for card in cards if self.accepts(card))
        # The headroom must not rule out a card that the peak fits on. That one is taken whole.
        smallest_that_fits = [size for size in sizes if size >= known.most][:1]
        smallest_of_the_largest = sizes[-self.gpus :][:1]
        most = min(smallest_that_fits + smallest_of_the_largest, default=0)
        return self._replace(vram=max(self.least_vram, min(known.allowance, most)))

    def accepts(self, card: Card) -> bool:
        return card.takes_jobs_of(self.gpus) and card.suits(self.gpu_ids, self.gpu_type)

    @property
    def timeout(self) -> float:
        return self.seconds - self.grace if self.seconds else math.inf

    @property
    def is_for_a_person(self) -> bool:
        """Whether someone waits for it in a terminal or a notebook."""
        return bool(self.waiter or self.holder)

    @property
    def traits(self) -> Traits:
        return TRAITS[self.backend]

    def ends_at(self, start: float) -> float:
        return start + self.seconds if self.seconds else math.inf

"""What a job needs of the machine, as the key of the line that it waits in."""

import json
import math
from collections.abc import Sequence
from typing import NamedTuple

from tsq.core.job.record import BackendName, Task
from tsq.core.stored import unpack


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
    seconds: float = 0  # The most it can take; 0 if there is no telling.
    batch: int | None = None  # Set with max_parallel.
    max_parallel: int = 0
    backend: BackendName = "local"
    waiter: str | None = None
    group: str = ""
    preemptible: bool = False

    @classmethod
    def of(cls, task: Task, batch: int) -> "Need":
        return cls(
            task.gpus,
            task.vram,
            None if task.gpu_ids is None else tuple(sorted(task.gpu_ids)),
            task.slots_taken,
            task.timeout and task.timeout + task.grace,
            batch if task.max_parallel else None,
            task.max_parallel,
            task.backend,
            task.waiter,
            task.group,
            task.preemptible,
        )

    @classmethod
    def from_key(cls, key: str) -> "Need | None":
        """None if it is damaged."""
        try:
            *fields, last = json.loads(key)
            fields += json.loads(last) if str(last).startswith("[") else [last]
            need = unpack(cls, dict(zip(cls._fields, fields, strict=False)))
            ids = need.gpu_ids
            return need if ids is None else need._replace(gpu_ids=tuple(sorted(ids)))
        except (ValueError, TypeError):
            return None

    @property
    def key(self) -> str:
        """Equal needs have one key. It is an array of nine, since a released daemon may read it.

        Later fields go in the place of the waiter, so that daemon leaves such jobs waiting.
        """
        *fields, waiter, group, preemptible = self._replace(seconds=float(self.seconds) or 0)
        last = json.dumps([waiter, group, preemptible]) if group or preemptible else waiter
        return json.dumps([*fields, last], separators=(",", ":"))

    @property
    def is_local(self) -> bool:
        return self.backend == "local"

    def ends_at(self, start: float) -> float:
        return start + self.seconds if self.seconds else math.inf

"""The parts of the daemon that a request's handler works with."""

from collections.abc import Iterable, Mapping

from tsq.core.backends import BackendName
from tsq.daemon.backends.base import Backend
from tsq.daemon.backends.local import LocalBackend
from tsq.daemon.gpus.fleet import Fleet
from tsq.daemon.lifecycle import Lifecycle
from tsq.daemon.servers import Servers
from tsq.daemon.shared import Shared
from tsq.index.plans import Move, Planner


class Parts:
    def __init__(
        self,
        shared: Shared,
        fleet: Fleet,
        lifecycle: Lifecycle,
        backends: Mapping[BackendName, Backend],
        local: LocalBackend,
    ) -> None:
        self.shared, self.index, self.fleet = shared, shared.index, fleet
        self.lifecycle, self.backends, self.local = lifecycle, backends, local
        self.servers = Servers(shared, fleet)

    @property
    def plan(self) -> Planner:
        return Planner(self.index, self.lifecycle.facts)

    def apply(self, planned: Iterable[Move]) -> list[int]:
        """Store these moves with their effects, and return the ids of the jobs that moved."""
        return self.lifecycle.apply(planned)

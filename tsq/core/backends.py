"""The places where a job can run, and what sets each apart.

Code outside `daemon/backends/` asks for the trait that it depends on, never for a backend's name.
"""

from typing import Literal, NamedTuple

BackendName = Literal["local", "slurm"]


class Traits(NamedTuple):
    title: str  # What messages call it.
    # Its jobs take this machine's slots, memory and cards, and their processes can be reached.
    uses_this_machine: bool
    # It keeps a job waiting after tsq has handed it over, and chooses the node and the cards.
    has_own_queue: bool
    # It enforces a job's time limit and host memory itself, as they were at the handover.
    enforces_limits: bool


TRAITS: dict[BackendName, Traits] = {
    "local": Traits(
        title="this machine", uses_this_machine=True, has_own_queue=False, enforces_limits=False
    ),
    "slurm": Traits(
        title="Slurm", uses_this_machine=False, has_own_queue=True, enforces_limits=True
    ),
}

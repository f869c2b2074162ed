"""Turns what the index holds into the lines and the occupants that the scheduler takes."""

from collections.abc import Mapping

from tsq.core.job.record import Record
from tsq.core.schedule.host import Occupant
from tsq.core.schedule.needs import Need
from tsq.core.schedule.scheduler import Waiting
from tsq.daemon.gpus.fleet import Fleet
from tsq.daemon.shared import Shared
from tsq.index import facts
from tsq.index.lines import STAND_IN

# The first jobs of each line, by the need that they have in common.
WaitingLines = Mapping[Need, list[Waiting]]


def occupant_of(job: Record) -> Occupant:
    """Describe a running job to the scheduler."""
    assert job.launch
    server = job.id if job.task.ready else None
    return Occupant(Need.of(job.task, job.batch), job.launch.at, job.batch, server, job.id)


def needs_of_stand_ins(lines: WaitingLines) -> set[Need]:
    """Return the needs of the entries that stand in for lines which were not read."""
    needs = set()
    for need, jobs in lines.items():
        if any(waiting.job == STAND_IN for waiting in jobs):
            needs.add(need)
    return needs


def with_auto_vram(lines: WaitingLines, shared: Shared, fleet: Fleet) -> WaitingLines:
    """Return the lines, with each of `--vram auto` sized by its family's peaks so far."""
    if not any(need.family for need in lines):
        return lines
    peaks = shared.index.fact(facts.PEAKS)
    cards = [card for card in fleet.cards if shared.settings.allows(card)]
    return {need.sized(peaks, cards): jobs for need, jobs in lines.items()}

"""Gives this queue's runs and curves as plain data, so that a table or a plot can span hosts."""

from collections.abc import Sequence
from typing import Any

from tsq.client.read.curves import Wanted, with_patterns
from tsq.client.read.results import Question, gather
from tsq.client.read.runs import records_of
from tsq.client.selection import Jobs
from tsq.core.stored import pack_all
from tsq.home.paths import Home


def runs(home: Home, *, jobs: Jobs | None, **asked: Any) -> dict[str, Any]:
    """Return a `Gathered`. `asked` has the fields of a `Question`."""
    return dict(pack_all(gather(home, jobs, Question(**asked))))


def curves(home: Home, *, ids: Sequence[int], metric: str | Sequence[str]) -> list[dict[str, Any]]:
    wanted = Wanted.parse(metric)
    return [
        {"id": job.id, "name": name, "unit": curve.unit, "seen": curve.seen}
        | {"steps": list(curve.steps), "values": list(curve.values)}
        for job in records_of(home, ids)
        for name, curve in with_patterns(home, job, wanted).items()
    ]

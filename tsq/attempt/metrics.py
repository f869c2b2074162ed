"""Gives the last value of each of a job's metrics, and says where each is from."""

import os
from typing import NamedTuple

from tsq.attempt.directory import Attempt, Summary
from tsq.core.job.record import Record
from tsq.core.output.returned import numbers_in
from tsq.home.paths import Home


class LastValues(NamedTuple):
    metrics: dict[str, float]
    sources: dict[str, str]

    @classmethod
    def noted_in(cls, summary: Summary) -> "LastValues":
        return cls(dict(summary.metrics), dict(summary.sources or {})).with_result(summary)

    def with_result(self, summary: Summary) -> "LastValues":
        """A number in the job's result takes the place of any other with its name."""
        returned = numbers_in(summary.result or {})
        return LastValues(self.metrics | returned, self.sources | dict.fromkeys(returned, "result"))


def last_values(
    home: Home, job: Record, summary: Summary | None, *, is_hasty: bool = False
) -> LastValues:
    """`summary` is that of the job's last attempt. Where that has all, no curve is read.

    The log of an earlier release's job is read once. If `is_hasty`, what its runner noted will do.
    """
    is_noted = summary is not None and (is_hasty or summary.sources is not None)
    summary = summary or Summary()
    if not job.launch or (job.attempt == 1 and summary.sources is not None):
        return LastValues.noted_in(summary)
    attempt = Attempt.of(home, job)
    has_no_curves = job.attempt == 1 and not os.path.exists(attempt.curves)
    if has_no_curves and (is_noted or not _has_content(attempt.log)):
        return LastValues.noted_in(summary)
    from tsq.attempt.curves import curves_of  # Most jobs need none of that.

    curves = curves_of(home, job)
    metrics = {name: curve.last for name, curve in curves.items()}
    sources = {name: str(curve.source) for name, curve in curves.items()}
    return LastValues(metrics, sources).with_result(summary)


def _has_content(path: str) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) > 0

"""An attempt's metrics: as its runner noted them, or else out of its log."""

from tsq.attempt.directory import Attempt, Summary
from tsq.core.output.returned import numbers_in


def metrics_of(attempt: Attempt, summary: Summary | None) -> dict[str, float]:
    if summary is not None:
        return {**summary.metrics, **numbers_in(summary.result or {})}
    from tsq.attempt import log_metrics  # Its patterns take a while to compile.

    return log_metrics.at_the_end(attempt)

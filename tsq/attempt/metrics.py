"""Finds an attempt's metrics: in its runner's summary, or else in its log."""

from tsq.attempt.directory import Attempt, Summary
from tsq.core.output.returned import numbers_in


def metrics_of(attempt: Attempt, summary: Summary | None) -> dict[str, float]:
    """Return the attempt's metrics. A number in its result overrides one read from its log."""
    if summary is not None:
        return {**summary.metrics, **numbers_in(summary.result or {})}
    from tsq.attempt import log_metrics  # Its patterns take a while to compile.

    return log_metrics.at_the_end(attempt)

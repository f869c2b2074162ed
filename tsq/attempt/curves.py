"""Gives a job's curves, through all its attempts. Every command reads them from here."""

import contextlib
import os
from collections.abc import Mapping

from tsq.attempt.curve_file import CurveWriter, read_curves
from tsq.attempt.directory import Attempt, Summary
from tsq.attempt.log import LogReader
from tsq.core.curves import attempts
from tsq.core.curves.choosing import choose
from tsq.core.curves.collection import Collection
from tsq.core.curves.curve import Curve, Key
from tsq.core.job.record import Record
from tsq.home.paths import Home


def _from_the_log(attempt: Attempt, is_running: bool) -> dict[Key, Curve]:
    """Read the log of an attempt whose runner kept no curves, and keep them if it has ended."""
    from tsq.core.metrics.reader import MetricReader  # Its patterns take a while to compile.

    collection = Collection()
    reader = MetricReader(collection)
    for path in (attempt.log, attempt.error_log):
        with LogReader(path) as log:
            for chunk in log.read_new():
                reader.read(chunk, now=0)  # A log does not say when each line was printed.
        reader.finish(is_whole=not is_running)
    if not is_running and os.path.exists(attempt.log):
        with contextlib.suppress(OSError):  # The next command reads the log again.
            CurveWriter(attempt.curves, collection).replace()
    return collection.curves


def of_attempt(
    attempt: Attempt, params: Mapping[str, str], is_running: bool = False
) -> dict[str, Curve]:
    stored = read_curves(attempt.curves)
    if stored is None:
        is_from_an_older_runner = (attempt.summary() or Summary()).sources is None
        stored = _from_the_log(attempt, is_running) if is_from_an_older_runner else {}
    return choose(stored, params)


def curves_of(home: Home, job: Record) -> dict[str, Curve]:
    """Return each metric's curve by its name. `$TSQ_RESULT` gives none."""
    params, is_running = job.shown_task.params, job.state == "running"
    if job.attempt <= 1:
        return of_attempt(Attempt.of(home, job), params, is_running) if job.attempt else {}
    curves: dict[str, Curve] = {}
    last_command = None
    for number in range(1, job.attempt + 1):
        attempt = Attempt(home, job.id, number)
        if spec := attempt.spec():
            command = spec.task.argv, spec.task.cwd, spec.task.env
            later = of_attempt(attempt, params, is_running and number == job.attempt)
            has_resumed = (attempt.summary() or Summary()).has_resumed
            curves = attempts.joined(curves, later, command == last_command, has_resumed)
            last_command = command
    return curves

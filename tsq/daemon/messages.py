"""Words the messages about jobs.

A message goes to a service that others may read. So it has no command line, and the hook masks
the secrets of its jobs.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tsq.attempt.directory import Attempt, Summary
from tsq.attempt.metrics import LastValues
from tsq.core.job.record import Outcome, Record
from tsq.core.results import report
from tsq.core.text import assignments, cut_to, inert
from tsq.core.units import format_duration, format_figure
from tsq.home.paths import Home
from tsq.index.reader import Reader
from tsq.index.reports import groups_of

_MOST_METRICS = 8
_MOST_MEMBERS = 12
_LONGEST_LINE = 500


class Message(NamedTuple):
    title: str
    body: str
    quoted: Record  # The job whose log it quotes, if the settings ask for that.
    others: Sequence[Record] = ()  # The other jobs of which it says anything in particular.


def _title(job: Record) -> str:
    return f"job {job.id} ({job.public_name})" if job.name else f"job {job.id}"


def _line(table: Mapping[str, str]) -> str:
    return cut_to(inert(assignments(table)), _LONGEST_LINE)


def _metrics(home: Home, job: Record) -> str:
    if not job.launch:
        return ""
    # The daemon reads no log and no curve.
    metrics = LastValues.noted_in(Attempt.of(home, job).summary() or Summary()).metrics
    last = list(metrics.items())[-_MOST_METRICS:]
    return _line({name: format_figure(value) for name, value in last})


def _about(home: Home, job: Record, what: str, reason: str | None, last_line: str = "") -> Message:
    lines = [_line(job.shown_task.params), reason, _metrics(home, job), last_line]
    return Message(f"{_title(job)} {what}", "\n".join(filter(None, lines)) or what, job)


def of_an_ending(home: Home, job: Record) -> Message:
    assert job.outcome
    seconds = job.outcome.seconds
    took = "" if seconds is None else f"It ran for {format_duration(seconds)}."
    return _about(home, job, job.state, job.outcome.reason, took)


def of_a_stuck_job(home: Home, job: Record, how: str, why: str) -> Message:
    return _about(home, job, f"looks {how}", why)


def of_a_cut_save(home: Home, job: Record, outcome: Outcome) -> Message:
    return _about(home, job, "could not finish its save", outcome.reason)


def of_a_sweep(home: Home, index: Reader, member: Record, what: str) -> Message | None:
    """Report on this job's sweep, less its jobs with `--no-notify`. Return None if that is all."""
    jobs = index.jobs(index.members(member.batch))
    groups = groups_of(index, (job for job in jobs if not job.task.is_muted))
    if not groups:
        return None
    (group,) = groups
    lines = list(report.lines(groups))
    first_jobs = list(index.jobs(group.ids[:_MOST_MEMBERS]))
    for job in first_jobs:
        if metrics := _metrics(home, job):
            labels = f"job {job.id} {_line(job.shown_task.params)}".rstrip()
            lines.append(f"{labels}: {metrics}")
    if len(group.ids) > _MOST_MEMBERS:
        lines.append("tsq results has the metrics of all its jobs.")
    failed = list(index.jobs([failure.ids[0] for failure in group.failures[:_MOST_MEMBERS]]))
    quoted, *others = *failed, *first_jobs
    return Message(f"sweep {member.sweep} {what}: {group.tally}", "\n".join(lines), quoted, others)

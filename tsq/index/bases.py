"""The parameters that new jobs take from earlier ones."""

from collections.abc import Mapping, Sequence
from typing import Any

from tsq.core.errors import UsageError
from tsq.core.job.record import Task
from tsq.core.sweep.members import ALONE, Base
from tsq.core.task.building import base_of
from tsq.index.reader import Reader


def bases_for(index: Reader, options: Mapping[str, Any], like: Task | None) -> Sequence[Base]:
    """`like` is the task that is being cloned."""
    if "after_each" not in options:
        return [base_of(like)] if like else ALONE
    members = index.jobs(index.select(options["after_each"]))
    bases = [Base(job.task.params, job.id) for job in members]
    for key in options.get("param", {}).keys() & {key for each in bases for key in each.params}:
        raise UsageError(f"--after-each gives each job its {key}; leave out --param {key}")
    return bases

"""Finds the parameters that new jobs take from earlier ones."""

from collections.abc import Mapping, Sequence
from typing import Any

from tsq.core.errors import UsageError
from tsq.core.job.record import Task
from tsq.core.sweep.members import ALONE, Base
from tsq.core.task.building import base_of
from tsq.index.reader import Reader


def bases_for(index: Reader, options: Mapping[str, Any], like: Task | None) -> Sequence[Base]:
    """Return what the jobs of one add start from.

    With `--after-each` there is one base for each job that they follow. Otherwise there is only
    one, which has the parameters of the task `like` if that is being cloned.
    """
    if "after_each" not in options:
        return [base_of(like)] if like else ALONE
    parents = index.jobs(index.select(options["after_each"]))
    bases = [base_of(parent.shown_task)._replace(parent=parent.id) for parent in parents]
    for key in options.get("param", {}):
        if any(key in base.params for base in bases):
            raise UsageError(f"--after-each gives each job its {key}; leave out --param {key}")
    return bases

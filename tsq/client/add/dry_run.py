"""Describes the jobs that an add would make, for `--dry-run`."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tsq.core.job.record import Task, command_line
from tsq.core.sweep.members import Variant
from tsq.core.task.building import with_defaults, with_options
from tsq.core.task.given import options_of
from tsq.core.task.pins import with_pin_as_option
from tsq.core.units import format_time
from tsq.home import settings
from tsq.protocol.messages import Added

# Each job's own command, directory, variables and name show what these have done.
_SHOWN_BY_JOB = {"cwd", "env", "name", "param", "from_file", "params_file", "after_each", "shell"}


def only_new(variants: Iterator[Variant], added: Added) -> Iterator[Variant]:
    """Leave out the jobs that `--once` would."""
    if "ids" not in added:
        yield from variants
        return
    next_id = added["first"]
    for number, variant in zip(added["ids"], variants, strict=False):
        if number == next_id:
            next_id += 1
            yield variant


def describe(
    variants: Iterable[Variant],
    given: Mapping[str, Any],
    inherited: Mapping[str, str],
    like: Task | None,
) -> list[dict[str, Any]]:
    """Return the rows of `tsq add --dry-run --json`."""
    options = (
        options_of(like) | dict(given) if like else with_defaults(given, settings.load().defaults)
    )
    if "at" in options:
        options["at"] = format_time(options["at"])
    shared = {name: value for name, value in options.items() if name not in _SHOWN_BY_JOB}

    def row(job: Variant) -> dict[str, Any]:
        own: dict[str, Any] = {}
        task = with_pin_as_option(
            with_options(Task(job.argv, "", "", job.env), options), given, inherited
        )
        if task.argv != job.argv:
            own = {"gpus": task.gpus} | ({"gpu_ids": task.gpu_ids} if task.gpu_ids else {})
        if "after_each" in given:
            own["after"] = [*shared.get("after", ()), str(job.template["parent"])]
        return {
            "argv": task.argv,
            "cwd": job.cwd,
            "env": job.env,
            "name": job.name,
            "params": job.params,
            "command": command_line(task.argv),
            "options": shared | own,
        }

    return [row(job) for job in variants]

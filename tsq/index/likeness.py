"""Says which jobs a command treats alike, so that one can be stepped and the rest changed in SQL.

Each function returns SQL to group jobs by: jobs for which it is equal are alike.
`tests/daemon/test_likeness.py` holds the outcome equal to stepping each job. A field that `step`
or an effect comes to read must be added here.
"""

from collections.abc import Mapping
from typing import Any

from tsq.core.job import events
from tsq.core.options import OPTIONS
from tsq.core.values import AUTO

# The fields of a task that differ within a sweep, and that an edit of many leaves as they are.
OWN_FIELDS = ("argv", "cwd", "env", "params", "template", "snapshot")
EACH_ALONE = "jobs.id"


def _task_has_any(*fields: str) -> str:
    """Return a quick test. If a command only mentions such a field, that costs time and no more."""
    return " OR ".join(f"""instr(task, '"{field}"')""" for field in fields)


_IS_SPECIAL = (
    f"state = 'running' OR {_task_has_any('on_finish', 'ready', 'server', 'waiter')} "
    "OR instr(outcome, 'cuda_oom') OR instr(outcome, 'stopped_early') "
    "OR (outcome IS NOT NULL AND instr(need, 'family'))"
)
_ALL_THAT_STEP_READS = f"""
    CASE WHEN {_IS_SPECIAL} THEN jobs.id END,
    CASE WHEN {_task_has_any("notify", "max_failures")} THEN batch END,
    state, retried, note, not_before, json_valid(launch), json_valid(outcome)
"""
_SHARED_TASK = "json_remove(task, '$.argv', '$.cwd', '$.env', '$.params', '$.template.parent')"


def for_event(event: events.Event) -> str:
    # Only these have been checked. For another event, `step` may read more.
    is_checked = isinstance(event, events.AskToStop | events.SetHeld | events.Retry | events.Remove)
    return _ALL_THAT_STEP_READS if is_checked else EACH_ALONE


def for_an_edit(options: Mapping[str, Any], has_command: bool) -> str:
    # With `--vram auto`, a job's family depends on its command.
    if has_command or options.get("vram") == AUTO or any(OPTIONS[name].per_job for name in options):
        return EACH_ALONE
    # A job that has run keeps the task that it ran beside the new one, so it is like no other.
    task = f"CASE WHEN launch IS NULL AND json_valid(task) THEN {_SHARED_TASK} ELSE jobs.id END"
    columns = [task, _ALL_THAT_STEP_READS, "priority", "need"]
    if "max_parallel" in options:
        columns.append("batch")
    return ", ".join(columns)

"""Which jobs `step` treats alike, so that one can be stepped and the rest changed in SQL.

`tests/test_bulk.py` holds the outcome equal to stepping each. A field that `step` or an effect
comes to read must be added here.
"""

from collections.abc import Mapping
from typing import Any

from tsq.core.job import events

# The fields of a task that differ within a sweep, and that an edit of many leaves as they are.
OWN_FIELDS = ("argv", "cwd", "env", "params", "template", "snapshot")
EACH_ALONE = "jobs.id"


def _has_any(*fields: str) -> str:
    """Text that only looks like one costs time, and changes nothing."""
    return " OR ".join(f"""instr(task, '"{each}"')""" for each in fields)


_IS_SPECIAL = (
    f"state = 'running' OR {_has_any('on_finish', 'ready', 'server', 'waiter')} "
    "OR instr(outcome, 'cuda_oom')"
)
FOR_A_MOVE = f"""
    CASE WHEN {_IS_SPECIAL} THEN jobs.id END,
    CASE WHEN {_has_any("notify", "max_failures")} THEN batch END,
    state, retried, note, not_before, json_valid(launch), json_valid(outcome)
"""
_OF_ONE_JOB = {"cwd", "env", "name", "snapshot", "shell", "ready"}
_SHARED_TASK = "json_remove(task, '$.argv', '$.cwd', '$.env', '$.params', '$.template.parent')"


def for_event(event: events.Event) -> str:
    """Only these have been checked, since another may read what `FOR_A_MOVE` leaves out."""
    is_checked = isinstance(event, events.AskToStop | events.SetHeld | events.Retry | events.Remove)
    return FOR_A_MOVE if is_checked else EACH_ALONE


def for_an_edit(options: Mapping[str, Any], has_command: bool) -> str:
    """A job that has run keeps its own task beside the new one, and a family goes by command."""
    if has_command or options.keys() & _OF_ONE_JOB or options.get("vram") == "auto":
        return EACH_ALONE
    return f"""
        CASE WHEN launch IS NULL AND json_valid(task) THEN {_SHARED_TASK} ELSE jobs.id END,
        {FOR_A_MOVE}, priority, need {", batch" * ("max_parallel" in options)}
    """

"""Turns a job's record into a row of the table `jobs`, and back."""

import json
from collections.abc import Sequence
from typing import Any

from tsq.core.job.record import (
    DAMAGED_RECORD,
    UNREADABLE,
    Ended,
    GpuUse,
    Launch,
    Outcome,
    Pending,
    Record,
    Running,
    Stop,
    Task,
)
from tsq.core.job.states import WAITING
from tsq.core.stored import pack, unpack
from tsq.core.text import inert
from tsq.linux.machine import boot_id

# The fields of a record that are stored as they are, each in a column of its name.
_PLAIN_COLUMNS = Record._fields[: Record._fields.index("task")]
JSON_COLUMNS = ("task", "launch", "stop", "outcome", "gpu_use")
# As text, one byte that is not UTF-8 would fail the whole query, and not only its own job.
_AS_BYTES = [f"CAST({name} AS BLOB)" for name in JSON_COLUMNS]
# What a query must select for `to_record`.
COLUMNS = ", ".join((*_PLAIN_COLUMNS, "state, ready_at, not_before, note", *_AS_BYTES))
_COMPACT = json.JSONEncoder(separators=(",", ":"))
# The columns that only some phases fill. They are NULL in the others.
_PHASE_COLUMNS = ("not_before", "note", "launch", "stop", "outcome", "gpu_use", "ended_at")


def load(kind: Any, text: bytes | None) -> Any:
    """Parse the JSON of a column as this type. Return None if it is absent or damaged."""
    try:
        return unpack(kind, json.loads(text.decode())) if text else None
    except (ValueError, TypeError):
        return None


def store(value: Any) -> Any:
    """Return a value as its column holds it. A named tuple becomes JSON."""
    if isinstance(value, tuple):
        return _COMPACT.encode(pack(value))  # type: ignore[arg-type]
    # SQLite refuses a lone surrogate, and these columns are only ever shown or compared.
    return inert(value) if isinstance(value, str) else value


def to_record(row: Sequence[Any]) -> Record:
    """Return the job that a row of `COLUMNS` describes.

    One damaged row must not hide the others, so what cannot be read of it is made up.
    """
    *plain, state, ready_at, not_before, note, task, launch, stop, outcome, gpu_use = row
    phase: Pending | Running | Ended
    if state in WAITING:
        phase = Pending(ready_at, state == "held", not_before, note)
    elif state == "running":
        launch = load(Launch, launch) or Launch(ready_at, boot_id(), "")
        phase = Running(launch, load(Stop, stop), load(GpuUse, gpu_use), note)
    else:
        outcome = load(Outcome, outcome) or Outcome(state, ready_at, reason=DAMAGED_RECORD)
        phase = Ended(outcome, load(Launch, launch))
    return Record._make((*plain, load(Task, task) or UNREADABLE, phase))


def to_columns(job: Record) -> dict[str, Any]:
    """Return a job's values by column, apart from its task and what follows from that.

    Each value must still go through `store`.
    """
    columns: dict[str, Any] = dict(zip(_PLAIN_COLUMNS, job, strict=False))
    columns["state"] = job.state
    columns.update(dict.fromkeys(_PHASE_COLUMNS))
    match job.phase:
        case Pending(ready_at, _, not_before, note):
            return columns | {"ready_at": ready_at, "not_before": not_before, "note": note}
        case Running() as phase:
            return columns | phase._asdict()
        case Ended() as phase:
            return columns | phase._asdict() | {"ended_at": phase.outcome.ended_at}

"""Reads the `trainer_state.json` of Transformers, which has the whole history each time."""

import json

from tsq.core.curves.collection import Collection
from tsq.core.curves.curve import Key, Source


def read(content: bytes, now: float, curves: Collection, source: Source) -> bool:
    """Replace the source's curves. Return False, and leave them, if the file is half written."""
    try:
        rows = [dict(row) for row in json.loads(content)["log_history"]]
    except (ValueError, LookupError, TypeError, RecursionError):
        return False
    # The file has no times, so each point keeps the one at which it was first seen.
    first_seen = {
        (key.name, step): time
        for key, curve in curves.curves.items()
        if key.source == source
        for step, time in zip(curve.steps, curve.times, strict=True)
    }
    curves.forget(source)
    for row in rows:
        step = row.pop("step", None)
        for name, value in row.items():
            if type(value) in (int, float) and type(step) in (int, float):
                time = first_seen.get((name, step), now)
                curves.add(Key(source, name), step, time, value, "step")
    return True

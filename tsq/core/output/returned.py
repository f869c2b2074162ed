"""Checks the JSON object that a job writes to `$TSQ_RESULT`, and finds the numbers in it."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from tsq.core.job.calls import MOST_RESULT_BYTES
from tsq.core.text import to_bytes

_DEEPEST = 32


def _leaves(value: Any, name: str | None, depth: int) -> Iterator[tuple[str | None, Any]]:
    """Yield each value that is no object or list, with its dotted name.

    Whatever is within a list has None for a name. It is walked only to check its depth.
    """
    if depth > _DEEPEST:
        raise ValueError(f"it is nested over {_DEEPEST} deep")
    if isinstance(value, dict):
        for key, member in value.items():
            if name is None:
                member_name = None
            elif depth == 0:
                member_name = key
            else:
                member_name = f"{name}.{key}"
            yield from _leaves(member, member_name, depth + 1)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, None, depth + 1)
    else:
        yield name, value


def numbers_in(result: Mapping[str, Any]) -> dict[str, float]:
    """Return a result's numbers by name: `{"val": {"acc": 0.9}}` gives `{"val.acc": 0.9}`."""
    return {
        name: float(value)
        for name, value in _leaves(result, name="", depth=0)
        if name and type(value) in (int, float)  # isinstance would let booleans in.
    }


def parse(content: bytes) -> dict[str, Any]:
    """Return the object in a result file, or raise a ValueError that says what is wrong with it."""
    if len(content) > MOST_RESULT_BYTES:
        raise ValueError("it is over the limit of 64K")
    try:
        result = json.loads(content)
        # JSON can spell half a surrogate pair, which could not be written out again.
        to_bytes(json.dumps(result, ensure_ascii=False))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not JSON: {error}") from None
    if not isinstance(result, dict):
        raise ValueError('it is not a JSON object, such as {"acc": 0.9}')
    try:
        numbers_in(result)  # This also refuses one that is nested too deep.
    except OverflowError:
        raise ValueError("it holds too large a number") from None
    return result

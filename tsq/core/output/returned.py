"""What a job writes to `$TSQ_RESULT`."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from tsq.core.text import to_bytes
from tsq.core.units import KIB

MOST_BYTES = 64 * KIB
_DEEPEST = 32


def _leaves(value: Any, name: str | None, depth: int) -> Iterator[tuple[str | None, Any]]:
    """What is in a list has no name."""
    if depth > _DEEPEST:
        raise ValueError(f"it is nested over {_DEEPEST} deep")
    if isinstance(value, dict):
        for key, each in value.items():
            inner = None if name is None else f"{name}.{key}" if depth else key
            yield from _leaves(each, inner, depth + 1)
    elif isinstance(value, list):
        for each in value:
            yield from _leaves(each, None, depth + 1)
    else:
        yield name, value


def numbers_in(result: Mapping[str, Any]) -> dict[str, float]:
    """`{"val": {"acc": 0.9}}` has one, named `val.acc`."""
    leaves = _leaves(result, "", 0)
    return {name: float(each) for name, each in leaves if name and type(each) in (int, float)}


def parse(content: bytes) -> dict[str, Any]:
    """Raises ValueError, whose text says what is wrong with it."""
    if len(content) > MOST_BYTES:
        raise ValueError("it is over the limit of 64K")
    try:
        result = json.loads(content)
        to_bytes(json.dumps(result, ensure_ascii=False))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not JSON: {error}") from None
    if not isinstance(result, dict):
        raise ValueError('it is not a JSON object, such as {"acc": 0.9}')
    try:
        numbers_in(result)
    except OverflowError:
        raise ValueError("it holds too large a number") from None
    return result

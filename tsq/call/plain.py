"""The parts of a Python value that a table can show: a call's parameters, and its result."""

import argparse
import dataclasses
import enum
import itertools
import json
import numbers
import pathlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tsq.core.output.returned import MOST_BYTES
from tsq.core.text import inert

_LONGEST_TEXT, _MOST_ITEMS, _MOST_PARAMS, _DEEPEST = 200, 200, 40, 4
_NOT_PLAIN = object()


def _scalar(value: Any) -> Any:
    if isinstance(value, enum.Enum | pathlib.PurePath):
        value = value.name if isinstance(value, enum.Enum) else str(value)
    elif getattr(value, "shape", None) == () and hasattr(value, "item"):  # NumPy, torch and JAX.
        value = value.item()
    if isinstance(value, str):
        return inert(value) if len(value) <= _LONGEST_TEXT else _NOT_PLAIN
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return int(value) if int(value).bit_length() <= 128 else _NOT_PLAIN
    if isinstance(value, bool) or value is None:
        return value
    return float(value) if isinstance(value, numbers.Real) else _NOT_PLAIN


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if isinstance(value, argparse.Namespace):
        return vars(value)
    return value if isinstance(value, Mapping) else None


def _plain(value: Any, depth: int, *, with_lists: bool) -> Any:
    """A table leaves out its entries that are not plain, and a list is whole or left out."""
    try:
        if depth < _DEEPEST and (fields := _fields(value)) is not None:
            entries = (
                (inert(str(key)), _plain(fields[key], depth + 1, with_lists=with_lists))
                for key in itertools.islice(fields, _MOST_ITEMS)
            )
            return {key: each for key, each in entries if each is not _NOT_PLAIN} or _NOT_PLAIN
        if with_lists and isinstance(value, Sequence) and not isinstance(value, str | bytes):
            if depth >= _DEEPEST or len(value) > _MOST_ITEMS:
                return _NOT_PLAIN
            items = [_plain(each, depth + 1, with_lists=True) for each in value]
            return _NOT_PLAIN if any(each is _NOT_PLAIN for each in items) else items
        return _scalar(value)
    except Exception:  # Looking into a user's object runs their code, and no label is worth a job.
        return _NOT_PLAIN


def as_result(value: object) -> dict[str, Any] | None:
    """A table as it is, and anything else as `value`. The members of a tuple get a column each."""
    if type(value) is tuple:
        value = {"value": dict(enumerate(value))}
    for with_lists in (True, False):
        plain = _plain(value, 0, with_lists=with_lists)
        if plain is None or plain is _NOT_PLAIN:
            return None
        result = plain if isinstance(plain, dict) else {"value": plain}
        if len(json.dumps(result)) < MOST_BYTES:
            return result
    return None


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        elif prefix + key and not (prefix + key).startswith("tsq."):
            yield prefix + key, str(value)


def as_params(arguments: Mapping[str, object]) -> dict[str, str]:
    """By the arguments' names. An only table, such as a config, lends its own keys."""
    plain = _plain(arguments, 0, with_lists=False)
    if plain is _NOT_PLAIN:
        return {}
    tables = [name for name, each in plain.items() if isinstance(each, dict)]
    if len(tables) == 1 and plain[tables[0]].keys().isdisjoint(plain):
        plain |= plain.pop(tables[0])
    return dict(itertools.islice(_flat(plain), _MOST_PARAMS))

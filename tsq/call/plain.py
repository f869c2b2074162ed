"""Extracts from a call's arguments and value the plain parts, which a table can show.

Plain means what JSON can hold, and not too much of it.
"""

import argparse
import contextlib
import dataclasses
import enum
import itertools
import json
import numbers
import pathlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tsq.call import pickling
from tsq.core.job.calls import MOST_RESULT_BYTES
from tsq.core.text import inert

_LONGEST_TEXT = 200
_MOST_ITEMS = 200  # Of one list or mapping.
_MOST_PARAMS = 40
_MOST_BITS = 128  # Of an integer.
_DEEPEST = 4
_FINGERPRINT_DIGITS = 6
_NOT_PLAIN = object()  # Stands for a value that is left out. None is itself plain.


def _scalar(value: Any) -> Any:
    """Return a value as a string, a number, a boolean or None, or else `_NOT_PLAIN`."""
    if isinstance(value, enum.Enum):
        value = value.name
    elif isinstance(value, pathlib.PurePath):
        value = str(value)
    elif getattr(value, "shape", None) == () and hasattr(value, "item"):  # NumPy, torch and JAX.
        value = value.item()
    if isinstance(value, bool) or value is None:
        return value
    if isinstance(value, str):
        return inert(value) if len(value) <= _LONGEST_TEXT else _NOT_PLAIN
    if isinstance(value, numbers.Integral):
        return int(value) if int(value).bit_length() <= _MOST_BITS else _NOT_PLAIN
    return float(value) if isinstance(value, numbers.Real) else _NOT_PLAIN


def _fields(value: Any) -> Mapping[Any, Any] | None:
    """Return the entries of a dataclass, a named tuple, a namespace or a mapping, or None."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if pickling.is_optuna_trial(value):
        return dict(value.params)
    if isinstance(value, argparse.Namespace):
        return vars(value)
    return value if isinstance(value, Mapping) else None


def _plain_mapping(fields: Mapping[Any, Any], depth: int, *, with_lists: bool) -> Any:
    """Return the entries that are plain, or `_NOT_PLAIN` if none is."""
    entries = {}
    for key in itertools.islice(fields, _MOST_ITEMS):
        name = inert(str(key))
        value = _plain(fields[key], depth + 1, with_lists=with_lists)
        if value is not _NOT_PLAIN:
            entries[name] = value
    return entries or _NOT_PLAIN


def _plain_list(values: Sequence[Any], depth: int) -> Any:
    """Return the whole list, or `_NOT_PLAIN` if any of it would have to be left out."""
    if depth >= _DEEPEST or len(values) > _MOST_ITEMS:
        return _NOT_PLAIN
    items = [_plain(each, depth + 1, with_lists=True) for each in values]
    return _NOT_PLAIN if any(each is _NOT_PLAIN for each in items) else items


def _plain(value: Any, depth: int, *, with_lists: bool) -> Any:
    """Return what is plain of any value, or `_NOT_PLAIN`."""
    try:
        if depth < _DEEPEST and (fields := _fields(value)) is not None:
            return _plain_mapping(fields, depth, with_lists=with_lists)
        if with_lists and isinstance(value, Sequence) and not isinstance(value, str | bytes):
            return _plain_list(value, depth)
        return _scalar(value)
    except Exception:  # Looking into a user's object runs their code, and no label is worth a job.
        return _NOT_PLAIN


def as_result(value: object) -> dict[str, Any] | None:
    """Return a call's value as a job's result, or None if nothing of it can be shown.

    A mapping keeps its keys, and anything else goes under `value`. The members of a tuple get a
    column each. If the result is too large, it is tried again without its lists.
    """
    if type(value) is tuple:
        value = {"value": dict(enumerate(value))}
    for with_lists in (True, False):
        plain = _plain(value, 0, with_lists=with_lists)
        if plain is None or plain is _NOT_PLAIN:
            return None
        result = plain if isinstance(plain, dict) else {"value": plain}
        if len(json.dumps(result)) < MOST_RESULT_BYTES:
            return result
    return None


def _fingerprint(value: object) -> str:
    """Return a short text that tells this value from others, for one that cannot be shown."""
    return "#" + pickling.digest_of(value).hex()[:_FINGERPRINT_DIGITS]


def as_shown(value: object, depth: int = 1) -> Any:
    """Return an argument as a text, or as a dict of what its fields are shown as."""
    with contextlib.suppress(Exception):
        fields = _fields(value) if depth < _DEEPEST else None
        if fields and len(fields) <= _MOST_ITEMS:
            return {inert(str(key)): as_shown(each, depth + 1) for key, each in fields.items()}
    plain = _plain(value, 0, with_lists=True)
    is_whole = plain is not _NOT_PLAIN and "{" not in str(plain)  # A dict may have lost entries.
    is_shown = isinstance(plain, str) or (is_whole and len(str(plain)) <= _LONGEST_TEXT)
    return str(plain) if is_shown else _fingerprint(value)


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield nested entries under dotted names, except the names that tsq keeps for itself."""
    for key, value in table.items():
        name = prefix + key
        if isinstance(value, dict):
            yield from _flat(value, f"{name}.")
        elif name and not name.startswith("tsq."):
            yield name, value


def as_params(arguments: Mapping[str, object]) -> dict[str, str]:
    """Return a call's arguments as a job's parameters, so that any two calls that differ show it.

    If just one argument has fields, as a config does, they go by their own names: `lr`, and not
    `config.lr`. That is unless one would clash with the name of an argument.
    """
    table = {name: as_shown(value) for name, value in arguments.items()}
    with_fields = [name for name, each in table.items() if isinstance(each, dict)]
    if len(with_fields) == 1 and table[with_fields[0]].keys().isdisjoint(table):
        table.update(table.pop(with_fields[0]))
    params = list(_flat(table))
    rest = {"others": _fingerprint(params[_MOST_PARAMS:])} if params[_MOST_PARAMS:] else {}
    return dict(params[:_MOST_PARAMS]) | rest

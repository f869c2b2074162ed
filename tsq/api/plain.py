"""Turns what a Python program passes into plain data, which is all that the client takes."""

from __future__ import annotations

import os

from tsq.core.errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

# More than a sweep may have, so that an endless iterator is refused and not followed.
_MOST_VALUES = 100_001


def plain(value: Any) -> Any:
    """Return the value as what JSON can hold. A job becomes its id, and a path its text."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, dict):
        return {str(plain(key)): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    return _plain_object(value)


def _plain_object(value: Any) -> Any:
    import datetime
    import numbers
    from collections.abc import Iterable, Mapping

    if isinstance(value, str):
        return str.__str__(value)  # Its own `__str__`, as an enum's, may say something else.
    if getattr(value, "shape", None) == ():  # A scalar of NumPy, torch or JAX.
        return plain(value.item())
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, numbers.Number | datetime.date | datetime.time | datetime.timedelta):
        return str(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(getattr(value, "id", None), int):
        return value.id
    if isinstance(value, Mapping):
        return plain(dict(value))
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return plain(list(value))
    raise UsageError(f"{value!r:.60} is not text, a number, a job or a list of those")


def as_texts(table: Mapping[Any, Any]) -> dict[str, str]:
    return {str(key): str(value) for key, value in table.items()}


def plain_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that were given. Parameters and variables may be of any type."""
    given = {name: value for name, value in options.items() if value is not None}
    if _is_mapping(given.get("env")):
        given["env"] = as_texts(given["env"])
    if "param" in given:
        given["param"] = _plain_parameters(given["param"])
    if hasattr(given.get("at"), "timestamp"):  # The client may be in another time zone.
        given["at"] = given["at"].timestamp()
    for name, value in given.items():
        try:
            given[name] = plain(value)
        except UsageError as error:
            raise UsageError(f"--{name.replace('_', '-')}: {error}") from None
    return given


def _is_mapping(value: object) -> bool:
    return hasattr(value, "keys") and hasattr(value, "items")


def _has_items(value: object) -> bool:
    return hasattr(value, "__iter__") and not isinstance(value, str)


def _first_values(values: Iterable[Any]) -> list[Any]:
    return [value for _, value in zip(range(_MOST_VALUES), values, strict=False)]


def _plain_parameters(param: Any) -> Any:
    """`param` is a dict of lists to combine, a list with a dict for each job, or `K=A,B` words."""
    if _is_mapping(param):
        lists = {key: each if _has_items(each) else [each] for key, each in param.items()}
        return {str(key): list(map(str, _first_values(each))) for key, each in lists.items()}
    if _has_items(param):
        return [as_texts(item) if _is_mapping(item) else item for item in _first_values(param)]
    return param

"""Named tuples as JSON objects, and back."""

import functools
import types
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin, is_typeddict

_Stored = TypeVar("_Stored", bound=NamedTuple)
_AS_JSON: dict[object, tuple[type, ...]] = {
    float: (int, float),
    Sequence: (list, tuple),
    Mapping: (dict,),
    Literal: (str,),
}


def pack(value: NamedTuple) -> dict[str, Any]:
    """Leave out the fields that have their defaults."""
    defaults = value._field_defaults
    return {
        field: pack(each) if hasattr(each, "_fields") else each
        for field, each in zip(value._fields, value, strict=True)
        if field not in defaults or each != defaults[field]
    }


def _classes(hint: Any) -> tuple[type, ...]:
    if (origin := get_origin(hint) or hint) in (types.UnionType, Union):
        return tuple(each for part in get_args(hint) for each in _classes(part))
    return (dict,) if is_typeddict(origin) else _AS_JSON.get(origin, (origin,))


@functools.cache
def _field_classes(kind: type) -> dict[str, tuple[type, ...]]:
    return {field: _classes(hint) for field, hint in kind.__annotations__.items()}


def unpack(kind: type[_Stored], fields: object) -> _Stored:
    """Ignore the fields that a later tsq added. Raise ValueError for any other surprise."""
    if not isinstance(fields, dict):
        raise ValueError("it is not a JSON object")
    build: Any = kind
    classes = _field_classes(build)
    known = {key: each for key, each in fields.items() if key in classes}
    for key, each in known.items():
        if not isinstance(each, classes[key]):
            if not hasattr(inner := classes[key][0], "_fields"):
                raise ValueError(f"its {key} is {each!r:.40}")
            known[key] = unpack(inner, each)
    try:
        value: _Stored = build(**known)
    except TypeError:
        missing = classes.keys() - known.keys() - kind._field_defaults.keys()
        raise ValueError(f"it has no {min(missing)}") from None
    return value

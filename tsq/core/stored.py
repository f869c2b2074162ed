"""Turns typed values into JSON and back, checking the types on the way in.

This is the one type checker: for job files, index rows, facts, notices and requests alike.
"""

import functools
import types
from collections.abc import Callable, Mapping, Sequence
from typing import (
    Any,
    Literal,
    NamedTuple,
    NotRequired,
    TypeVar,
    Union,
    get_args,
    get_origin,
    is_typeddict,
)

_Value = TypeVar("_Value")
# Returns the typed value for a piece of JSON, or raises ValueError.
_Reader = Callable[[Any], Any]


def pack(value: NamedTuple) -> dict[str, Any]:
    """Return a named tuple as a JSON object, without the fields that have their defaults."""
    defaults = value._field_defaults
    return {
        name: pack(field) if hasattr(field, "_fields") else field
        for name, field in zip(value._fields, value, strict=True)
        if name not in defaults or field != defaults[name]
    }


def pack_all(value: Any) -> Any:
    """Return any value as JSON, packing the named tuples in its lists and dicts too."""
    if hasattr(value, "_fields"):
        value = pack(value)
    if isinstance(value, dict):
        return {key: pack_all(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [pack_all(item) for item in value]
    return value


def unpack(kind: type[_Value], value: object) -> _Value:
    """Return JSON as a value of this type, or raise ValueError to say what is wrong with it.

    A later tsq may have written it, so unknown fields are dropped, and a `Literal` takes any text.
    """
    hint: Any = kind
    unpacked: _Value = _reader_for(hint)(value)
    return unpacked


class _WrongType(ValueError):
    def __init__(self, value: object) -> None:
        super().__init__(f"it is {value!r:.40}")


@functools.cache
def _reader_for(hint: Any) -> _Reader:
    origin, parts = get_origin(hint) or hint, get_args(hint)
    if origin is Any:
        return lambda value: value
    if origin is NotRequired:
        return _reader_for(parts[0])
    if origin in (types.UnionType, Union):
        return _one_of([_reader_for(part) for part in parts])
    if origin in (list, Sequence):
        return _list_of(_reader_for(parts[0]))
    if origin in (dict, Mapping):
        return _dict_of(_reader_for(parts[1]))
    if is_typeddict(origin):
        return _object_of(origin, origin.__required_keys__)
    if hasattr(origin, "_fields"):
        return _object_of(origin, set(origin._fields) - set(origin._field_defaults))
    if origin is Literal:
        return _instance_of(str)
    return _instance_of(int, float) if origin is float else _instance_of(origin)


def _instance_of(*classes: type) -> _Reader:
    def read(value: Any) -> Any:
        if not isinstance(value, classes):
            raise _WrongType(value)
        return value

    return read


def _one_of(readers: list[_Reader]) -> _Reader:
    def read(value: Any) -> Any:
        errors = []
        for reader in readers:
            try:
                return reader(value)
            except ValueError as error:
                errors.append(error)
        # One that got as far as a field says more than a wrong type does.
        raise min(errors, key=lambda error: isinstance(error, _WrongType))

    return read


def _list_of(read_item: _Reader) -> _Reader:
    def read(value: Any) -> Any:
        if not isinstance(value, (list, tuple)):
            raise _WrongType(value)
        items = [read_item(item) for item in value]
        return tuple(items) if isinstance(value, tuple) else items

    return read


def _dict_of(read_item: _Reader) -> _Reader:
    def read(value: Any) -> Any:
        if not isinstance(value, dict):
            raise _WrongType(value)
        return {key: read_item(item) for key, item in value.items()}

    return read


def _object_of(kind: Any, required: set[str]) -> _Reader:
    """Return the reader for a named tuple or a TypedDict."""
    hints, is_named_tuple = kind.__annotations__, hasattr(kind, "_fields")
    readers: dict[str, _Reader] = {}  # Made as they are needed: most fields are seldom stored.

    def read(value: Any) -> Any:
        if is_named_tuple and isinstance(value, kind):
            return value
        if not isinstance(value, dict):
            raise _WrongType(value)
        fields = {}
        for name, field in value.items():
            if name not in hints:
                continue
            if name not in readers:
                readers[name] = _reader_for(hints[name])
            try:
                fields[name] = readers[name](field)
            except _WrongType:
                raise ValueError(f"its {name} is {field!r:.40}") from None
        if not required <= fields.keys():
            raise ValueError(f"it has no {min(required - fields.keys())}")
        return kind(**fields) if is_named_tuple else fields

    return read

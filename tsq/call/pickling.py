"""Pickles what a caller has in hand, so that it runs in a job as it would have at home."""

import hashlib
import io
import linecache
import marshal
import pickle
import sys
import types
from typing import Any, NamedTuple

import cloudpickle

from tsq.core.errors import TsqError

_WITHOUT_REFERENCES = 2  # With them, marshal's output depends on reference counts.


class Packed(NamedTuple):
    content: bytes
    digest: bytes  # Of the value alone, which an edit further down its file leaves as it is.


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.of_main: dict[str, object] = {}
        self.sources: dict[str, list[str]] = {}

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, types.CodeType):  # cloudpickle would drop its file's name.
            self.sources[obj.co_filename] = linecache.getlines(obj.co_filename)
            return marshal.loads, (marshal.dumps(obj, _WITHOUT_REFERENCES),)
        name = obj.__name__ if isinstance(obj, (type, types.FunctionType)) else None
        if name and vars(sys.modules["__main__"]).get(name) is obj:
            self.of_main[name] = obj
        return super().reducer_override(obj)


def _refusal(what: str, error: Exception) -> TsqError:
    return TsqError(f"{what} cannot be pickled: {error}")


def dumps(value: object, what: str) -> bytes:
    try:
        pickled: bytes = cloudpickle.dumps(value)
    except Exception as error:
        raise _refusal(what, error) from error
    return pickled


def pack(value: object, what: str) -> Packed:
    pickler = _Pickler(file := io.BytesIO())
    try:
        pickler.dump(value)
        digest = hashlib.blake2b(file.getbuffer()).digest()
        pickler.dump((pickler.of_main.copy(), pickler.sources.copy()))
    except Exception as error:
        raise _refusal(what, error) from error
    return Packed(file.getvalue(), digest)


def unpack(content: bytes) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(content))
    value, (of_main, sources) = unpickler.load(), unpickler.load()
    # Plain pickle, as in `torch.save(model)`, finds a class only under its module's name.
    vars(sys.modules["__main__"]).update(of_main)
    # For tracebacks and `inspect`: a notebook's cell is in no file, and a script may be edited.
    for name, lines in sources.items():
        linecache.cache[name] = len(lines), None, lines, name
    return value

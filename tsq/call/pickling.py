"""Pickles a call and its value, so that both ends behave as one program would.

cloudpickle carries the code. This adds what it leaves out: one `__main__` for all that came from
the caller's, the sources, and the caller's own classes for what comes back.
"""

import dataclasses
import functools
import hashlib
import io
import linecache
import os
import pickle
import re
import sys
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import cloudpickle

from tsq.core.errors import TsqError

_NO_FILE = "<dynamic-code>"  # What cloudpickle puts in place of the name.
_TOKEN = re.compile("[0-9a-f]{32}")  # By which cloudpickle knows a class again.
_CACHED = type(functools.cache(id))
# The classes that went by value: in the caller by a token, and in the job with theirs.
_sent = weakref.WeakValueDictionary[str, type]()
_received: dict[type, str] = {}
_THIS_PROCESS = os.urandom(8).hex()
# In the job: the globals of what the caller's `__main__` defined.
_main: dict[str, Any] = {}
# Where those names of tsq are today that have moved since a release pickled them.
_HOMES = {
    **dict.fromkeys(("Job", "JobError", "Gpu", "User"), "tsq.api.records"),
    **dict.fromkeys(("LogLine", "Removed"), "tsq.api.tuples"),
    "Queue": "tsq.api.queue",
    "Executor": "tsq.api.executor",
    "Future": "tsq.api.futures",
    "RemoteTraceback": "tsq.api.calls",
    "_hold": "tsq.api.lease",
}


class Packed(NamedTuple):
    content: bytes
    digest: bytes  # Of the value alone, and the same from one run of a program to the next.


def _main_globals() -> dict[str, Any]:
    return _main


class _MainGlobals:
    def __reduce__(self) -> tuple[Callable[[], object], tuple[()]]:
        return _main_globals, ()


def _cached(function: Callable[..., Any], how: dict[str, Any]) -> object:
    return functools.lru_cache(**how)(function)


class _CallPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: object) -> None:
        super().__init__(file)
        self._callers = vars(sys.modules["__main__"])
        self.globals_ref[id(self._callers)] = _MainGlobals()
        self.of_main = (
            {"__file__": self._callers["__file__"]} if "__file__" in self._callers else {}
        )
        self.sources: dict[str, list[str]] = {}
        self.classes: dict[str, type] = {}

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, types.CodeType):  # cloudpickle would drop its file's name.
            self.sources[obj.co_filename] = linecache.getlines(obj.co_filename)
            build, parts = self.dispatch_table[types.CodeType](obj)
            return build, tuple(
                obj.co_filename if isinstance(each, str) and each == _NO_FILE else each
                for each in parts
            )
        if not isinstance(obj, (type, types.FunctionType, _CACHED)):
            return super().reducer_override(obj)
        named: Any = obj
        if self._callers.get(name := getattr(obj, "__name__", "")) is obj:
            self.of_main[name] = obj
        if isinstance(obj, _CACHED) and obj.__module__ == "__main__":
            return _cached, (named.__wrapped__, named.cache_parameters())
        reduced = super().reducer_override(obj)
        if isinstance(obj, type) and reduced is not NotImplemented:
            self.classes[f"{_THIS_PROCESS}-{id(obj)}"] = obj
        return reduced


def _in_order(members: Iterable[object]) -> list[object]:
    return sorted(
        members, key=lambda each: repr(_in_order(each) if isinstance(each, frozenset) else each)
    )


class _Digester(_CallPickler):
    """Leaves out what each run of a program draws anew: the order of sets, tokens and addresses."""

    def __init__(self) -> None:
        self.hash = hashlib.blake2b()
        self._sets: dict[int, tuple[object, list[object]]] = {}  # Kept, so that no id is reused.
        super().__init__(types.SimpleNamespace(write=self.hash.update))

    def persistent_id(self, obj: Any) -> object:
        """The only hook that sees sets. Each has one stand-in, so that pickle knows a repeat."""
        if type(obj) not in (set, frozenset):
            return None
        if id(obj) not in self._sets:
            self._sets[id(obj)] = obj, [type(obj).__name__, *_in_order(obj)]
        return self._sets[id(obj)][1]

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, TypeVar):
            reduced = self.dispatch_table[TypeVar](obj)
        elif (reduced := super().reducer_override(obj)) is NotImplemented:
            return reduced
        if not isinstance(obj, (type, TypeVar)):
            return reduced
        build, parts, *rest = reduced
        if str(obj.__doc__).startswith(f"{obj.__name__}(") and dataclasses.is_dataclass(obj):
            attributes, _ = rest[0]
            attributes.pop("__doc__", None)  # Generated from the `repr` of each default.
        steady = (each for each in parts if not (isinstance(each, str) and _TOKEN.fullmatch(each)))
        return build, tuple(steady), *rest


def _digest(value: object, pickled: bytes) -> bytes:
    try:
        (digester := _Digester()).dump(value)
    except Exception:  # A member's `repr` failed. At worst, `once` now runs the call again.
        return hashlib.blake2b(pickled).digest()
    return digester.hash.digest()


def _dump(pickler: pickle.Pickler, value: object, what: str) -> None:
    try:
        pickler.dump(value)
    except Exception as error:
        raise TsqError(f"{what} cannot be pickled: {error}") from error


def pack(value: object, what: str) -> Packed:
    pickler = _CallPickler(file := io.BytesIO())
    _dump(pickler, value, what)
    digest = _digest(value, file.getvalue())
    _sent.update(pickler.classes)
    _dump(pickler, (pickler.of_main.copy(), pickler.sources.copy(), pickler.classes.copy()), what)
    return Packed(file.getvalue(), digest)


class _Unpickler(pickle.Unpickler):
    """A call that an earlier tsq queued may name tsq's own classes by where they were then."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("tsq."):
            name = name.replace("Controls.", "Queue.")  # It had half of Queue's methods.
            module = _HOMES.get(name.partition(".")[0], module)
        return super().find_class(module, name)


def loads(content: bytes) -> Any:
    return _Unpickler(io.BytesIO(content)).load()


def unpack(content: bytes, main: dict[str, Any]) -> Any:
    global _main
    _main, unpickler = main, _Unpickler(io.BytesIO(content))
    value, (of_main, sources, classes) = unpickler.load(), unpickler.load()
    # Plain pickle, as in `torch.save(model)`, finds a class only under its module's name.
    main.update(of_main)
    _received.update({each: token for token, each in classes.items()})
    # For tracebacks and `inspect`: a notebook's cell is in no file, and a script may be edited.
    for name, lines in sources.items():
        linecache.cache[name] = len(lines), None, lines, name
    return value


def definitions_in_main() -> list[object]:
    """Those that can be pickled, for a program that finds some by their names."""
    found = []
    for each in list(vars(sys.modules["__main__"]).values()):
        if callable(each) and getattr(each, "__module__", None) == "__main__":
            try:
                pack(each, "it")
            except TsqError:
                continue
            found.append(each)
    return found


def _own_or_copy(token: str, copy: bytes) -> Any:
    """Unpickling a class again would put the job's methods and attributes on the caller's own."""
    return _sent[token] if token in _sent else loads(copy)


class _ValuePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type) and obj in _received:
            try:
                copy = cloudpickle.dumps(obj)
            except Exception:  # Its methods name a global that the job has made unpicklable.
                copy = b""
            return _own_or_copy, (_received[obj], copy)
        return super().reducer_override(obj)


def dumps(value: object, what: str) -> bytes:
    _dump(_ValuePickler(file := io.BytesIO()), value, what)
    return file.getvalue()

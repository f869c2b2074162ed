"""Pickles a call and its value, so that both ends behave as one program would.

cloudpickle carries the code. This adds what it leaves out: one `__main__` for all that came from
the caller's, the sources, and the caller's own classes for what comes back.

Stored pickles refer to `_main_globals`, `_cached` and `_own_or_copy`, so those must keep their
names and signatures.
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

from tsq.call import sources
from tsq.core.errors import TsqError

_NO_FILE = "<dynamic-code>"  # What cloudpickle puts in place of a source file's name.
_TRACKING_ID = re.compile("[0-9a-f]{32}")  # The random id by which cloudpickle knows a class again.
_CACHED = type(functools.cache(id))  # The type of a function under `@cache` or `@lru_cache`.
# A class that is pickled whole, and not by its name, gets a token. With that, an instance that
# the job returns becomes an instance of the caller's own class.
_sent = weakref.WeakValueDictionary[str, type]()  # In the caller: the class for each token.
_received: dict[type, str] = {}  # In the job: the token of each class.
_THIS_PROCESS = os.urandom(8).hex()
# In the job: the globals of what the caller's `__main__` defined.
_main: dict[str, Any] = {}
# Earlier releases pickled these names under other modules. This is where each is now.
_HOMES = {
    **dict.fromkeys(("Job", "JobError", "Gpu", "User"), "tsq.api.records"),
    **dict.fromkeys(("LogLine", "Removed"), "tsq.api.tuples"),
    "Queue": "tsq.api.queue",
    "Executor": "tsq.api.executor",
    "Future": "tsq.api.futures",
    "RemoteTraceback": "tsq.api.returns",
    "_hold": "tsq.api.lease",
}


class Packed(NamedTuple):
    """A pickled call, with the digest by which `once` knows it again."""

    content: bytes
    digest: bytes  # Of the value and its modules' files. It is the same in each run of a program.


def _main_globals() -> dict[str, Any]:
    return _main


class _MainGlobals:
    """Is pickled in place of the caller's globals, and unpickled as the job's `_main`."""

    def __reduce__(self) -> tuple[Callable[[], object], tuple[()]]:
        return _main_globals, ()


def _cached(function: Callable[..., Any], how: dict[str, Any]) -> object:
    """Put a function under a cache again, when it is unpickled."""
    return functools.lru_cache(**how)(function)


def is_optuna_trial(value: object) -> bool:
    kind = type(value)
    return kind.__name__ == "Trial" and str(kind.__module__).startswith("optuna.")


def _refuse_a_lone_trial(value: Any) -> None:
    """Refuse an Optuna trial whose study is in this process's memory. The job would get a copy."""
    if is_optuna_trial(value) and type(value.storage).__name__ == "InMemoryStorage":
        raise ValueError(
            "what the job asked of this Optuna trial would never reach its study; pass values, "
            'as in trial.suggest_float("lr", 0, 1), or give the study a storage'
        )


class _CallPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles a call, and collects on the way what the job needs besides."""

    def __init__(self, file: object) -> None:
        super().__init__(file)
        self._callers_globals = vars(sys.modules["__main__"])
        self.globals_ref[id(self._callers_globals)] = _MainGlobals()
        self.of_main: dict[str, Any] = {}  # What the job's `__main__` must have, by name.
        if "__file__" in self._callers_globals:
            self.of_main["__file__"] = self._callers_globals["__file__"]
        self.sources: dict[str, list[str]] = {}  # The lines of each source file.
        self.classes: dict[str, type] = {}  # Those that were pickled whole, by token.

    def _reduce_code(self, code: types.CodeType) -> Any:
        """Reduce code as cloudpickle does, but keep the name of its file and note the source."""
        self.sources[code.co_filename] = linecache.getlines(code.co_filename)
        build, parts = self.dispatch_table[types.CodeType](code)
        return build, tuple(
            code.co_filename if isinstance(each, str) and each == _NO_FILE else each
            for each in parts
        )

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, types.CodeType):
            return self._reduce_code(obj)
        if not isinstance(obj, (type, types.FunctionType, _CACHED)):
            _refuse_a_lone_trial(obj)
            return super().reducer_override(obj)
        name = getattr(obj, "__name__", "")
        if self._callers_globals.get(name) is obj:
            self.of_main[name] = obj
        if isinstance(obj, _CACHED) and obj.__module__ == "__main__":
            # It would be pickled by its name, which the job's `__main__` does not have yet.
            wrapper: Any = obj
            return _cached, (wrapper.__wrapped__, wrapper.cache_parameters())
        reduced = super().reducer_override(obj)
        is_pickled_whole = reduced is not NotImplemented
        if isinstance(obj, type) and is_pickled_whole:
            self.classes[f"{_THIS_PROCESS}-{id(obj)}"] = obj
        return reduced


def _in_order(members: Iterable[object]) -> list[object]:
    """Sort the members of a set, in a way that is the same in every run of a program."""

    def text_of(member: object) -> str:
        return repr(_in_order(member) if isinstance(member, frozenset) else member)

    return sorted(members, key=text_of)


def _is_tracking_id(part: object) -> bool:
    return isinstance(part, str) and _TRACKING_ID.fullmatch(part) is not None


def _has_generated_docstring(definition: Any) -> bool:
    begins_as_a_signature = str(definition.__doc__).startswith(f"{definition.__name__}(")
    return begins_as_a_signature and dataclasses.is_dataclass(definition)


class _Digester(_CallPickler):
    """Hashes a value without what differs between runs: the order of sets, ids and addresses."""

    def __init__(self) -> None:
        self.hash = hashlib.blake2b()
        self.files: set[str] = set()  # Of the modules that the value refers to by name.
        self._stand_ins: dict[int, list[object]] = {}  # By the id of the set.
        self._sets: list[object] = []  # Kept alive, so that no id is used twice.
        super().__init__(types.SimpleNamespace(write=self.hash.update))

    def persistent_id(self, obj: Any) -> object:
        """Put a sorted list in place of a set. No other hook of a pickler sees sets.

        A set gets the same list each time, so that pickle knows a repeat.
        """
        if type(obj) not in (set, frozenset):
            return None
        if id(obj) not in self._stand_ins:
            self._sets.append(obj)
            self._stand_ins[id(obj)] = [type(obj).__name__, *_in_order(obj)]
        return self._stand_ins[id(obj)]

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, types.CodeType):
            self.files.update(sources.files_imported_by(obj))
        elif file := sources.file_of(obj.__wrapped__ if isinstance(obj, _CACHED) else obj):
            self.files.add(file)
        if isinstance(obj, TypeVar):
            reduced = self.dispatch_table[TypeVar](obj)
        else:
            reduced = super().reducer_override(obj)
        if reduced is NotImplemented or not isinstance(obj, (type, TypeVar)):
            return reduced
        build, parts, *rest = reduced
        if _has_generated_docstring(obj):
            attributes, _ = rest[0]  # The class's state.
            attributes.pop("__doc__", None)  # It has the `repr` of each default, so addresses.
        steady_parts = tuple(part for part in parts if not _is_tracking_id(part))
        return build, steady_parts, *rest


def digest_of(value: object) -> bytes:
    try:
        digester = _Digester()
        digester.dump(value)
        digester.hash.update(sources.digest(digester.files))
    except Exception:  # A member's `repr` failed. At worst, `once` now runs the call again.
        return os.urandom(16)
    return digester.hash.digest()


def _dump(pickler: pickle.Pickler, value: object, what: str) -> None:
    try:
        pickler.dump(value)
    except Exception as error:
        raise TsqError(f"{what} cannot be pickled: {error}") from error


def pack(value: object, what: str) -> Packed:
    """Pickle a call, which an error would name as `what`.

    The content is two pickles: the value, and then what was collected while it was pickled.
    """
    file = io.BytesIO()
    pickler = _CallPickler(file)
    _dump(pickler, value, what)
    digest = digest_of(value)
    _sent.update(pickler.classes)
    # Copies, since the pickler adds to the originals as it works.
    collected = pickler.of_main.copy(), pickler.sources.copy(), pickler.classes.copy()
    _dump(pickler, collected, what)
    return Packed(file.getvalue(), digest)


class _Unpickler(pickle.Unpickler):
    """Finds tsq's own classes even if an earlier release pickled them under another module."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("tsq."):
            name = name.replace("Controls.", "Queue.")  # It had half of Queue's methods.
            module = _HOMES.get(name.partition(".")[0], module)
        return super().find_class(module, name)


def loads(content: bytes) -> Any:
    """Unpickle what `dumps` made."""
    return _Unpickler(io.BytesIO(content)).load()


def unpack(content: bytes, main: dict[str, Any]) -> Any:
    """Unpickle in the job what `pack` made, with `main` as the globals of its `__main__`."""
    global _main
    _main = main
    unpickler = _Unpickler(io.BytesIO(content))
    value = unpickler.load()
    of_main, lines_by_file, classes = unpickler.load()
    # Plain pickle, as in `torch.save(model)`, finds a class only under its module's name.
    main.update(of_main)
    _received.update({each: token for token, each in classes.items()})
    # For tracebacks and `inspect`: a notebook's cell is in no file, and a script may be edited.
    for name, lines in lines_by_file.items():
        modified_at = None  # So linecache never compares the entry with the file.
        linecache.cache[name] = len(lines), modified_at, lines, name
    return value


def definitions_in_main() -> list[object]:
    """Return the functions and classes of `__main__` that can be pickled.

    A program that finds some of them by their names must send them along with its call.
    """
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
    """Return the class that this process sent under `token`, or else unpickle its copy.

    Unpickling one that it has would put the job's methods and attributes on the caller's own class.
    """
    return _sent[token] if token in _sent else loads(copy)


class _ValuePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles what a job returns, with the caller's classes named by their tokens."""

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type) and obj in _received:
            try:
                copy = cloudpickle.dumps(obj)
            except Exception:  # Its methods name a global that the job has made unpicklable.
                copy = b""
            return _own_or_copy, (_received[obj], copy)
        return super().reducer_override(obj)


def dumps(value: object, what: str) -> bytes:
    """Pickle a job's value or exception, which an error would name as `what`."""
    file = io.BytesIO()
    _dump(_ValuePickler(file), value, what)
    return file.getvalue()

"""A submission's calls on disk, and what each gave back.

The calls are one zip file, named after the stored environment of their jobs. That is theirs alone,
clones share it, and every release's daemon deletes it with the last of them. The file follows.
"""

import contextlib
import fcntl
import json
import os
import re
import zipfile
from collections.abc import Iterator, Mapping
from typing import BinaryIO, NamedTuple

from tsq.core.errors import TsqError
from tsq.home import contexts
from tsq.home.paths import Home
from tsq.index import ownership
from tsq.linux import files

# In the jobs' environment: a random word, a colon, and the queue's directory.
VARIABLE = "TSQ_CALLS"


class Caller(NamedTuple):
    """Its `sys.path` and `sys.argv`."""

    path: list[str]
    argv: list[str]


class Pickles(NamedTuple):
    caller: Caller
    function: bytes
    arguments: bytes


class Returned(NamedTuple):
    pickled: bytes  # The value or the exception. Empty for an exception that cannot be pickled.
    traceback: str | None = None


@contextlib.contextmanager
def _durable(path: str) -> Iterator[BinaryIO]:
    try:
        with open(files.create(f"{path}.new"), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.rename(f"{path}.new", path)
        files.sync_directory(os.path.dirname(path))
    except OSError as error:
        files.remove(f"{path}.new")
        raise TsqError(f"cannot write {path}: {error.strerror}") from None


@contextlib.contextmanager
def _locked(home: Home, how: int) -> Iterator[None]:
    with open(files.create(f"{home.calls}.lock", os.O_RDWR), "rb") as lock:
        fcntl.flock(lock, how)
        yield


@contextlib.contextmanager
def storing(
    home: Home, context: str, caller: Caller, function: bytes, arguments: Mapping[str, bytes]
) -> Iterator[None]:
    """Add the jobs within this. Until then they have no environment, and the file no owner."""
    home.create()
    ownership.check(home)
    os.makedirs(home.calls, mode=0o700, exist_ok=True)
    with _locked(home, fcntl.LOCK_SH):
        with _durable(f"{home.calls}/{context}") as file, zipfile.ZipFile(file, "w") as archive:
            entries = {"caller": json.dumps(caller).encode(), "function": function, **arguments}
            for name, content in entries.items():
                archive.writestr(name, content)
        yield


def discard(home: Home, context: str) -> None:
    if not contexts.exists(home, context):
        files.remove(f"{home.calls}/{context}")


def discard_unused(home: Home) -> None:
    """Unless a submission is under way; the next removal then does it."""
    with contextlib.suppress(BlockingIOError), _locked(home, fcntl.LOCK_EX | fcntl.LOCK_NB):
        for name in os.listdir(home.calls):
            if re.fullmatch(r"[0-9a-f]{32}(\.new)?", name):
                discard(home, name)


def load_call(home: Home, context: str, key: str) -> Pickles:
    try:
        with zipfile.ZipFile(path := f"{home.calls}/{context}") as archive:
            entries = map(archive.read, ("caller", "function", key))
            return Pickles(Caller(*json.loads(next(entries))), *entries)
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        raise TsqError(f"the call cannot be read from {path}: {error}") from None


def save_returned(path: str, returned: Returned) -> None:
    """A line of JSON, then the pickle, so that the traceback needs none of the job's modules."""
    with _durable(path) as file:
        file.write(json.dumps({"traceback": returned.traceback}).encode() + b"\n")
        file.write(returned.pickled)


def load_returned(path: str) -> Returned | None:
    try:
        with open(path, "rb") as file:
            traceback = json.loads(file.readline())["traceback"]
            return Returned(file.read(), traceback)
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise TsqError(f"{path} cannot be read: {error}") from None

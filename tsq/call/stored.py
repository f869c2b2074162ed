"""The files of a call: the pickles that go to its job, and what the job gives back.

Jobs that an earlier tsq queued have such files too, so their formats stay as they are.
"""

import io
import json
import os
import zipfile
from collections.abc import Mapping
from typing import NamedTuple

from tsq.core.errors import TsqError
from tsq.linux import files

# In the jobs' environment: a random word, a colon, and the queue's directory. The word makes the
# environment theirs alone, and the file of their pickles is named after it.
VARIABLE = "TSQ_CALLS"


class Caller(NamedTuple):
    """The `sys.path` and `sys.argv` of the program that submitted a call."""

    path: list[str]
    argv: list[str]


class Pickles(NamedTuple):
    caller: Caller
    function: bytes
    arguments: bytes


class Returned(NamedTuple):
    pickled: bytes  # The value or the exception. Empty for an exception that cannot be pickled.
    traceback: str | None = None
    seconds: float | None = None  # In the function itself, without the start of its process.

    def to_bytes(self) -> bytes:
        """Return a line of JSON and then the pickle, so the traceback needs no job's modules."""
        about = {"traceback": self.traceback, "seconds": self.seconds}
        return json.dumps(about).encode() + b"\n" + self.pickled

    @classmethod
    def from_pieces(cls, pieces: list[bytes]) -> "Returned":
        """Read what `to_bytes` gave. The list is used up, so a large value is not held thrice."""
        content = b"".join(pieces)
        pieces.clear()
        first_line, _, pickled = content.partition(b"\n")
        about = json.loads(first_line)
        return cls(pickled, about["traceback"], about.get("seconds"))


def archive(caller: Caller, function: bytes, arguments: Mapping[str, bytes]) -> bytes:
    """Return a zip file with the function, and with each call's arguments under its key."""
    entries = {"caller": json.dumps(caller).encode(), "function": function, **arguments}
    with zipfile.ZipFile(content := io.BytesIO(), "w") as file:
        for name, entry in entries.items():
            file.writestr(name, entry)
    return content.getvalue()


def load_call(path: str, key: str) -> Pickles:
    try:
        with zipfile.ZipFile(path) as file:
            caller = Caller(*json.loads(file.read("caller")))
            return Pickles(caller, file.read("function"), file.read(key))
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        raise TsqError(f"the call cannot be read from {path}: {error}") from None


def write_durably(path: str, content: bytes) -> None:
    try:
        with open(files.create(f"{path}.new"), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.rename(f"{path}.new", path)
        files.sync_directory(os.path.dirname(path))
    except OSError as error:
        files.remove(f"{path}.new")
        raise TsqError(f"cannot write {path}: {error.strerror}") from None

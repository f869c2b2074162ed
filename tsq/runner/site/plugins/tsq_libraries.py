"""Does for a few libraries what an audit hook cannot. `tsq_track` imports this when one is used.

It notes the checkpoints that native code writes, and has jobs take turns where they would collide.
A library that lacks the function in question is left alone. This too must run on Python 3.8.
"""

import contextlib
import fcntl
import functools
import json
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_LONGEST_WAIT = 120
# Each is a module, a function in it, and which of its arguments is the file.
_NATIVE_WRITERS = [
    ("torch.serialization", "_open_zipfile_writer", 0),
    ("safetensors", "serialize_file", 1),
]
# Each is a module, a function in it, and the seconds that must pass before another job calls it.
_TURNS = [
    # These look for the first free `version_N`, which is made a moment later.
    ("lightning.fabric.loggers.csv_logs", "CSVLogger._get_next_version", 0.5),
    ("lightning.fabric.loggers.tensorboard", "TensorBoardLogger._get_next_version", 0.5),
    ("lightning.pytorch.loggers.tensorboard", "TensorBoardLogger._get_next_version", 0.5),
    ("lightning_fabric.loggers.csv_logs", "CSVLogger._get_next_version", 0.5),
    ("pytorch_lightning.loggers.tensorboard", "TensorBoardLogger._get_next_version", 0.5),
    # It names its directory and its file by the second.
    ("tensorboardX.writer", "SummaryWriter.__init__", 1.0),
    # The first one makes the database's tables.
    ("mlflow.store.tracking.sqlalchemy_store", "SqlAlchemyStore.__init__", 0.0),
]


def _wrap(module: str, path: str, around: "Any") -> bool:
    """Have each call of a function run within a context. Return False if it is not there yet."""
    owner: Any = sys.modules.get(module)
    *classes, name = path.split(".")
    for each in classes:
        owner = vars(owner).get(each) if owner else None
    original = vars(owner).get(name) if owner else None
    if original is None:
        return False

    @functools.wraps(original)
    def wrapped(*arguments: "Any", **keywords: "Any") -> "Any":
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(Exception):
                stack.enter_context(around(arguments))
            return original(*arguments, **keywords)

    setattr(owner, name, wrapped)
    return True


class Libraries:
    def __init__(self, notes: "Any") -> None:
        self._notes = notes
        self._is_its_turn = False
        self._to_wrap = [
            *((*row[:2], functools.partial(self._noting, row[2])) for row in _NATIVE_WRITERS),
            *((*row[:2], functools.partial(self._turn, row[0][:6], row[2])) for row in _TURNS),
        ]
        self._to_greet = {"mlflow": self._tag_runs, "tensorflow": self._note_tensorflow}

    def keep_up(self) -> None:
        self._to_wrap = [
            row for row in self._to_wrap if row[0] not in sys.modules or not _wrap(*row)
        ]
        for name in [name for name in self._to_greet if name in sys.modules]:
            self._to_greet.pop(name)()

    def _tag_runs(self) -> None:
        """All jobs write to one database, so only a tag can tell which runs are this job's."""
        tags = json.loads(os.environ.get("MLFLOW_RUN_CONTEXT") or "{}")
        tags["tsq.job"] = self._notes.path.rpartition(".")[2]
        os.environ["MLFLOW_RUN_CONTEXT"] = json.dumps(tags)

    def _note_tensorflow(self) -> None:
        """It writes event files natively, and puts its pid into their names."""
        self._notes.note("tensorflow", os.getcwd())

    @contextlib.contextmanager
    def _noting(self, place: int, arguments: "Any") -> "Iterator[None]":
        self._notes.note("write", arguments[place])
        yield

    @contextlib.contextmanager
    def _turn(self, name: str, pause: float, _arguments: "Any") -> "Iterator[None]":
        """Wait until no other job of the queue is in this call, or has just left it."""
        if self._is_its_turn:
            yield
            return
        attempt = os.path.dirname(self._notes.path)
        path = os.path.normpath(f"{attempt}/../../../claims/%turn-{name}")
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        with open(path, "a+") as turns:
            _lock(turns)
            turns.seek(0)
            if turns.read() not in ("", attempt):
                time.sleep(min(pause, max(0, os.path.getmtime(path) + pause - time.time())))
            self._is_its_turn = True
            try:
                yield
            finally:
                self._is_its_turn = False
                with contextlib.suppress(OSError):
                    os.ftruncate(turns.fileno(), 0)
                    os.write(turns.fileno(), os.fsencode(attempt))
                    fcntl.flock(turns, fcntl.LOCK_UN)  # A child that was forked has it open too.


def _lock(file: "Any") -> None:
    """A job that hangs in its turn must not hold up the others for ever."""
    give_up_at = time.monotonic() + _LONGEST_WAIT
    while time.monotonic() < give_up_at:
        try:
            return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.05)
    return None

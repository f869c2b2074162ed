"""Tells the runner which files the job's Python writes, since a directory proves nothing.

It runs in the job's Python, which may be as old as 3.8, and has no tsq. It imports nothing at its
start, never raises, and changes nothing that the job does. `tsq/runner/tracking/notes.py` reads it.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_WRITES = os.O_WRONLY | os.O_RDWR
_TABLES = (".csv", ".tsv", ".log")
_CHECKPOINTS = (".ckpt", ".pt", ".pth", ".pth.tar", ".safetensors", ".bin", ".keras", ".h5")
_NEVER_NOTED = ("/dev/", "/proc/", "/sys/")
_MOST_NOTED = 20000
_MOST_LOADS = 100
# `tsq_libraries` has work to do once one of these is being imported.
_LIBRARIES = {"torch", "safetensors", "tensorflow", "tensorboardX", "mlflow"}


def claims_on(path: str, home: str) -> str:
    """Return the directory in which each attempt that writes this file leaves its name."""
    return home + "/claims/%" + os.fsdecode(os.fsencode(path)[-200:]).replace("/", "%")


def claim(path: str, attempt: str) -> None:
    """Leave the name of the attempt with this directory. Its time says since when it writes."""
    home, _jobs, job, number = attempt.rsplit("/", 3)
    claims = claims_on(path, home)
    for _ in range(2):  # Another job's runner may remove the directory in between.
        try:
            os.makedirs(claims, 0o700, exist_ok=True)
            os.close(os.open(f"{claims}/{job}.{number}", os.O_RDONLY | os.O_CREAT, 0o600))
            return
        except FileNotFoundError:
            continue


class Notes:
    def __init__(self, path: str) -> None:
        self.path = path
        self._attempt = os.path.dirname(path)
        self._noted = {("write", path)}
        self._tables_read: set[str] = set()
        # A later attempt may load a checkpoint to resume. A data set may have such names too.
        self._loads_left = 0 if self._attempt.endswith("/1") else _MOST_LOADS
        self._copy_to = None  # The file that is about to be opened for a copy.
        self._libraries: Any = None
        self._has_seen_a_library = False

    def note(self, kind: str, path: "Any", *, keeps_content: bool = False, other: str = "") -> None:
        """Note a file before it is written. Its present content is no work of this job's."""
        path = os.path.abspath(os.fsdecode(path))
        is_wanted = path.endswith(_TABLES + _CHECKPOINTS) or "tfevents" in path or kind == "output"
        is_known = (kind, path) in self._noted and not other
        if is_known or (len(self._noted) > _MOST_NOTED and not is_wanted):
            return
        if path.startswith(_NEVER_NOTED) or "/__pycache__/" in path or "/claims/%" in path:
            return
        self._noted.add((kind, path))
        status = os.stat(path) if os.path.exists(path) else None
        # A table that was read first is likely to be written back with its old rows.
        start = status.st_size if status and (keeps_content or path in self._tables_read) else 0
        if kind != "read" and (is_wanted or path.endswith("trainer_state.json")):
            claim(os.path.realpath(path), self._attempt)
        rank = os.environ.get("RANK") or os.environ.get("LOCAL_RANK") or "0"
        fields = kind, os.getpid(), rank, start, status.st_mtime_ns if status else 0, path, other
        notes = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            os.write(notes, os.fsencode("\0".join(map(str, fields)) + "\0\n"))
        finally:
            os.close(notes)

    def on_open(self, path: "Any", _mode: "Any", flags: int) -> None:
        if isinstance(path, int):
            return
        if flags & _WRITES:
            is_a_copy, self._copy_to = os.fspath(path) == self._copy_to, None
            self.note("copy" if is_a_copy else "write", path, keeps_content=not flags & os.O_TRUNC)
        elif os.fsdecode(path).endswith(".csv") and len(self._tables_read) < _MOST_NOTED:
            self._tables_read.add(os.path.abspath(os.fsdecode(path)))
        elif self._loads_left > 0 and os.fsdecode(path).endswith(_CHECKPOINTS):
            self._loads_left -= 1
            self.note("read", path)

    def on_copy(self, _source: "Any", target: "Any") -> None:
        self._copy_to = os.fspath(target)

    def on_rename(self, source: "Any", target: "Any", *directories: int) -> None:
        if max(directories) < 0:
            self.note("rename", target, other=os.path.abspath(os.fsdecode(source)))

    def on_connect(self, database: "Any") -> None:
        if "mlflow" in sys.modules:
            self.note("database", database)

    def on_exec(self, _code: "Any") -> None:
        """Each module's import comes by here, so this soon sees a library that was imported."""
        if not self._has_seen_a_library and not _LIBRARIES.isdisjoint(sys.modules):
            self._has_seen_a_library = True  # The import below comes by here too.
            self._libraries = __import__("tsq_libraries").Libraries(self)
        if self._libraries:
            self._libraries.keep_up()


def install(path: str) -> None:
    notes = Notes(path)
    handlers: dict[str, Any] = {
        "open": notes.on_open,
        "shutil.copyfile": notes.on_copy,
        "os.rename": notes.on_rename,
        "sqlite3.connect": notes.on_connect,
        "exec": notes.on_exec,
    }

    def audit(event: str, arguments: "Any") -> None:
        if event in handlers:
            try:
                handlers[event](*arguments)
            except Exception:
                pass

    sys.addaudithook(audit)
    for descriptor in (1, 2):  # The command may have redirected its output to a file.
        target = os.readlink(f"/proc/self/fd/{descriptor}")
        if target.startswith("/"):
            notes.note("output", target, keeps_content=True)

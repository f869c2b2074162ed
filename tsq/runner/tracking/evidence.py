"""Gathers the files that are an attempt's own. Better no curve than a neighbour's.

A file is the attempt's if its Python has noted it, if one of its processes holds it open for
writing, if its command redirects to it, or if TensorFlow has named it after one of its processes.
"""

import dataclasses
import os
import re
import time
from collections.abc import Collection, Iterable, Iterator, Sequence

from tsq.core.checkpoints import SUFFIXES
from tsq.core.shell.redirections import Redirection
from tsq.home.paths import Home, lease_directory
from tsq.linux import accounting
from tsq.linux.machine import host_name
from tsq.runner.tracking.notes import Note, NoteReader

MOST_FILES = 10_000  # Beyond so many, only checkpoints and files with figures are kept.
_MOST_ENTRIES_SEARCHED = 20_000
_CLOCKS_APART = 60  # Seconds, between this host and a file server.
_STDOUT_AND_STDERR = (1, 2)
# What libraries keep for themselves, such as a model that was downloaded.
_NO_OUTPUT = re.compile(
    r"^/(?:dev|proc|sys)/|/(?:\.cache|\.config|\.local/share|\.triton|\.nv|\.git)/"
    r"|/(?:__pycache__|site-packages)/|/torchinductor_"
)
_ALWAYS_KEPT = (*SUFFIXES, ".csv", ".wandb", "trainer_state.json")
_EVENT_FILE = re.compile(
    r"events\.out\.tfevents\.(?P<time>\d+)\.(?P<host>.+?)\.(?P<pid>\d+)\.\d+\b"
)


@dataclasses.dataclass
class Found:
    path: str  # With no link in it.
    start: int = 0  # So many bytes were there before.
    modified_before: int = 0  # If the file still has this time, it was opened and never written.
    rank: int = 0
    is_output: bool = False  # The stdout or the stderr of a process goes there.
    is_a_database: bool = False
    is_claimed: bool = False
    is_a_copy: bool = False  # Any figures in it are another run's.
    is_held: bool = False  # All that is known is that a process had it open.


class Evidence:
    def __init__(self, home: Home, cwd: str, notes: str | None) -> None:
        self.files: dict[str, Found] = {}
        self.loaded: set[str] = set()  # Checkpoints that it has read, and had not written itself.
        self.news: list[Found] = []  # The files that are new, or have become output.
        self._cwd, self._began = cwd, time.time()
        self._notes = NoteReader(notes) if notes else None
        self._queue, self._leases = os.path.realpath(home.path), os.path.realpath(lease_directory())
        # By the pid of each process that has imported TensorFlow: where it ran, and when it ended.
        self._tensorflows: dict[int, str] = {}
        self._gone_at: dict[int, float] = {}

    def _is_an_output_of_its_own(self, path: str) -> bool:
        if path.startswith((f"{self._queue}/", f"{self._leases}/")):
            return path.startswith(f"{self._queue}/snapshots/")
        within_cwd = path.removeprefix(self._cwd) if self._cwd != "/" else path
        return not _NO_OUTPUT.search(within_cwd)

    def _add(self, found: Found) -> None:
        found.path = os.path.realpath(found.path)
        earlier = self.files.get(found.path)
        if earlier and (found.is_a_copy or found.is_held or not earlier.is_a_copy):
            if found.is_output and not earlier.is_output:
                earlier.is_output = True
                self.news.append(earlier)
            return
        is_wanted = found.is_output or found.path.endswith(_ALWAYS_KEPT) or "tfevents" in found.path
        if (is_wanted or len(self.files) < MOST_FILES) and self._is_an_output_of_its_own(
            found.path
        ):
            self.files[found.path] = found
            self.news.append(found)

    def expect(self, redirections: Iterable[Redirection]) -> None:
        """Note the files that the command names for its output, before it starts."""
        for path, appends in redirections:
            status = os.stat(path) if os.path.isfile(path) else None
            start = status.st_size if status and appends else 0
            self._add(Found(path, start, status.st_mtime_ns if status else 0, is_output=True))

    def look(self, pids: Collection[int]) -> None:
        """Take in what has shown since the last look. `pids` are those of the job's processes."""
        for note in self._notes.news() if self._notes else ():
            self._take_note(note)
        for pid in pids:
            for held in accounting.files_being_written(pid):
                is_output = held.descriptor in _STDOUT_AND_STDERR
                is_new = held.path not in self.files or is_output
                if is_new and held.status.st_mtime > self._began - _CLOCKS_APART:
                    start = held.status.st_size if held.appends else 0
                    self._add(Found(held.path, start, is_output=is_output, is_held=True))
        for pid in self._tensorflows.keys() - pids:
            self._gone_at.setdefault(pid, time.time())

    def _take_note(self, note: Note) -> None:
        if note.kind == "tensorflow":
            self._tensorflows[note.pid] = note.path
            return
        if note.kind == "read":
            self.loaded |= {os.path.realpath(note.path)} - self.files.keys()
            return
        found = Found(note.path, note.start, note.modified_before, note.rank, is_claimed=True)
        found.is_output, found.is_a_database = note.kind == "output", note.kind == "database"
        source = self.files.get(os.path.realpath(note.renamed_from)) if note.renamed_from else found
        found.is_a_copy = note.kind == "copy" or source is None or source.is_a_copy
        if note.kind == "rename" and os.path.isdir(note.path):
            old = os.path.realpath(note.renamed_from)
            for path in [path for path in self.files if path.startswith(f"{old}/")]:
                moved = note.path + path.removeprefix(old)
                self._add(dataclasses.replace(self.files[path], path=moved, is_claimed=False))
        else:
            self._add(found)
        # W&B's own process writes the run's file, beside the logs that Python writes.
        if run := re.fullmatch(r"(.*/(?:offline-)?run-\d+_\d+-(.+))/logs/debug\.log", note.path):
            self._add(Found(f"{run[1]}/run-{run[2]}.wandb", rank=note.rank))

    def look_for_native_events(self, words: Sequence[str]) -> None:
        """Find what TensorFlow wrote and closed between two looks. `words` say where to look."""
        if not self._tensorflows:
            return
        named = (word.rpartition("=")[2] for word in words)
        places = {*self._tensorflows.values(), *(os.path.join(self._cwd, each) for each in named)}
        for path in _files_below(sorted(filter(os.path.isdir, places), key=len, reverse=True)):
            name = _EVENT_FILE.match(os.path.basename(path))
            if name and name["host"] == host_name() and int(name["pid"]) in self._tensorflows:
                ended_at = self._gone_at.get(int(name["pid"]), time.time())
                if self._began - 1 <= int(name["time"]) <= ended_at:
                    self._add(Found(path))


def _files_below(directories: list[str]) -> Iterator[str]:
    """Yield the nearest files first, and give up on a tree as large as a data set's."""
    left = _MOST_ENTRIES_SEARCHED
    for directory in directories:  # The list grows as it is walked.
        try:
            with os.scandir(directory) as entries:
                for entry, _ in zip(entries, range(min(left, 1000)), strict=False):
                    left -= 1
                    if not entry.is_dir():
                        yield entry.path
                    elif not entry.name.startswith("."):
                        directories.append(entry.path)
        except OSError:
            continue
        if left <= 0:
            return

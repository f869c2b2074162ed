"""One snapshot's directory, and the two records beside it.

The copy of /home/me/project is at PLACE/home/me/project. Whatever was not copied, there or in the
directories above, is a link to the original. So `../data` is found, and most writes go straight
to the work tree. `delivery.py` takes the rest there.
"""

import contextlib
import fcntl
import functools
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tsq.core.stored import pack_all, unpack
from tsq.core.task.sources import is_source
from tsq.linux import files

# Through a link to this, the two trees would overwrite each other's bytecode.
BYTECODE = "__pycache__"
# tsq's own links have this before their last name, which tells one even after it was moved.
LINK_MARK = "/./"

Stamp = Sequence[int]  # A file's size and the time of its last write.


class Manifest(NamedTuple):
    """What was copied. A name is a path below the root, such as `/src/train.py`.

    Release 0.1.0 wrote only the first three fields, and did not mirror the directories above.
    """

    root: str
    tree: str  # Where the root's copy is, within the snapshot's directory.
    files: Mapping[str, Sequence[int]]  # Each copy's `fingerprint`.
    originals: Mapping[str, Stamp] = {}
    untracked: Sequence[str] = ()
    rewritten: Sequence[str] = ()  # The scripts whose copies tsq has changed.
    is_mirrored: bool = False
    git_directory: str = ""
    # If the files were sent from another machine: how this one's own stood. Empty if it had none.
    found: Mapping[str, Stamp] = {}


class Delivered(NamedTuple):
    """A file that a job has written in the copy, as it was last taken to the work tree."""

    written: Stamp
    to: str  # Its own path in the work tree, or else one beside that.
    arrived: Stamp
    is_appended_to: bool = False  # Others add to the file in the work tree too.
    shared_inode: int | None = None  # If the two are one file, which may have grown since.

    @property
    def is_untouched(self) -> bool:
        """Whether the work tree still has what was delivered, and nothing of anyone else's."""
        try:
            status = os.lstat(self.to)
        except (FileNotFoundError, NotADirectoryError):
            return False
        is_same = status.st_ino == self.shared_inode or stamp(status) == list(self.arrived)
        return is_same and not self.is_appended_to


class Ledger(NamedTuple):
    """What jobs have done to the copy. Its paths are those of the work tree."""

    running: list[int]  # The jobs that use it now.
    links: list[str]  # As they were at `linked_at`.
    delivered: dict[str, Delivered]
    made_directories: list[str]
    given_up: list[str]  # The copied files for which the work tree's now stand.
    written: dict[str, Stamp]  # Each file as it has arrived, for the snapshots of dependents.
    linked_at: int = 0


class Contents(NamedTuple):
    """All that is in a copy, by the paths of the work tree. Parents come first."""

    directories: list[str]
    links: dict[str, str]  # tsq's own, each with what it leads to. A job may have moved one.
    files: dict[str, os.stat_result]  # With the links that are not tsq's.


def fingerprint(status: os.stat_result) -> list[int]:
    """Return figures that change if the file is written or replaced."""
    return [status.st_ino, status.st_size, status.st_ctime_ns]


def stamp(status: os.stat_result) -> list[int]:
    return [status.st_size, status.st_mtime_ns]


def stamp_of(path: str) -> list[int] | None:
    try:
        return stamp(os.lstat(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_within(path: str, directory: str) -> bool:
    return f"{path}/".startswith(f"{directory}/")


class Copy:
    def __init__(self, place: str, manifest: Manifest) -> None:
        self.place, self.manifest = place, manifest
        self.root, self.tree = manifest.root, f"{place}/{manifest.tree}"
        # The topmost directory that is mirrored, where "" is the top of the filesystem.
        self.top = "" if manifest.is_mirrored else self.root
        self._top_of_copy = place if manifest.is_mirrored else self.tree
        self._untracked = set(manifest.untracked)
        # What a job only seems to have deleted is moved here, and left for the user to delete.
        self.attic = f"{manifest.git_directory or place}/tsq-replaced/{os.path.basename(place)}"

    @classmethod
    def at(cls, place: str) -> "Copy | None":
        """Return the snapshot that has this directory, or None if it is gone."""
        try:
            return cls(place, unpack(Manifest, files.read_json(f"{place}.json")))
        except ValueError:
            return None

    @functools.cached_property
    def original_directories(self) -> set[str]:
        """The directories that the copy was made with, and no job has made."""
        found = {"", self.root}
        for path in (self.root, *(self.root + name for name in self.manifest.files)):
            while (path := path.rpartition("/")[0]) not in found:
                found.add(path)
        return found

    @functools.cached_property
    def real_top_of_copy(self) -> str:
        return os.path.realpath(self._top_of_copy)

    def inside(self, path: str) -> str:
        """Return where a path of the work tree is in the copy."""
        return self._top_of_copy + path[len(self.top) :]

    def outside(self, path: str) -> str:
        """Return the path of the work tree that a path in the copy stands for."""
        if not is_within(path, self._top_of_copy):
            return path
        return self.top + path[len(self._top_of_copy) :]

    def name_of(self, path: str) -> str | None:
        """Return the name under which the manifest has this path, if it was copied."""
        name = path[len(self.root) :]
        return name if is_within(path, self.root) and name in self.manifest.files else None

    def is_as_copied(self, path: str, status: os.stat_result) -> bool:
        """Return whether a file has what it had when it was copied. A `chmod` is no change."""
        name = self.name_of(path)
        if name is None:
            return False
        inode, size, changed_at = self.manifest.files[name]
        _, written_at = self.manifest.originals.get(name, (0, None))
        is_unwritten = status.st_ctime_ns == changed_at or status.st_mtime_ns == written_at
        return (status.st_ino, status.st_size) == (inode, size) and is_unwritten

    def is_the_users(self, path: str) -> bool:
        """Return whether a copied file is one that the user may be editing, and no output."""
        name = self.name_of(path)
        return name is not None and (name not in self._untracked or is_source(name))

    def stands_for(self, path: str) -> bool:
        """Return whether a path of the work tree is frozen or yet to be made, and not linked."""
        inside = os.path.realpath(self.inside(path))
        return is_within(path, self.root) and is_within(inside, self.real_top_of_copy)

    def link(self, path: str) -> None:
        """Give the copy a link to this path of the work tree, unless it has that name already."""
        directory, name = os.path.split(path)
        with contextlib.suppress(FileExistsError):
            os.symlink(directory.rstrip("/") + LINK_MARK + name, self.inside(path))

    def contents(self) -> Contents:
        """Read the whole copy. Jobs may be changing it meanwhile."""
        found = Contents([self.top], {}, {})
        for directory in found.directories:  # The list grows as it is walked.
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                for entry in list(os.scandir(self.inside(directory))):
                    with contextlib.suppress(FileNotFoundError):
                        self._sort(f"{directory}/{entry.name}", entry, found)
        return found

    def _sort(self, path: str, entry: os.DirEntry[str], found: Contents) -> None:
        if entry.is_dir(follow_symlinks=False):
            if entry.name != BYTECODE:
                found.directories.append(path)
            return
        target = os.readlink(entry.path) if entry.is_symlink() else ""
        is_marked = f"{os.path.dirname(target)}/".endswith(LINK_MARK)
        is_of_an_earlier_release = target == path and not self.name_of(path)
        if is_marked or is_of_an_earlier_release:
            found.links[path] = os.path.normpath(target)
        elif target or entry.is_file():  # A socket or a FIFO is nothing to keep.
            found.files[path] = entry.stat(follow_symlinks=False)

    def read_ledger(self) -> Ledger:
        try:
            return unpack(Ledger, files.read_json(f"{self.place}.ledger"))
        except ValueError:
            return Ledger([], [], {}, [], [], {})

    def write_ledger(self, ledger: Ledger) -> None:
        files.write_json(f"{self.place}.ledger", pack_all(ledger), durable=True)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep the other jobs' runners from the copy and its ledger."""
        with open(files.create(f"{self.place}.lock", os.O_RDWR), "rb") as lock:
            with contextlib.suppress(OSError):  # A cluster's filesystem may have no locks.
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    @contextlib.contextmanager
    def delivering(self, path: str) -> Iterator[None]:
        """Keep the other snapshots from this file of the work tree.

        Two that both found it unchanged would both replace it, and one's version would be lost.
        """
        with open(files.create(f"{os.path.dirname(self.place)}.lock", os.O_RDWR), "r+b") as lock:
            with contextlib.suppress(OSError):
                fcntl.lockf(lock, fcntl.LOCK_EX, 1, zlib.crc32(os.fsencode(path)))
            yield

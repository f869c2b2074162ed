"""Reads and writes files in the lease directory, where anyone may have put anything."""

import contextlib
import itertools
import os
import stat
import time
from collections import defaultdict
from typing import NamedTuple

from tsq.linux import files
from tsq.sharing import leases

_MOST_NAMES = 50_000  # No more of the directory is listed.
_MOST_FOR_A_USER = 8
_CLOCK_SLACK = 2  # A file's time may lie so many seconds in the future.
# systemd-tmpfiles deletes an old file, unless it is sticky.
_FILE_MODE = 0o1644


class Kind(NamedTuple):
    """A kind of file that each queue may post."""

    prefix: str  # Of its name.
    most_bytes: int
    forgotten_after: float


class Posting(NamedTuple):
    uid: int  # The file's owner.
    content: bytes
    age: float  # Seconds since it was written.


def _is_plausible(kind: Kind, status: os.stat_result) -> bool:
    """Return whether a file could be one of this kind that its owner wrote.

    One that others may write, or have linked to, is not its owner's word.
    """
    others_may_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return (
        stat.S_ISREG(status.st_mode)
        and not others_may_write
        and status.st_nlink == 1
        and 0 < status.st_size <= kind.most_bytes
        and status.st_mtime <= time.time() + _CLOCK_SLACK
    )


def read(kind: Kind, directory: int, name: str) -> Posting | None:
    """Read one file. Return None if it is missing, or not to be trusted."""
    try:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
        descriptor = os.open(name, flags, dir_fd=directory)
    except OSError:
        return None
    try:
        status = os.fstat(descriptor)
        if not _is_plausible(kind, status):
            return None
        age = max(0, time.time() - status.st_mtime)
        return Posting(status.st_uid, os.read(descriptor, kind.most_bytes), age)
    except OSError:
        return None
    finally:
        os.close(descriptor)


def latest_names(kind: Kind, directory: int) -> list[str]:
    """Return the names of each user's latest files, and delete this user's forgotten ones."""
    now = time.time()
    by_user = defaultdict[int, list[tuple[float, str]]](list)  # The age and the name of each.
    with os.scandir(directory) as entries:
        for entry in itertools.islice(entries, _MOST_NAMES):
            if not entry.name.startswith(kind.prefix):
                continue
            with contextlib.suppress(OSError):
                status = entry.stat(follow_symlinks=False)
                age = now - status.st_mtime
                if age <= kind.forgotten_after and _is_plausible(kind, status):
                    by_user[status.st_uid].append((age, entry.name))
                elif age > kind.forgotten_after and status.st_uid == os.geteuid():
                    os.unlink(entry.name, dir_fd=directory)
    names = []
    for of_one_user in by_user.values():
        latest = sorted(of_one_user)[:_MOST_FOR_A_USER]
        names += [name for _age, name in latest]
    return names


def _new_name(prefix: str) -> str:
    return prefix + os.urandom(12).hex()


class Poster:
    """Writes one file of one queue. Its name is random, so that nobody can take it beforehand."""

    def __init__(self, kind: Kind, path: str, name: str | None) -> None:
        self._kind = kind
        self._path = path
        self.name = name or _new_name(kind.prefix)

    def post(self, content: bytes) -> None:
        """Replace the file in one step, so that nobody reads half of it."""
        draft = _new_name("draft-")
        with leases.directory(self._path) as directory:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            descriptor = os.open(draft, flags, 0o600, dir_fd=directory)
            try:
                files.write_all(descriptor, content)
                os.fchmod(descriptor, _FILE_MODE)
                self._put_in_place(directory, draft)
            except OSError:
                os.unlink(draft, dir_fd=directory)
                raise
            finally:
                os.close(descriptor)

    def _put_in_place(self, directory: int, draft: str) -> None:
        try:
            os.rename(draft, self.name, src_dir_fd=directory, dst_dir_fd=directory)
        except OSError:  # The file was deleted, and someone else has taken its name.
            self.name = _new_name(self._kind.prefix)
            os.rename(draft, self.name, src_dir_fd=directory, dst_dir_fd=directory)

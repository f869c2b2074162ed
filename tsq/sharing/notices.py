"""Reads and writes the notices in the lease directory, where anyone may have put anything."""

import contextlib
import functools
import itertools
import os
import stat
import time
from collections import defaultdict

from tsq.core.fairness import notice
from tsq.core.fairness.notice import Notice, Posted
from tsq.core.units import DAY
from tsq.linux import files
from tsq.sharing import leases

_PREFIX = "notice-"
_MOST_NAMES = 50_000  # No more of the directory is listed.
_MOST_FOR_A_USER = 8
_FORGOTTEN_AFTER = 3 * DAY
_CLOCK_SLACK = 2  # A notice's time may lie so many seconds in the future.
# Listing the directory may take this part of the time, however many stray files there are.
_LISTING_SHARE = 0.02
_CHEAP_LISTING = 0.002  # Seconds of CPU. A listing that costs no more is made at every read.

_decode = functools.lru_cache(maxsize=256)(notice.decode)


def _read(directory: int, name: str) -> Posted | None:
    """Read one notice. Return None if it is missing, bad, or not to be trusted."""
    try:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
        descriptor = os.open(name, flags, dir_fd=directory)
    except OSError:
        return None
    try:
        status = os.fstat(descriptor)
        age = time.time() - status.st_mtime
        if not _is_plausible(status) or age < -_CLOCK_SLACK:
            return None
        content = _decode(os.read(descriptor, notice.MOST_BYTES))
        if content is None:
            return None
        return Posted(status.st_uid, content, age=max(0, age))
    except OSError:
        return None
    finally:
        os.close(descriptor)


def _is_plausible(status: os.stat_result) -> bool:
    """Return whether a file could be a notice that its owner wrote.

    One that others may write, or have linked to, is not its owner's word.
    """
    others_may_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return (
        stat.S_ISREG(status.st_mode)
        and not others_may_write
        and status.st_nlink == 1
        and 0 < status.st_size <= notice.MOST_BYTES
    )


def _list_notices(directory: int) -> list[str]:
    """Return the names of each user's latest notices, and delete this user's forgotten ones."""
    now = time.time()
    by_user = defaultdict[int, list[tuple[float, str]]](list)  # The age and the name of each.
    with os.scandir(directory) as entries:
        for entry in itertools.islice(entries, _MOST_NAMES):
            if not entry.name.startswith(_PREFIX):
                continue
            with contextlib.suppress(OSError):
                status = entry.stat(follow_symlinks=False)
                age = now - status.st_mtime
                if age > _FORGOTTEN_AFTER and status.st_uid == os.geteuid():
                    os.unlink(entry.name, dir_fd=directory)
                elif _is_plausible(status) and -_CLOCK_SLACK <= age <= _FORGOTTEN_AFTER:
                    by_user[status.st_uid].append((age, entry.name))
    names = []
    for of_one_user in by_user.values():
        latest = sorted(of_one_user)[:_MOST_FOR_A_USER]
        names += [name for _age, name in latest]
    return names


class Reader:
    """Reads every queue's notice, again and again, at a bounded cost."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._names: list[str] = []
        self._next_listing_at = 0.0

    def read(self) -> dict[str, Posted]:
        """Return the notices by file name.

        There are none if the directory cannot be read. Whoever takes a lease reports that.
        """
        found = {}
        try:
            with leases.directory(self._path) as directory:
                if time.monotonic() >= self._next_listing_at:
                    self._refresh_names(directory)
                for name in self._names:
                    if posted := _read(directory, name):
                        found[name] = posted
        except OSError:
            return {}
        return found

    def _refresh_names(self, directory: int) -> None:
        """List the directory. The longer that takes, the longer it is until the next time."""
        began = time.process_time()
        self._names = _list_notices(directory)
        cost = time.process_time() - began
        pause = cost / _LISTING_SHARE if cost > _CHEAP_LISTING else 0
        self._next_listing_at = time.monotonic() + pause


def _new_name(prefix: str) -> str:
    return prefix + os.urandom(12).hex()


class Publisher:
    """Writes one queue's notice. Its name is random, so that nobody can take it beforehand."""

    def __init__(self, path: str, name: str | None) -> None:
        self._path = path
        self.name = name or _new_name(_PREFIX)

    def earlier(self) -> Posted | None:
        """Return the notice that this queue's last daemon left, if it is still there."""
        with contextlib.suppress(OSError), leases.directory(self._path) as directory:
            posted = _read(directory, self.name)
            if posted and posted.uid == os.geteuid():
                return posted
        return None

    def publish(self, content: Notice) -> None:
        """Replace the notice in one step, so that nobody reads half of it."""
        draft = _new_name("draft-")
        with leases.directory(self._path) as directory:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            descriptor = os.open(draft, flags, 0o600, dir_fd=directory)
            try:
                files.write_all(descriptor, content.encode())
                os.fchmod(descriptor, 0o644)
                self._put_in_place(directory, draft)
            except OSError:
                os.unlink(draft, dir_fd=directory)
                raise
            finally:
                os.close(descriptor)

    def _put_in_place(self, directory: int, draft: str) -> None:
        try:
            os.rename(draft, self.name, src_dir_fd=directory, dst_dir_fd=directory)
        except OSError:  # The notice was deleted, and someone else has taken its name.
            self.name = _new_name(_PREFIX)
            os.rename(draft, self.name, src_dir_fd=directory, dst_dir_fd=directory)

"""The notices in the lease directory, where anyone may have put anything."""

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
_MOST_NAMES, _MOST_FOR_A_USER = 50_000, 8
_LISTING_SHARE = 0.02  # Of the time, however many stray files there are.
_FORGOTTEN_AFTER = 3 * DAY
_CLOCK_SLACK = 2

_decode = functools.lru_cache(maxsize=256)(notice.decode)


def _read(directory: int, name: str) -> Posted | None:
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
        found = _decode(os.read(descriptor, notice.MOST_BYTES))
        return found and Posted(status.st_uid, found, max(0, age))
    except OSError:
        return None
    finally:
        os.close(descriptor)


def _is_plausible(status: os.stat_result) -> bool:
    """One that others may write, or have linked to, is not its owner's word."""
    is_private = stat.S_ISREG(status.st_mode) and not status.st_mode & 0o022
    return is_private and status.st_nlink == 1 and 0 < status.st_size <= notice.MOST_BYTES


class Reader:
    def __init__(self, path: str) -> None:
        self._path = path
        self._names: list[str] = []
        self._list_at = 0.0

    def _list(self, directory: int) -> list[str]:
        """Each user's latest. This user's long-forgotten ones are deleted."""
        by_user, now = defaultdict[int, list[tuple[float, str]]](list), time.time()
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
        return [name for each in by_user.values() for _, name in sorted(each)[:_MOST_FOR_A_USER]]

    def read(self) -> dict[str, Posted]:
        """By name. None at all if the directory cannot be read, which its leases will say."""
        with contextlib.suppress(OSError), leases.directory(self._path) as directory:
            if time.monotonic() >= self._list_at:
                began = time.process_time()
                self._names = self._list(directory)
                cost = time.process_time() - began
                self._list_at = time.monotonic() + (cost / _LISTING_SHARE if cost > 0.002 else 0)
            return {name: each for name in self._names if (each := _read(directory, name))}
        return {}


def _new_name(prefix: str) -> str:
    return prefix + os.urandom(12).hex()


class Publisher:
    """One queue's notice. Its name is random, so that nobody can take it beforehand."""

    def __init__(self, path: str, name: str | None) -> None:
        self._path, self.name = path, name or _new_name(_PREFIX)

    def earlier(self) -> Posted | None:
        """What the last daemon left."""
        with contextlib.suppress(OSError), leases.directory(self._path) as directory:
            if (found := _read(directory, self.name)) and found.uid == os.geteuid():
                return found
        return None

    def publish(self, content: Notice) -> None:
        draft = _new_name("draft-")
        with leases.directory(self._path) as directory:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            descriptor = os.open(draft, flags, 0o600, dir_fd=directory)
            try:
                files.write_all(descriptor, content.encode())
                os.fchmod(descriptor, 0o644)
                try:
                    os.rename(draft, self.name, src_dir_fd=directory, dst_dir_fd=directory)
                except OSError:  # It was deleted, and someone else has taken the name.
                    self.name = _new_name(_PREFIX)
                    os.rename(draft, self.name, src_dir_fd=directory, dst_dir_fd=directory)
            except OSError:
                os.unlink(draft, dir_fd=directory)
                raise
            finally:
                os.close(descriptor)

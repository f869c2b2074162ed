"""Brings a work tree's files to another host. That keeps each by its hash, so it is sent once."""

import contextlib
import hashlib
import itertools
import os
import re
import time
from collections.abc import Sequence
from typing import TypedDict

from tsq.core.errors import TsqError
from tsq.core.units import DAY
from tsq.home.paths import Home
from tsq.linux import files
from tsq.snapshot.choosing import files_to_copy, version_of, work_tree_at

_KEPT_FOR = 14 * DAY
_MOST_UNSENT = 1000


class SentFile(TypedDict):
    name: str  # Below the root.
    hash: str  # Empty for a link.
    link: str
    mode: int
    is_tracked: bool


class Listing(TypedDict):
    root: str
    cwd: str
    files: list[SentFile]
    unsent: list[str]  # Some of the data and outputs that git neither tracks nor ignores.
    commit: str | None
    dirty: bool


def hash_of(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "blake2b").hexdigest()


def _sent(path: str, root: str, is_tracked: bool) -> SentFile:
    link = os.readlink(path) if os.path.islink(path) else ""
    if link.startswith(f"{root}/"):
        link = os.path.relpath(link, os.path.dirname(path))
    name, mode = path.removeprefix(f"{root}/"), os.lstat(path).st_mode & 0o777
    digest = "" if link else hash_of(path)
    return {"name": name, "hash": digest, "link": link, "mode": mode, "is_tracked": is_tracked}


def listing(home: Home, cwd: str) -> Listing:
    """List the files that a snapshot on this machine would copy."""
    root, cwd, is_tracked = work_tree_at(home, cwd)
    try:
        chosen = files_to_copy(is_tracked, root)
        sent = [_sent(path, root, is_tracked[path]) for path in chosen]
    except OSError as error:
        raise TsqError(f"--snapshot: cannot read {error.filename}: {error.strerror}") from None
    commit, dirty = version_of(root)
    rest = (path for path in sorted(is_tracked.keys() - chosen) if not is_tracked[path])
    unsent = [path.removeprefix(f"{root}/") for path in itertools.islice(rest, _MOST_UNSENT)]
    return {
        "root": root,
        "cwd": cwd,
        "files": sent,
        "unsent": unsent,
        "commit": commit,
        "dirty": dirty,
    }


class Store:
    """The contents that were sent to this queue. Any that no snapshot has wanted for long go."""

    def __init__(self, home: Home) -> None:
        self._directory = home.received

    def path(self, digest: str) -> str:
        if not re.fullmatch(r"[0-9a-f]{128}", digest):
            raise TsqError(f"{digest!r:.40} is no hash")
        return f"{self._directory}/{digest}"

    def lacking(self, hashes: Sequence[str]) -> list[str]:
        os.makedirs(self._directory, 0o700, exist_ok=True)
        lacking = []
        for digest in hashes:
            try:
                os.utime(self.path(digest))
            except FileNotFoundError:
                lacking.append(digest)
        for entry in os.scandir(self._directory):
            with contextlib.suppress(OSError):
                if entry.stat().st_mtime < time.time() - _KEPT_FOR:
                    os.unlink(entry.path)
        return lacking

    def write(self, digest: str, start: int, piece: bytes) -> None:
        """An empty piece ends a file. A piece may come twice, or from two callers at once."""
        whole = self.path(digest)
        if os.path.exists(whole):
            return
        with open(files.create(partial := f"{whole}.part", os.O_WRONLY), "wb") as file:
            file.seek(start)
            file.write(piece)
        if piece:
            return
        with contextlib.suppress(FileNotFoundError):  # The other caller has finished it.
            if hash_of(partial) != digest:
                os.unlink(partial)
                raise TsqError("--snapshot: a file has changed while it was sent; try again")
            os.rename(partial, whole)

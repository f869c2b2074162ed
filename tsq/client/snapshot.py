"""`--snapshot`: a copy of a git work tree, with links in place of what git ignores."""

import contextlib
import os
import shutil
import stat
import subprocess
from collections.abc import Iterator
from typing import Any

from tsq.client.connection import Interrupted
from tsq.core.errors import TsqError
from tsq.core.units import MIB, format_size
from tsq.home.paths import Home
from tsq.linux import files

MAX_BYTES = 256 * MIB
MAX_FILES = 50_000


def _git(directory: str, *arguments: str, check: bool = True) -> str:
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", "-C", directory, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except FileNotFoundError:
        raise TsqError("--snapshot needs git; install it") from None
    if done.returncode and check:
        said = os.fsdecode(done.stderr).strip().partition("\n")[0]
        raise TsqError(f"--snapshot needs a git work tree at {directory}: {said}")
    return "" if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")


def _listed(root: str, *flags: str) -> list[str]:
    names = _git(root, "ls-files", "-z", "--exclude-standard", *flags).split("\0")
    return [f"{root}/{name.rstrip('/')}" for name in dict.fromkeys(names) if name]


def _survey(root: str, home: Home) -> tuple[dict[str, os.stat_result], list[str]]:
    """The paths to copy, and those to link to."""
    copies: dict[str, os.stat_result] = {}
    links = _listed(root, "--others", "--ignored", "--directory")
    for path in _listed(root, "--cached", "--others"):
        if path.startswith(home.path + "/") or not os.path.lexists(path):
            continue
        status = os.lstat(path)
        if stat.S_ISDIR(status.st_mode) and os.path.lexists(f"{path}/.git"):  # A submodule.
            inner_copies, inner_links = _survey(path, home)
            copies |= inner_copies
            links += inner_links
        elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            copies[path] = status
    # Through a linked __pycache__, the two trees would overwrite each other's bytecode.
    return copies, sorted(path for path in links if not path.endswith("/__pycache__"))


def _fingerprint(path: str) -> list[int]:
    status = os.lstat(path)
    return [status.st_ino, status.st_size, status.st_ctime_ns]


def _fill(root: str, tree: str, copies: list[str], links: list[str]) -> Iterator[str]:
    """Yields each path that it makes."""
    linked: set[str] = set()
    for path in [*copies, *links]:
        parts = path[len(root) + 1 :].split("/")
        # git may list an ignored directory and its contents too.
        if any("/".join(parts[:depth]) in linked for depth in range(1, len(parts))):
            continue
        target = "/".join([tree, *parts])
        if os.path.lexists(target):
            continue
        os.makedirs(os.path.dirname(target), exist_ok=True)
        leads_out = os.path.islink(path) and not os.path.realpath(path).startswith(root + "/")
        if path in links or leads_out:
            os.symlink(path, target)
        else:
            shutil.copy2(path, target, follow_symlinks=False)
        if os.path.islink(target):
            linked.add("/".join(parts))
        yield target


def _take(home: Home, cwd: str) -> dict[str, Any]:
    while not os.path.isdir(cwd):  # It may hold a {K}, or be for an earlier job to make.
        cwd = os.path.dirname(cwd)
    root = _git(cwd, "rev-parse", "--show-toplevel")
    copies, links = _survey(root, home)
    size = sum(status.st_size for status in copies.values())
    if size > MAX_BYTES or len(copies) > MAX_FILES:
        largest = max(copies, key=lambda path: copies[path].st_size)
        raise TsqError(
            f"--snapshot: {len(copies):,} files of {format_size(size)} are over the limit of "
            f"{MAX_FILES:,} files or {format_size(MAX_BYTES)}; "
            f"have git ignore data such as {largest}"
        )
    home.create()
    name = os.urandom(6).hex()
    place = f"{home.snapshots}/{name}"
    tree = f"{place}/{os.path.basename(root) or 'tree'}"
    try:
        os.makedirs(tree + cwd[len(root) :] if not _is_under(cwd, links) else tree)
        made = _fill(root, tree, list(copies), links)
        manifest = {path[len(place) :]: _fingerprint(path) for path in made}
        files.write_json(f"{place}.json", manifest, durable=True)
    except OSError as error:
        shutil.rmtree(place, ignore_errors=True)
        raise TsqError(f"--snapshot: cannot copy {error.filename}: {error.strerror}") from None
    return {
        "name": name,
        "root": root,
        "path": tree,
        "commit": _git(root, "rev-parse", "HEAD", check=False) or None,
        "dirty": bool(_git(root, "status", "--porcelain")),
    }


def _is_under(path: str, directories: list[str]) -> bool:
    return any(f"{path}/".startswith(f"{each}/") for each in directories)


@contextlib.contextmanager
def snapshot_for(home: Home, cwd: str) -> Iterator[dict[str, Any]]:
    """A new snapshot, removed again if the daemon refuses what it was for."""
    snapshot = _take(home, cwd)
    try:
        yield snapshot
    except TsqError as error:
        if not isinstance(error, Interrupted):
            discard(home, snapshot["name"])
        raise


def discard(home: Home, name: str) -> str | None:
    """Delete what tsq put there and nothing else. Returns the place if a job left files in it."""
    place = f"{home.snapshots}/{name}"
    manifest = files.read_json(f"{place}.json") or {}
    # os.walk follows no link, not even one that a job has put in place of a directory.
    for directory, subdirectories, names in os.walk(place, topdown=False):
        for path in (f"{directory}/{each}" for each in (*subdirectories, *names)):
            is_bytecode = directory.endswith("/__pycache__") and path.endswith(".pyc")
            with contextlib.suppress(OSError):
                if is_bytecode or manifest.get(path[len(place) :]) == _fingerprint(path):
                    os.unlink(path)
        with contextlib.suppress(OSError):
            os.rmdir(directory)
    files.remove(f"{place}.json")
    return place if os.path.exists(place) else None

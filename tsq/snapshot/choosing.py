"""Chooses the files of a git work tree that a snapshot freezes."""

import os
from collections import defaultdict
from collections.abc import Iterable

from tsq import worktree
from tsq.core.errors import TsqError
from tsq.core.task.sources import is_code
from tsq.core.units import MIB, format_size
from tsq.home.paths import Home
from tsq.snapshot.copy import BYTECODE, is_within
from tsq.snapshot.links import PLACEHOLDERS, is_binary

MAX_BYTES = 256 * MIB
MAX_FILES = 50_000


def ancestors(paths: Iterable[str], root: str) -> set[str]:
    """Return the directories below the root that hold any of these paths, however deep."""
    found: set[str] = set()
    for path in paths:
        while (path := os.path.dirname(path)) != root and path not in found:
            found.add(path)
    return found


def files_to_copy(is_tracked: dict[str, bool], root: str) -> list[str]:
    """Return the files to freeze. Those of data and of outputs are left out, to be linked to."""
    by_directory = defaultdict(list)
    for path in is_tracked:
        by_directory[os.path.dirname(path)].append(path)
    chosen = []
    for directory, paths in by_directory.items():
        real = [path for path in paths if os.path.basename(path) not in PLACEHOLDERS]
        if directory == root or any(is_tracked[path] or is_code(path) for path in real):
            chosen += [path for path in paths if is_tracked[path] or not is_binary(path)]
        elif real and not any(map(is_binary, real)):  # What lies beside a checkpoint is part of it.
            chosen += paths
    # A directory with only a .gitkeep is for outputs, unless something is copied below it.
    directories = ancestors(chosen, root)
    kept = (path for path in is_tracked if os.path.basename(path) in PLACEHOLDERS)
    paths = sorted({*chosen, *(path for path in kept if os.path.dirname(path) in directories)})
    _check_size(paths)
    return paths


def _check_size(paths: list[str]) -> None:
    sizes = {path: os.lstat(path).st_size for path in paths}
    if (total := sum(sizes.values())) > MAX_BYTES or len(sizes) > MAX_FILES:
        raise TsqError(
            f"--snapshot: {len(sizes):,} files of {format_size(total)} are over the limit of "
            f"{MAX_FILES:,} files or {format_size(MAX_BYTES)}; "
            f"have git ignore data such as {max(sizes, key=sizes.__getitem__)}"
        )


def work_tree_at(home: Home, cwd: str) -> tuple[str, str, dict[str, bool]]:
    """Return its root, as much of `cwd` as exists, and whether git tracks each of its files."""
    while not os.path.isdir(cwd):  # It may hold a {K}, or be for an earlier job to make.
        cwd = os.path.dirname(cwd)
    root = worktree.git(cwd, "rev-parse", "--show-toplevel")
    if root == "/":
        raise TsqError("--snapshot cannot copy a work tree that is the whole filesystem")
    is_tracked = {
        path: tracked
        for path, tracked in worktree.contents(root)
        if not is_within(path, home.path) and f"/{BYTECODE}/" not in path.removeprefix(root)
    }
    return root, cwd, is_tracked


def version_of(root: str) -> tuple[str | None, bool]:
    """Return its commit, and whether it has changes."""
    commit = worktree.git(root, "rev-parse", "HEAD", check=False) or None
    return commit, bool(worktree.git(root, "status", "--porcelain"))

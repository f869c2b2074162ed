"""Asks git about a work tree, and links a copy of it to what git ignores there."""

import contextlib
import os
import subprocess
from collections.abc import Iterator

from tsq.core.errors import TsqError


def git(directory: str, *arguments: str, check: bool = True) -> str:
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", "-C", directory, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=120,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise TsqError(f"--snapshot cannot run git: {error}") from None
    if done.returncode and check:
        said = os.fsdecode(done.stderr).strip().partition("\n")[0]
        raise TsqError(f"--snapshot needs a git work tree at {directory}: {said}")
    return "" if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")


def _listed(root: str, *flags: str) -> list[str]:
    names = git(root, "ls-files", "-z", "--exclude-standard", *flags).split("\0")
    return [f"{root}/{name.rstrip('/')}" for name in dict.fromkeys(names) if name]


def contents(root: str) -> Iterator[tuple[str, bool]]:
    """Each path and whether git ignores it, in submodules too. An ignored directory is one path."""
    for path in _listed(root, "--cached", "--others"):
        if os.path.exists(f"{path}/.git") and not os.path.islink(path):
            yield from contents(path)
        elif os.path.islink(path) or os.path.isfile(path):
            yield path, False
    for path in sorted(_listed(root, "--others", "--ignored", "--directory")):
        # Through a linked __pycache__, the two trees would overwrite each other's bytecode.
        if not path.endswith("/__pycache__"):
            yield path, True


def untracked_directories(root: str) -> list[str]:
    """Empty ones included, which `contents` cannot show."""
    return [path for path in _listed(root, "--others", "--directory") if os.path.isdir(path)]


def make_room(target: str, copy: str) -> bool:
    """Make the directory for a new file in the copy. Below a link it would land in the original."""
    parent = os.path.dirname(target)
    if os.path.realpath(parent) != os.path.realpath(copy) + parent[len(copy) :]:
        return False
    try:
        os.makedirs(parent, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        return False
    return not os.path.lexists(target)


def link(path: str, root: str, copy: str) -> None:
    """Make the copy's counterpart of `path` a link to it, unless the copy has one."""
    target = copy + path[len(root) :]
    with contextlib.suppress(FileExistsError):  # Another job of the sweep was quicker.
        if make_room(target, copy):
            os.symlink(path, target)


def link_ignored(root: str, copy: str) -> None:
    """Done as each job starts, since an earlier job may have made the data that it needs."""
    for path, is_ignored in contents(root):
        if is_ignored:
            link(path, root, copy)

"""Asks git about a work tree."""

import contextlib
import os
import re
import subprocess
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from tsq.core.errors import TsqError

# With this many names, git is asked about their whole directory, and not about each.
_MOST_PATHSPECS = 100
_GIT_SECONDS = 120
# A job's start waits for these. Only the status can take long, in a large work tree.
_COMMIT_SECONDS, _STATUS_SECONDS = 10, 1


class Head(NamedTuple):
    """The state of a work tree. A field is None if git did not say, or was slow to."""

    commit: str | None = None
    dirty: bool | None = None  # Tracked files differ from the commit.


def git(directory: str, *arguments: str, check: bool = True) -> str:
    """Run git in a directory and return its output.

    If git fails, this raises TsqError, or without `check` returns "".
    """
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", "--literal-pathspecs", "-C", directory, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise TsqError(f"--snapshot cannot run git: {error}") from None
    if done.returncode == 0:
        return os.fsdecode(done.stdout).removesuffix("\n")
    if check:
        first_line = os.fsdecode(done.stderr).strip().partition("\n")[0]
        raise TsqError(f"--snapshot needs a git work tree at {directory}: {first_line}")
    return ""


def _is_in_a_work_tree(directory: str) -> bool:
    """Return whether there is a `.git` in this directory or above it.

    This is much quicker than asking git, which most short jobs can then do without.
    """
    while not os.path.lexists(f"{directory}/.git"):
        parent = os.path.dirname(directory)
        if parent == directory:
            return False
        directory = parent
    return True


def head(directory: str, env: Mapping[str, str]) -> Head:
    """Return the commit of the work tree around a directory, and whether the tree is dirty."""

    def ask(seconds: float, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        argv = ["git", "--no-optional-locks", "-c", "core.fsmonitor=", "-C", directory, *arguments]
        return subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, env=env, timeout=seconds
        )

    if not _is_in_a_work_tree(directory):
        return Head()
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        flags = "--porcelain=v2", "--branch", "--no-ahead-behind", "--untracked-files=no"
        lines = ask(_STATUS_SECONDS, "status", *flags).stdout.splitlines()
        if lines and (found := re.fullmatch(rb"# branch\.oid ([0-9a-f]+)", lines[0])):
            return Head(found[1].decode(), dirty=any(not line.startswith(b"#") for line in lines))
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        commit = ask(_COMMIT_SECONDS, "rev-parse", "--quiet", "--verify", "HEAD").stdout
        return Head(os.fsdecode(commit).strip() or None)
    return Head()


def _listed(directory: str, *flags: str) -> list[str]:
    """Return the relative paths that `git ls-files` lists with these flags, each once."""
    names = git(directory, "ls-files", "-z", "--exclude-standard", *flags).split("\0")
    return [name.rstrip("/") for name in dict.fromkeys(names) if name]


def _in_work_tree(directory: str, command: str, *arguments: str) -> list[str]:
    """Return the full paths that a git command lists for the whole work tree around a directory."""
    with contextlib.suppress(TsqError):
        root = git(directory, "rev-parse", "--show-toplevel")
        return [
            f"{root}/{name}" for name in git(root, command, "-z", *arguments).split("\0") if name
        ]
    return []


def tracked_files(directory: str) -> list[str]:
    return _in_work_tree(directory, "ls-files")


def changed_since(directory: str, commit: str) -> list[str]:
    """Return the tracked files that now differ from this commit."""
    return _in_work_tree(directory, "diff", "--name-only", commit, "--")


def contents(root: str) -> Iterator[tuple[str, bool]]:
    """Yield each file that git does not ignore, in submodules too, and whether it is tracked."""
    for is_tracked, which in ((True, "--cached"), (False, "--others")):
        for name in _listed(root, which):
            path = f"{root}/{name}"
            if os.path.exists(f"{path}/.git") and not os.path.islink(path):
                yield from contents(path)
            elif os.path.islink(path) or os.path.isfile(path):
                yield path, is_tracked


def tracked_among(directory: str, names: Collection[str]) -> list[str]:
    """Return the tracked files that have these names, or are below them, as relative paths."""
    listed = _listed(directory, "--cached", "--", *(names if len(names) < _MOST_PATHSPECS else ()))
    return [path for path in listed if path.partition("/")[0] in names]


def ignored_among(directory: str, names: Collection[str]) -> set[str]:
    pathspecs = names if len(names) < _MOST_PATHSPECS else ()
    return set(_listed(directory, "--others", "--ignored", "--directory", "--", *pathspecs))

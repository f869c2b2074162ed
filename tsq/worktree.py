"""Asks git about a work tree, and links a copy of the tree to the files that git ignores.

Throughout, `root` is the path of the work tree and `copy` that of its snapshot.
"""

import contextlib
import os
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from tsq.core.errors import TsqError
from tsq.linux import files

# Through a link to this, the two trees would overwrite each other's bytecode.
_BYTECODE = "__pycache__"
# With this many new names in a directory, git is asked about all of it, and not about each name.
_MOST_PATHSPECS = 100
# Some filesystems keep times only to the second.
_COARSEST_TICK_NS = 10**9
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
    commit = dirty = None
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        found = ask(_COMMIT_SECONDS, "rev-parse", "--quiet", "--verify", "HEAD")
        commit = os.fsdecode(found.stdout).strip()
        status = ask(_STATUS_SECONDS, "status", "--porcelain", "--untracked-files=no")
        if status.returncode == 0:
            dirty = bool(status.stdout)
    return Head(commit, dirty) if commit else Head()


def _listed(root: str, *flags: str) -> list[str]:
    """Return the full paths that `git ls-files` lists with these flags, each once."""
    names = git(root, "ls-files", "-z", "--exclude-standard", *flags).split("\0")
    return [f"{root}/{name.rstrip('/')}" for name in dict.fromkeys(names) if name]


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


def _ignored(root: str, *flags: str) -> list[str]:
    """Return the full paths that git ignores, other than Python's bytecode."""
    listed = _listed(root, "--others", "--ignored", "--directory", *flags)
    return [path for path in listed if _BYTECODE not in path[len(root) :].split("/")]


def contents(root: str) -> Iterator[tuple[str, bool]]:
    """Yield each path in a work tree and its submodules, and whether git ignores it.

    An ignored directory is one path.
    """
    for path in _listed(root, "--cached", "--others"):
        if os.path.exists(f"{path}/.git") and not os.path.islink(path):
            yield from contents(path)
        elif os.path.islink(path) or os.path.isfile(path):
            yield path, False
    for path in _ignored(root):
        yield path, True


def untracked_directories(root: str) -> list[str]:
    """Return the directories that git does not track, even empty ones, which `contents` omits."""
    return [path for path in _listed(root, "--others", "--directory") if os.path.isdir(path)]


def prepare_path(target: str, copy: str) -> bool:
    """Make the directory for a new file in the copy, and return whether the file may be made.

    It may not if it exists already, or lies below a link, where it would land in the original.
    """
    parent = os.path.dirname(target)
    if os.path.realpath(parent) != os.path.realpath(copy) + parent[len(copy) :]:
        return False
    try:
        os.makedirs(parent, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        return False
    return not os.path.lexists(target)


def link_all(paths: Iterable[str], root: str, copy: str) -> None:
    """Give the copy a link to each of these paths of the work tree."""
    last_linked: str | None = None
    ready_directory: str | None = None  # The last that `prepare_path` has made or checked.
    for path in sorted(paths, key=lambda path: path.split("/")):
        # git lists both a directory and its files, if it is the files that match a pattern.
        if last_linked is not None and path.startswith(f"{last_linked}/"):
            continue
        target = copy + path[len(root) :]
        if os.path.dirname(target) == ready_directory or prepare_path(target, copy):
            ready_directory = os.path.dirname(target)
            with contextlib.suppress(FileExistsError):  # Another job of the sweep was quicker.
                os.symlink(path, target)
        if os.path.islink(target):
            last_linked = path


def _real_directories(copy: str) -> list[str]:
    """Return the copy's directories that are not links, as "", "/src", "/src/models" and so on."""
    found = []
    pending = [copy]
    while pending:
        directory = pending.pop()
        found.append(directory.removeprefix(copy))
        with os.scandir(directory) as entries:
            pending += (each.path for each in entries if each.is_dir(follow_symlinks=False))
    return found


def _link_news_in(directory: str, root: str, copy: str) -> bool:
    """Link the copy to the ignored files that are new in one directory of the work tree.

    Returns whether the directory is complete: nothing more can appear there for the copy unless the
    directory itself changes. It is not while it has a new subdirectory that is not linked.
    """
    original = root + directory
    new_names = set(os.listdir(original)) - set(os.listdir(copy + directory)) - {".git", _BYTECODE}
    if new_names:
        pathspecs = new_names if len(new_names) < _MOST_PATHSPECS else ()
        link_all(_ignored(original, "--", *pathspecs), root, copy)
    return all(
        os.path.islink(f"{copy}{directory}/{name}") or not os.path.isdir(f"{original}/{name}")
        for name in new_names
    )


def stamps_path(copy: str) -> str:
    """Return the file in which `link_news` notes when each directory had last changed."""
    return f"{os.path.dirname(copy)}.linked"


def directories(copy: str) -> list[str]:
    """Return the copy's real directories as of the last `link_news`, as "", "/src" and so on."""
    return list(files.read_json(stamps_path(copy)) or [""])


def link_news(root: str, copy: str) -> None:
    """Link the copy to the ignored files that have appeared in the work tree since it was made.

    This is done as each job starts, since an earlier job may have made the data that it needs. It
    looks only into the directories that have changed since the last time.
    """
    earlier = files.read_json(stamps_path(copy))
    # Each directory's time of change as it was last linked. None has it looked into again.
    stamps: dict[str, int | None] = dict(earlier or dict.fromkeys(_real_directories(copy)))
    for directory, stamp in list(stamps.items()):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            changed_at = os.stat(root + directory).st_ctime_ns
            if changed_at == stamp:
                continue
            # A second change within one tick of the filesystem's clock would leave no trace.
            is_settled = time.time_ns() - changed_at > _COARSEST_TICK_NS
            is_complete = _link_news_in(directory, root, copy)
            stamps[directory] = changed_at if is_complete and is_settled else None
            if not is_complete:  # Linking may have given the copy new directories to watch.
                stamps = dict.fromkeys(_real_directories(copy)) | stamps
    if stamps != earlier:
        files.write_json(stamps_path(copy), stamps)

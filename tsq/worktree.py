"""Asks git about a work tree, and links a copy of it to what git ignores there."""

import contextlib
import os
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping

from tsq.core.errors import TsqError
from tsq.linux import files

# Through a link to this, the two trees would overwrite each other's bytecode.
_BYTECODE = "__pycache__"
_MOST_PATHSPECS = 100
_COARSEST_TICK = 10**9
_PATIENCE = 1  # A job's start waits for git.


def git(directory: str, *arguments: str, check: bool = True) -> str:
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", "--literal-pathspecs", "-C", directory, *arguments],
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


def _is_in_a_work_tree(directory: str) -> bool:
    """Much quicker than asking git, which most short jobs can then do without."""
    while not os.path.lexists(f"{directory}/.git"):
        if directory == (directory := os.path.dirname(directory)):
            return False
    return True


def head(directory: str, env: Mapping[str, str]) -> tuple[str | None, bool | None]:
    """The commit, and whether tracked files differ from it. None for what git is slow to say."""

    def ask(*arguments: str) -> subprocess.CompletedProcess[bytes]:
        argv = ["git", "--no-optional-locks", "-c", "core.fsmonitor=", "-C", directory, *arguments]
        return subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, env=env, timeout=_PATIENCE
        )

    if not _is_in_a_work_tree(directory):
        return None, None
    commit = dirty = None
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        commit = os.fsdecode(ask("rev-parse", "--quiet", "--verify", "HEAD").stdout).strip() or None
        status = ask("status", "--porcelain", "--untracked-files=no")
        dirty = None if status.returncode else bool(status.stdout)
    return commit, dirty if commit else None


def _listed(root: str, *flags: str) -> list[str]:
    names = git(root, "ls-files", "-z", "--exclude-standard", *flags).split("\0")
    return [f"{root}/{name.rstrip('/')}" for name in dict.fromkeys(names) if name]


def _ignored(root: str, *flags: str) -> list[str]:
    listed = _listed(root, "--others", "--ignored", "--directory", *flags)
    return [path for path in listed if _BYTECODE not in path[len(root) :].split("/")]


def contents(root: str) -> Iterator[tuple[str, bool]]:
    """Each path and whether git ignores it, in submodules too. An ignored directory is one path."""
    for path in _listed(root, "--cached", "--others"):
        if os.path.exists(f"{path}/.git") and not os.path.islink(path):
            yield from contents(path)
        elif os.path.islink(path) or os.path.isfile(path):
            yield path, False
    yield from ((path, True) for path in _ignored(root))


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


def link_all(paths: Iterable[str], root: str, copy: str) -> None:
    """git lists what is in a directory too, when only its files match a pattern."""
    outer = parent = "\0"
    for path in sorted(paths, key=lambda path: path.split("/")):
        if path.startswith(f"{outer}/"):
            continue
        target = copy + path[len(root) :]
        if os.path.dirname(target) == parent or make_room(target, copy):
            parent = os.path.dirname(target)
            with contextlib.suppress(FileExistsError):  # Another job of the sweep was quicker.
                os.symlink(path, target)
        if os.path.islink(target):
            outer = path


def _real_directories(copy: str) -> list[str]:
    found, pending = [], [copy]
    while pending:
        found.append(pending.pop())
        with os.scandir(found[-1]) as entries:
            pending += (each.path for each in entries if each.is_dir(follow_symlinks=False))
    return [each[len(copy) :] for each in found]


def _link_news_in(directory: str, root: str, copy: str) -> bool:
    """Returns whether nothing can appear there for the copy without changing the directory."""
    original = root + directory
    news = {*os.listdir(original)} - {*os.listdir(copy + directory), ".git", _BYTECODE}
    if news:
        names = news if len(news) < _MOST_PATHSPECS else ()
        link_all(_ignored(original, "--", *names), root, copy)
    return all(
        os.path.islink(f"{copy}{directory}/{name}") or not os.path.isdir(f"{original}/{name}")
        for name in news
    )


def stamps_path(copy: str) -> str:
    return f"{os.path.dirname(copy)}.linked"


def directories(copy: str) -> list[str]:
    """The copy's real directories, each as what follows its path, as of the last `link_news`."""
    return list(files.read_json(stamps_path(copy)) or [""])


def link_news(root: str, copy: str) -> None:
    """Done as each job starts, since an earlier job may have made the data that it needs.

    It looks only into the work tree's directories that have changed since it last did.
    """
    earlier = files.read_json(stamps_path(copy))
    stamps = dict(earlier or dict.fromkeys(_real_directories(copy)))
    for directory, stamp in list(stamps.items()):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if (changed_at := os.stat(root + directory).st_ctime_ns) == stamp:
                continue
            # A second change within one tick of the filesystem's clock would leave no trace.
            is_settled = time.time_ns() - changed_at > _COARSEST_TICK
            is_complete = _link_news_in(directory, root, copy)
            stamps[directory] = changed_at if is_complete and is_settled else None
            if not is_complete:
                stamps = dict.fromkeys(_real_directories(copy)) | stamps
    if stamps != earlier:
        files.write_json(stamps_path(copy), stamps)

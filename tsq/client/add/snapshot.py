"""Copies a git work tree for `--snapshot`, and removes the copy without harming anything."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tsq import worktree
from tsq.core.errors import OutcomeUnknown, TsqError
from tsq.core.job.record import Snapshot
from tsq.core.units import MIB, format_size
from tsq.home.paths import Home
from tsq.index import ownership
from tsq.linux import files

MAX_BYTES = 256 * MIB
MAX_FILES = 50_000
_PLACEHOLDERS = {".gitkeep", ".keep", ".gitignore"}
# Patterns for commands that defeat a snapshot, each with its warning.
_HAZARDS = {
    r"\bPYTHONPATH=(?!\S*\$\{?PYTHONPATH)": (
        "with PYTHONPATH replaced, editable installs import from the work tree and not the "
        "snapshot; add to it, as in PYTHONPATH=src:$PYTHONPATH"
    ),
    r"\b(?:uv sync|poetry install|pip install (?:\S+ ){0,8}?(?:-e|--editable))\b": (
        "until this job ends, your environment will import from its snapshot; install beforehand"
    ),
    r"\buv run (?:\S+ ){0,8}?--(?:extra|group|all-extras|all-groups)\b": (
        "in a snapshot, uv run installs nothing into your environment; run uv sync beforehand"
    ),
}


def _fingerprint(path: str) -> list[int]:
    """Return figures that change if the file is written or replaced."""
    status = os.lstat(path)
    return [status.st_ino, status.st_size, status.st_ctime_ns]


def _files_to_copy(contents: dict[str, bool], home: Home) -> list[str]:
    """Return the files that git does not ignore, or refuse if they are too much."""
    sizes = {
        path: os.lstat(path).st_size
        for path, is_ignored in contents.items()
        if not (is_ignored or path.startswith(home.path + "/"))
    }
    if (total := sum(sizes.values())) > MAX_BYTES or len(sizes) > MAX_FILES:
        raise TsqError(
            f"--snapshot: {len(sizes):,} files of {format_size(total)} are over the limit of "
            f"{MAX_FILES:,} files or {format_size(MAX_BYTES)}; "
            f"have git ignore data such as {max(sizes, key=sizes.__getitem__)}"
        )
    return list(sizes)


def _output_directories(paths: list[str], root: str) -> set[str]:
    """Return the directories in which git tracks only a placeholder, such as `.gitkeep`."""
    holders = {os.path.dirname(path) for path in paths if os.path.basename(path) in _PLACEHOLDERS}
    real_files = [path for path in paths if os.path.basename(path) not in _PLACEHOLDERS]

    def has_real_files(directory: str) -> bool:
        return any(path.startswith(f"{directory}/") for path in real_files)

    return {directory for directory in holders - {root} if not has_real_files(directory)}


def _link_target(link: str, root: str, tree: str) -> str:
    """Return where a link's copy must lead: to the copy of its target, if there is one."""
    target = os.path.realpath(link)
    return tree + target.removeprefix(root) if target.startswith(f"{root}/") else link


def _copy(paths: list[str], root: str, tree: str) -> dict[str, list[int]]:
    """Copy these files from `root` to `tree`.

    Return a fingerprint of each copy, to tell it later from a file that a job has written.
    """
    fingerprints = {}
    os.makedirs(tree)
    worktree.link_all(_output_directories(paths, root), root, tree)
    for path in paths:
        name = path[len(root) :]
        copy = tree + name
        if not worktree.prepare_path(copy, tree):
            continue
        if os.path.islink(path):
            os.symlink(_link_target(path, root, tree), copy)
        else:
            shutil.copy2(path, copy)
        fingerprints[name] = _fingerprint(copy)
    for directory in worktree.untracked_directories(root):
        # Preparing for any file in it makes the directory.
        worktree.prepare_path(f"{tree}{directory[len(root) :]}/file", tree)
    return fingerprints


def warnings(snapshot: Snapshot, argv: Sequence[str]) -> list[str]:
    """Return a warning for each way in which a command gets round the copy or changes the tree."""
    found = []
    if warning := _warning_of_an_original(snapshot, argv):
        found.append(warning)
    line = " ".join(argv)
    return found + [text for pattern, text in _HAZARDS.items() if re.search(pattern, line)]


def _warning_of_an_original(snapshot: Snapshot, words: Iterable[str]) -> str | None:
    """Return a warning if one of these words is an absolute path to something that has a copy."""
    root, tree = snapshot["root"], snapshot["path"]
    for word in words:
        if word != root and not word.startswith(f"{root}/"):
            continue
        copy = tree + word.removeprefix(root)
        if os.path.exists(copy) and os.path.realpath(copy).startswith(os.path.realpath(tree)):
            return f"{word} is the original and not the snapshot's copy; use a relative path"
    return None


def _take(home: Home, cwd: str) -> Snapshot:
    """Copy the work tree that `cwd` is in. What git ignores is linked to, and not copied."""
    while not os.path.isdir(cwd):  # It may hold a {K}, or be for an earlier job to make.
        cwd = os.path.dirname(cwd)
    root = worktree.git(cwd, "rev-parse", "--show-toplevel")
    contents = dict(worktree.contents(root))
    paths = _files_to_copy(contents, home)
    home.create()
    ownership.check(home)
    os.makedirs(home.snapshots, mode=0o700, exist_ok=True)
    name = os.urandom(6).hex()
    place = f"{home.snapshots}/{name}"
    tree = f"{place}/{os.path.basename(root) or 'tree'}"
    try:
        manifest = {"root": root, "tree": os.path.basename(tree), "files": _copy(paths, root, tree)}
        ignored = [path for path, is_ignored in contents.items() if is_ignored]
        worktree.link_all(ignored, root, tree)
        os.makedirs(tree + cwd[len(root) :], exist_ok=True)
        files.write_json(f"{place}.json", manifest, durable=True)
    except OSError as error:
        shutil.rmtree(place, ignore_errors=True)
        raise TsqError(f"--snapshot: cannot copy {error.filename}: {error.strerror}") from None
    return {
        "name": name,
        "root": root,
        "path": tree,
        "commit": worktree.git(root, "rev-parse", "HEAD", check=False) or None,
        "dirty": bool(worktree.git(root, "status", "--porcelain")),
    }


@contextlib.contextmanager
def snapshot_for(home: Home, cwd: str) -> Iterator[Snapshot]:
    """Take a snapshot, and remove it again if the daemon refuses what it was for."""
    snapshot = _take(home, cwd)
    try:
        yield snapshot
    except TsqError as error:
        if not isinstance(error, OutcomeUnknown):
            discard(home, snapshot["name"])
        raise


def _is_disposable(path: str, name: str, manifest: dict[str, Any]) -> bool:
    """Return whether a file in a snapshot is bytecode, or is just as tsq put it there."""
    is_link_to_original = os.path.islink(path) and os.readlink(path) == manifest["root"] + name
    is_bytecode = os.path.dirname(path).endswith("/__pycache__") and path.endswith(".pyc")
    return is_link_to_original or is_bytecode or manifest["files"].get(name) == _fingerprint(path)


def discard(home: Home, name: str) -> str | None:
    """Delete what tsq put in a snapshot. Return its directory if a job left files there."""
    place = f"{home.snapshots}/{name}"
    if (manifest := files.read_json(f"{place}.json")) is None:
        return None
    tree = f"{place}/{manifest['tree']}"
    # os.walk follows no link, not even one that a job has put in place of a directory.
    for directory, subdirectories, names in os.walk(place, topdown=False):
        for path in (f"{directory}/{each}" for each in (*subdirectories, *names)):
            with contextlib.suppress(OSError):
                if _is_disposable(path, path[len(tree) :], manifest):
                    os.unlink(path)
        with contextlib.suppress(OSError):
            os.rmdir(directory)
    files.remove(worktree.stamps_path(tree))
    files.remove(f"{place}.json")
    return place if os.path.exists(place) else None

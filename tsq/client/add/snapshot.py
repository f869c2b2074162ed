"""`--snapshot`: makes a copy of a git work tree, and removes it without harming anything."""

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
    status = os.lstat(path)
    return [status.st_ino, status.st_size, status.st_ctime_ns]


def _files_to_copy(contents: dict[str, bool], home: Home) -> list[str]:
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
    """Those that git tracks only a placeholder in, so as to have them exist."""
    holders = {os.path.dirname(path) for path in paths if os.path.basename(path) in _PLACEHOLDERS}
    real = [path for path in paths if os.path.basename(path) not in _PLACEHOLDERS]
    return {each for each in holders - {root} if not any(p.startswith(f"{each}/") for p in real)}


def _copy(paths: list[str], root: str, tree: str) -> dict[str, list[int]]:
    """Returns a fingerprint of each file, to tell it later from one that a job has written."""
    made = {}
    os.makedirs(tree)
    worktree.link_all(_output_directories(paths, root), root, tree)
    for path in paths:
        name, real = path[len(root) :], os.path.realpath(path)
        if not worktree.prepare_path(tree + name, tree):
            continue
        if not os.path.islink(path):
            shutil.copy2(path, tree + name)
        else:  # It must lead to the copy of what it led to, if there is one.
            os.symlink(
                tree + real[len(root) :] if real.startswith(f"{root}/") else path, tree + name
            )
        made[name] = _fingerprint(tree + name)
    for directory in worktree.untracked_directories(root):
        worktree.prepare_path(f"{tree}{directory[len(root) :]}/file", tree)
    return made


def warnings(snapshot: Snapshot, argv: Sequence[str]) -> list[str]:
    """Of what in this command would get round the copy, or change the work tree."""
    line = " ".join(argv)
    found = [text for pattern, text in _HAZARDS.items() if re.search(pattern, line)]
    return [*filter(None, [_live_code(snapshot, argv)]), *found]


def _live_code(snapshot: Snapshot, words: Iterable[str]) -> str | None:
    """A warning if one of these is an absolute path to something that has a copy."""
    root, tree = snapshot["root"], snapshot["path"]
    for word in words:
        copy = tree + word[len(root) :]
        is_copied = os.path.exists(copy) and os.path.realpath(copy).startswith(
            os.path.realpath(tree)
        )
        if f"{word}/".startswith(f"{root}/") and is_copied:
            return f"{word} is the original and not the snapshot's copy; use a relative path"
    return None


def _take(home: Home, cwd: str) -> Snapshot:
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
        worktree.link_all(filter(contents.get, contents), root, tree)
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
    """A new snapshot, removed again if the daemon refuses what it was for."""
    snapshot = _take(home, cwd)
    try:
        yield snapshot
    except TsqError as error:
        if not isinstance(error, OutcomeUnknown):
            discard(home, snapshot["name"])
        raise


def _is_tsqs(path: str, name: str, manifest: dict[str, Any]) -> bool:
    is_link_to_original = os.path.islink(path) and os.readlink(path) == manifest["root"] + name
    is_bytecode = os.path.dirname(path).endswith("/__pycache__") and path.endswith(".pyc")
    return is_link_to_original or is_bytecode or manifest["files"].get(name) == _fingerprint(path)


def discard(home: Home, name: str) -> str | None:
    """Delete what tsq put there and nothing else. Returns the place if a job left files in it."""
    place = f"{home.snapshots}/{name}"
    if (manifest := files.read_json(f"{place}.json")) is None:
        return None
    tree = f"{place}/{manifest['tree']}"
    # os.walk follows no link, not even one that a job has put in place of a directory.
    for directory, subdirectories, names in os.walk(place, topdown=False):
        for path in (f"{directory}/{each}" for each in (*subdirectories, *names)):
            with contextlib.suppress(OSError):
                if _is_tsqs(path, path[len(tree) :], manifest):
                    os.unlink(path)
        with contextlib.suppress(OSError):
            os.rmdir(directory)
    files.remove(worktree.stamps_path(tree))
    files.remove(f"{place}.json")
    return place if os.path.exists(place) else None

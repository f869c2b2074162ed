"""Copies a git work tree for `--snapshot`, and removes the copy without harming anything."""

import contextlib
import hashlib
import os
import shutil
from collections import defaultdict
from collections.abc import Iterable

from tsq import worktree
from tsq.core.errors import TsqError
from tsq.core.job.record import Snapshot
from tsq.core.shell.python_path import kept_in_shell_text
from tsq.core.shell.scripts import interpreter_of
from tsq.core.stored import pack
from tsq.core.task.sources import SHELL_SCRIPTS, is_code, is_source
from tsq.core.text import to_bytes, to_text
from tsq.core.units import MIB, format_size
from tsq.home import programs
from tsq.home.paths import Home
from tsq.linux import files
from tsq.snapshot import redirect
from tsq.snapshot.copy import BYTECODE, Copy, Manifest, fingerprint, is_within, stamp
from tsq.snapshot.links import PLACEHOLDERS, is_binary, link_new_names

MAX_BYTES = 256 * MIB
MAX_FILES = 50_000


def _ancestors(paths: Iterable[str], root: str) -> set[str]:
    """Return the directories below the root that hold any of these paths, however deep."""
    found: set[str] = set()
    for path in paths:
        while (path := os.path.dirname(path)) != root and path not in found:
            found.add(path)
    return found


def _files_to_copy(is_tracked: dict[str, bool], root: str) -> list[str]:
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
    directories = _ancestors(chosen, root)
    kept = (path for path in is_tracked if os.path.basename(path) in PLACEHOLDERS)
    return sorted({*chosen, *(path for path in kept if os.path.dirname(path) in directories)})


def _check_size(paths: list[str]) -> None:
    sizes = {path: os.lstat(path).st_size for path in paths}
    if (total := sum(sizes.values())) > MAX_BYTES or len(sizes) > MAX_FILES:
        raise TsqError(
            f"--snapshot: {len(sizes):,} files of {format_size(total)} are over the limit of "
            f"{MAX_FILES:,} files or {format_size(MAX_BYTES)}; "
            f"have git ignore data such as {max(sizes, key=sizes.__getitem__)}"
        )


def _copy_file(copy: Copy, path: str) -> bytes:
    """Copy a file or a link, and return a hash of what it holds."""
    if not os.path.islink(path):
        shutil.copy2(path, copy.inside(path))
        with open(copy.inside(path), "rb") as file:
            return hashlib.file_digest(file, "blake2b").digest()
    target = os.path.realpath(path)
    os.symlink(copy.inside(target) if is_within(target, copy.root) else path, copy.inside(path))
    return to_bytes(target)


def _is_a_shell_script(path: str) -> bool:
    if os.path.islink(path) or not (
        path.endswith(SHELL_SCRIPTS) or "." not in os.path.basename(path)
    ):
        return False
    with open(path, "rb") as file:
        return path.endswith(SHELL_SCRIPTS) or bool(interpreter_of(to_text(file.readline(200))))


def _keep_script_to_the_copy(copy: Copy, script: str) -> bool:
    """Rewrite a script's copy if it names the work tree or replaces PYTHONPATH, and say if so."""
    with open(script, "rb") as file:
        text = to_text(file.read())
    redirected = redirect.in_shell_text(copy, text, os.path.expanduser("~"))
    rewritten = kept_in_shell_text(redirected, ":".join(programs.python_path()))
    if rewritten != text:
        with open(f"{script}.tsq", "xb") as file:  # The script itself may be read-only.
            file.write(to_bytes(rewritten))
        shutil.copystat(script, f"{script}.tsq")
        os.rename(f"{script}.tsq", script)
    return rewritten != text


def _fill(copy: Copy, is_tracked: dict[str, bool], cwd: str) -> tuple[Manifest, str]:
    """Make the copy. Return its manifest, and a hash of the code and the settings in it."""
    root = copy.root
    paths = _files_to_copy(is_tracked, root)
    _check_size(paths)
    directories = sorted(_ancestors(paths, root))
    for directory in (root, *directories):
        os.makedirs(copy.inside(directory), exist_ok=True)
    digest, originals = hashlib.blake2b(digest_size=16), {}
    for path in paths:
        name = path.removeprefix(root)
        originals[name] = stamp(os.lstat(path))
        content = _copy_file(copy, path)
        if is_tracked[path] or is_source(name) or os.access(path, os.X_OK):
            digest.update(to_bytes(name) + b"\0" + content)
    link_new_names(copy, copy.contents().directories)
    os.makedirs(copy.inside(cwd), exist_ok=True)
    scripts = [name for name in originals if _is_a_shell_script(copy.tree + name)]
    rewritten = [name for name in scripts if _keep_script_to_the_copy(copy, copy.tree + name)]
    manifest = copy.manifest._replace(
        rewritten=rewritten,
        files={name: fingerprint(os.lstat(copy.tree + name)) for name in originals},
        originals=originals,
        untracked=[path.removeprefix(root) for path in paths if not is_tracked[path]],
    )
    return manifest, digest.hexdigest()


def take(home: Home, cwd: str) -> Snapshot:
    """Copy the work tree that `cwd` is in."""
    while not os.path.isdir(cwd):  # It may hold a {K}, or be for an earlier job to make.
        cwd = os.path.dirname(cwd)
    root = worktree.git(cwd, "rev-parse", "--show-toplevel")
    if root == "/":
        raise TsqError("--snapshot cannot copy a work tree that is the whole filesystem")
    git_directory = worktree.git(root, "rev-parse", "--absolute-git-dir")
    is_tracked = {
        path: tracked
        for path, tracked in worktree.contents(root)
        if not is_within(path, home.path) and f"/{BYTECODE}/" not in path.removeprefix(root)
    }
    os.makedirs(home.snapshots, mode=0o700, exist_ok=True)
    name = os.urandom(6).hex()
    place = f"{home.snapshots}/{name}"
    empty = Manifest(root, root.lstrip("/"), {}, is_mirrored=True, git_directory=git_directory)
    copy = Copy(place, empty)
    try:
        manifest, digest = _fill(copy, is_tracked, cwd)
        files.write_json(f"{place}.json", pack(manifest), durable=True)
    except OSError as error:
        shutil.rmtree(place, ignore_errors=True)
        raise TsqError(f"--snapshot: cannot copy {error.filename}: {error.strerror}") from None
    return {
        "name": name,
        "root": root,
        "path": copy.tree,
        "commit": worktree.git(root, "rev-parse", "HEAD", check=False) or None,
        "dirty": bool(worktree.git(root, "status", "--porcelain")),
        "digest": digest,
    }


def discard(home: Home, name: str) -> str | None:
    """Delete a snapshot. Return its directory if that holds files which the work tree never got."""
    if (copy := Copy.at(f"{home.snapshots}/{name}")) is None:
        return None
    contents, delivered = copy.contents(), copy.read_ledger().delivered
    disposable = list(contents.links)
    for path, status in contents.files.items():
        is_delivered = path in delivered and list(delivered[path].written) == stamp(status)
        if is_delivered or copy.is_as_copied(path, status):
            disposable.append(path)
    for path in disposable:
        with contextlib.suppress(OSError):
            os.unlink(copy.inside(path))
    # os.walk follows no link, not even one that a job has put in place of a directory.
    for directory, _, names in os.walk(copy.place, topdown=False):
        with contextlib.suppress(OSError):
            for each in names if os.path.basename(directory) == BYTECODE else ():
                if each.endswith(".pyc"):
                    os.unlink(f"{directory}/{each}")
            os.rmdir(directory)
    for suffix in (".linked", ".ledger", ".lock", ".json"):  # Only 0.1.0 wrote the first.
        files.remove(copy.place + suffix)
    return copy.place if os.path.exists(copy.place) else None

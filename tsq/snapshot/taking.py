"""Copies a git work tree for `--snapshot`, and removes the copy without harming anything."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Callable
from typing import Any

from tsq import worktree
from tsq.core.errors import TsqError
from tsq.core.job.record import Snapshot
from tsq.core.shell.python_path import kept_in_shell_text
from tsq.core.shell.scripts import interpreter_of
from tsq.core.stored import pack
from tsq.core.task.sources import SHELL_SCRIPTS, is_source
from tsq.core.text import to_bytes, to_text
from tsq.home import programs
from tsq.home.paths import Home
from tsq.linux import files
from tsq.snapshot import redirect
from tsq.snapshot.choosing import ancestors, files_to_copy, version_of, work_tree_at
from tsq.snapshot.copy import (
    BYTECODE,
    Copy,
    Manifest,
    Stamp,
    fingerprint,
    is_within,
    stamp,
    stamp_of,
)
from tsq.snapshot.links import link_new_names
from tsq.snapshot.sending import Listing, Store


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


def _fill(
    copy: Copy, is_tracked: dict[str, bool], cwd: str, put: Callable[[str], tuple[bytes, Stamp]]
) -> tuple[Manifest, str]:
    """Make a copy of these files. Return its manifest, and a hash of its code and settings.

    `put` copies one, and returns a hash of it with the stamp of its original.
    """
    root = copy.root
    for directory in (root, *sorted(ancestors(is_tracked, root))):
        os.makedirs(copy.inside(directory), exist_ok=True)
    digest, originals = hashlib.blake2b(digest_size=16), {}
    for path, tracked in is_tracked.items():
        name = path.removeprefix(root)
        content, originals[name] = put(path)
        if tracked or is_source(name) or os.access(copy.inside(path), os.X_OK):
            digest.update(to_bytes(name) + b"\0" + content)
    # On another machine, the work tree may have code that is no part of what was sent.
    link_new_names(copy, copy.contents().directories, set() if copy.manifest.found else None)
    os.makedirs(copy.inside(cwd), exist_ok=True)
    scripts = [name for name in originals if _is_a_shell_script(copy.tree + name)]
    rewritten = [name for name in scripts if _keep_script_to_the_copy(copy, copy.tree + name)]
    manifest = copy.manifest._replace(
        rewritten=rewritten,
        files={name: fingerprint(os.lstat(copy.tree + name)) for name in originals},
        originals=originals,
        untracked=[path.removeprefix(root) for path, tracked in is_tracked.items() if not tracked],
    )
    return manifest, digest.hexdigest()


def _new_copy(home: Home, root: str, **more: Any) -> Copy:
    os.makedirs(home.snapshots, mode=0o700, exist_ok=True)
    place = f"{home.snapshots}/{os.urandom(6).hex()}"
    return Copy(place, Manifest(root, root.lstrip("/"), {}, is_mirrored=True, **more))


def _made(
    copy: Copy, fill: Callable[[], tuple[Manifest, str]], commit: str | None, dirty: bool
) -> Snapshot:
    try:
        manifest, digest = fill()
        files.write_json(f"{copy.place}.json", pack(manifest), durable=True)
    except OSError as error:
        shutil.rmtree(copy.place, ignore_errors=True)
        raise TsqError(f"--snapshot: cannot copy {error.filename}: {error.strerror}") from None
    return {
        "name": os.path.basename(copy.place),
        "root": copy.root,
        "path": copy.tree,
        "commit": commit,
        "dirty": dirty,
        "digest": digest,
    }


def take(home: Home, cwd: str) -> Snapshot:
    """Copy the work tree that `cwd` is in."""
    root, cwd, is_tracked = work_tree_at(home, cwd)
    copy = _new_copy(
        home, root, git_directory=worktree.git(root, "rev-parse", "--absolute-git-dir")
    )

    def put(path: str) -> tuple[bytes, Stamp]:
        original = stamp(os.lstat(path))
        return _copy_file(copy, path), original

    def fill() -> tuple[Manifest, str]:
        chosen = {path: is_tracked[path] for path in files_to_copy(is_tracked, root)}
        return _fill(copy, chosen, cwd, put)

    return _made(copy, fill, *version_of(root))


def take_sent(home: Home, listing: Listing, makes_its_root: bool) -> Snapshot:
    """Make a copy of a work tree that another machine has sent."""
    root, store = listing["root"], Store(home)
    sent = {f"{root}/{each['name']}": each for each in listing["files"]}
    if root == "/" or not is_within(listing["cwd"], root):
        raise TsqError("--snapshot: paths in [hosts] must keep the work tree in one piece")
    found = {path.removeprefix(root): stamp_of(path) or [] for path in sent}
    copy = _new_copy(home, root, found=found)

    def put(path: str) -> tuple[bytes, Stamp]:
        file, inside = sent[path], copy.inside(path)
        if file["link"]:
            os.symlink(file["link"], inside)
        else:
            shutil.copyfile(store.path(file["hash"]), inside)
            os.chmod(inside, file["mode"])
        return bytes.fromhex(file["hash"]) or to_bytes(file["link"]), stamp(os.lstat(inside))

    def fill() -> tuple[Manifest, str]:
        if makes_its_root:
            os.makedirs(listing["cwd"], exist_ok=True)
        return _fill(copy, {path: sent[path]["is_tracked"] for path in sent}, listing["cwd"], put)

    return _made(copy, fill, listing["commit"], listing["dirty"])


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

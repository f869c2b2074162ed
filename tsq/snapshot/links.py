"""Brings a copy up to date with what is not frozen: the data and outputs of its work tree."""

import contextlib
import os

from tsq import worktree
from tsq.core.errors import TsqError
from tsq.core.task.sources import is_code
from tsq.snapshot.copy import BYTECODE, Contents, Copy, Ledger, is_within, stamp_of

PLACEHOLDERS = {".gitkeep", ".keep", ".gitignore"}
_BYTES_THAT_TELL_TEXT = 8000  # As many as git looks at.


def is_binary(path: str) -> bool:
    """Return whether a file is data that no person edits. A program or a library is not."""
    if os.path.islink(path) or is_code(path):
        return False
    with open(path, "rb") as file:
        start = file.read(_BYTES_THAT_TELL_TEXT)
    return b"\0" in start and not start.startswith(b"\x7fELF")


def _later_code(directory: str, names: set[str]) -> set[str]:
    """Return those of these new names that are the user's later work, and no data or output."""
    code = {name for name in names if is_code(name)}
    packages = (name for name in names if "." not in name)
    code.update(name for name in packages if os.path.exists(f"{directory}/{name}/__init__.py"))
    with contextlib.suppress(TsqError):  # A node may have no git.
        if code:
            code -= worktree.ignored_among(directory, code)
        for path in worktree.tracked_among(directory, names):
            if os.path.basename(path) not in PLACEHOLDERS:
                code.add(path.partition("/")[0])
    return code


def link_new_names(copy: Copy, directories: list[str], given_up: set[str] | None = None) -> None:
    """Link the copy to each name that these directories of the work tree have, and it lacks.

    `given_up` is None for a copy that has just been made, and so can lack no code.
    """
    for directory in directories:
        try:
            names = set(os.listdir(directory or "/")) - set(os.listdir(copy.inside(directory)))
        except OSError:  # It is gone, or is a directory above that may not be listed.
            continue
        if is_within(directory, copy.root):
            names -= {".git", BYTECODE}
            if names and given_up is not None:
                names -= _later_code(directory, names)
        for path in (f"{directory}/{name}" for name in names):
            if not copy.name_of(path) or path in (given_up or ()):
                copy.link(path)


def drop_dead_links(copy: Copy, contents: Contents) -> None:
    """Remove the links to what is gone. Nothing could be made under their names."""
    for path, target in contents.links.items():
        if path == target and not os.path.lexists(path):
            os.unlink(copy.inside(path))


def _outdated(copy: Copy, contents: Contents) -> dict[str, list[int] | None]:
    """Return the files that have changed in the work tree alone, with their stamps there."""
    found = {}
    for path, status in contents.files.items():
        before = (copy.manifest.found or copy.manifest.originals).get(copy.name_of(path) or "")
        if before is None or not copy.is_as_copied(path, status):
            continue
        if (stamp_of(path) or []) != list(before):
            found[path] = stamp_of(path)
    return found


def give_up_outdated(copy: Copy, contents: Contents, ledger: Ledger, parents: list[Copy]) -> None:
    """Let the work tree's outputs stand for their copies, where they have changed since.

    An earlier run's model may have been copied, and a job's parent has now written a new one.
    `parents` are the snapshots of the jobs that it waits for, whose files are known. Those of any
    other job are told from the user's own edits by what they look like.
    """
    outdated = _outdated(copy, contents)
    written = [each.read_ledger().written for each in parents] if outdated else []
    with_outputs = {os.path.dirname(path) for path in outdated if not copy.is_the_users(path)}
    tracked = set(copy.manifest.files) - set(copy.manifest.untracked)
    with_outputs -= {os.path.dirname(copy.root + name) for name in tracked} | {copy.root}
    for path, now in outdated.items():
        is_a_parents = any(now == list(each.get(path, ())) for each in written)
        is_beside_an_output = os.path.dirname(path) in with_outputs and not is_code(path)
        looks_like_one = not copy.is_the_users(path) or (now and is_binary(copy.inside(path)))
        if is_a_parents or is_beside_an_output or looks_like_one:
            os.unlink(copy.inside(path))
            ledger.given_up.append(path)
            if now:
                copy.link(path)

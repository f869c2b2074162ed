"""Makes a snapshot job's Python run the copy's code, and write to the work tree.

That holds for editable installs too. It runs in the job's Python, which may be old, and has no tsq.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _is_within(path: str, directory: str) -> bool:
    return (path + "/").startswith(directory + "/")


def _split_copy(copy: str) -> "tuple[str, str]":
    """Split a copy's path into the directory of all snapshots, and its own snapshot's."""
    before, marker, rest = copy.partition("/snapshots/")
    return before + marker, before + marker + rest.split("/")[0]


def _out_of_other_copy(path: str, root: str, copy: str) -> str:
    """Turn a path in another job's copy into the same path in the work tree.

    While one job's `uv sync` has the environment point at its copy, another job may start.
    """
    all_snapshots, _ = _split_copy(copy)
    if not path.startswith(all_snapshots) or _is_within(path, copy):
        return path
    mirrored = path[len(_split_copy(path)[1]) :]
    return mirrored if _is_within(mirrored, root) else path


def _in_copy(value: "Any", root: str, copy: str) -> "Any":
    """Move a path, or a list of them, from the work tree to the copy. Return all else as it is."""
    if isinstance(value, list):
        return [_in_copy(each, root, copy) for each in value]
    if not (isinstance(value, str) and value.startswith("/")):
        return value
    value = _out_of_other_copy(value, root, copy)
    for path in (value, os.path.realpath(value)):
        if _is_within(path, root) and not _is_within(path, copy):
            moved = copy + path[len(root) :]
            # Only the copy is looked at, since the work tree's own files may be gone by now. What
            # git ignores is not copied: the copy's links lead back to it.
            is_copied = os.path.realpath(moved).startswith(os.path.realpath(copy))
            if is_copied and (os.path.exists(moved) or os.path.exists(moved + ".py")):
                return moved
    return value


def _redirect(root: str, copy: str) -> None:
    """Point `sys.path` and the import hooks of editable installs at the copy."""
    sys.path[:] = _in_copy(sys.path, root, copy)
    # The import hooks of setuptools, Hatch and others keep dicts of where each package is.
    for finder in sys.meta_path:
        module = sys.modules.get(getattr(finder, "__module__", ""))
        if module and "editable" in module.__name__:
            for name, table in [*vars(module).items(), *vars(finder).items()]:
                if isinstance(table, dict) and not name.startswith("__"):
                    table.update({key: _in_copy(each, root, copy) for key, each in table.items()})


def _redirect_later_paths(root: str, copy: str) -> None:
    """Have a `sys.path.append` of the work tree import from the copy too."""

    def find_in_copy(entry: str) -> "Any":
        moved = _in_copy(entry, root, copy)
        if moved != entry:
            for hook in sys.path_hooks[1:]:
                try:
                    return hook(moved)
                except ImportError:
                    continue
        raise ImportError(entry)  # The next hook is asked.

    sys.path_hooks.insert(0, find_in_copy)


def _move_to_the_copy(root: str, copy: str) -> None:
    """Go to the copy, and run its script, if a Makefile or the like has named the work tree's."""
    directory = os.getcwd()
    if _in_copy(directory, root, copy) != directory:
        os.chdir(_in_copy(directory, root, copy))
    script = getattr(sys, "argv", [""])[0]
    words = list(getattr(sys, "orig_argv", ()))
    if _in_copy(script, root, copy) != script and script in words:
        words[words.index(script)] = _in_copy(script, root, copy)
        os.execv(sys.executable, [sys.executable, *words[1:]])


def keep_to(root: str, copy: str) -> None:
    _move_to_the_copy(root, copy)
    _redirect(root, copy)
    _redirect_later_paths(root, copy)
    is_mirrored = copy.endswith(root)  # A snapshot of 0.1.0 has only the work tree itself.
    top_of_copy, top = (copy[: -len(root)], "") if is_mirrored else (copy, root)
    place = top_of_copy if is_mirrored else os.path.dirname(copy)
    __import__("tsq_write_through").install(place, top_of_copy, top)

"""Has a snapshot job's Python make its directories in the work tree itself, and link to them.

Its outputs are then on the right disk and can be watched at once, and two jobs cannot both take
`version_0`. Python would refuse to treat such a link as a directory, so this does that for it.

It runs in the job's Python, which may be old, and has no tsq.
"""

import builtins
import functools
import io
import os
import shutil

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_LINK_MARK = "/./"  # As in tsq/snapshot/copy.py.
_unlink = os.unlink  # As it is before it is taken over.


class _Wrapper:
    """Stands for a built-in function. Unlike a Python function, it is never bound as a method."""

    def __init__(self, original: "Any", replacement: "Any", module: str) -> None:
        functools.update_wrapper(self, original)
        self.__module__ = module
        self._original, self._replacement = original, replacement

    def __call__(self, *arguments: "Any", **keywords: "Any") -> "Any":
        is_relative_to_a_descriptor = any(
            name.endswith("dir_fd") and value is not None for name, value in keywords.items()
        )
        if is_relative_to_a_descriptor or not arguments:
            return self._original(*arguments, **keywords)
        return self._replacement(self._original, *arguments, **keywords)

    def __reduce__(self) -> "Any":
        """Be pickled by name, as the function itself would be."""
        return vars(self)["__name__"]


class _Mirror:
    def __init__(self, top_of_copy: str, top: str) -> None:
        self._top_of_copy, self._top = os.path.realpath(top_of_copy), top

    def _locate(self, path: "Any") -> "tuple[str, str] | None":
        """Return a name in one of the copy's own directories, with the path that it stands for."""
        if not isinstance(path, (str, bytes, os.PathLike)):
            return None
        directory, name = os.path.split(os.fsdecode(path).rstrip("/"))
        directory = os.path.realpath(directory)
        if name in ("", ".", "..", "__pycache__"):
            return None
        if not (directory + "/").startswith(self._top_of_copy + "/"):
            return None
        inside = directory + "/" + name
        return inside, self._top + inside[len(self._top_of_copy) :]

    def _link(self, path: "Any") -> "tuple[str, str] | None":
        """Like `_locate`, but only for one of tsq's links that is where tsq put it."""
        found = self._locate(path)
        if not (found and os.path.islink(found[0])):
            return None
        return found if os.path.normpath(os.readlink(found[0])) == found[1] else None

    def _new_name(self, path: "Any") -> "tuple[str, str] | None":
        """Like `_locate`, but only for a name that is new in a directory of both trees."""
        found = self._locate(path)
        if not found or os.path.lexists(found[0]):
            return None
        return found if all(os.path.isdir(os.path.dirname(each)) for each in found) else None

    @staticmethod
    def _make_link(inside: str, outside: str) -> None:
        directory, name = os.path.split(outside)
        try:
            os.symlink(directory.rstrip("/") + _LINK_MARK + name, inside)
        except FileExistsError:
            pass  # Another job of the sweep was quicker.

    def mkdir(self, original: "Any", path: "Any", *arguments: "Any", **keywords: "Any") -> None:
        found = self._new_name(path) or self._link(path)
        if not found:
            original(path, *arguments, **keywords)
            return
        try:
            original(found[1], *arguments, **keywords)
        finally:
            if os.path.isdir(found[1]):  # Even if it was there already, which is an error.
                self._make_link(*found)

    def remove(self, original: "Any", path: "Any", *arguments: "Any", **keywords: "Any") -> None:
        """Stand for `os.rmdir`, `os.unlink` or `shutil.rmtree`."""
        found = self._link(path)
        original(found[1] if found else path, *arguments, **keywords)
        if found and not os.path.lexists(found[1]):
            _unlink(found[0])

    def rename(self, original: "Any", source: "Any", *rest: "Any", **keywords: "Any") -> None:
        moved = self._link(source)
        if not (moved and len(rest) == 1):
            original(source, *rest, **keywords)
            return
        (target,) = rest
        destination = self._new_name(target) or self._link(target)
        if destination is None and self._locate(target):  # It replaces something that is frozen.
            original(source, target, **keywords)
            return
        original(moved[1], destination[1] if destination else target, **keywords)
        _unlink(moved[0])
        if destination:
            self._make_link(*destination)

    def open(self, original: "Any", file: "Any", *arguments: "Any", **keywords: "Any") -> "Any":
        """A file that is appended to may be one that the jobs of other snapshots add to as well."""
        mode = arguments[0] if arguments else keywords.get("mode", "r")
        found = self._new_name(file) if isinstance(mode, str) and "a" in mode else None
        if found:
            self._make_link(*found)
        return original(file, *arguments, **keywords)


def install(top_of_copy: str, top: str) -> None:
    """Take over the functions. `top` is the directory that `top_of_copy` mirrors, with "" for /."""
    mirror = _Mirror(top_of_copy, top)
    replacements: list[tuple[Any, str, Any]] = [
        (os, "mkdir", mirror.mkdir),
        (os, "rmdir", mirror.remove),
        (os, "unlink", mirror.remove),
        (os, "remove", mirror.remove),
        (shutil, "rmtree", mirror.remove),
        (os, "rename", mirror.rename),
        (os, "replace", mirror.rename),
        (io, "open", mirror.open),
    ]
    for module, name, replacement in replacements:
        original = getattr(module, name)
        wrapper = _Wrapper(original, replacement, module.__name__)
        setattr(module, name, wrapper)
        if original in os.supports_dir_fd:
            os.supports_dir_fd.add(wrapper)
    vars(builtins)["open"] = io.open

"""Has a snapshot job's Python treat tsq's links as the directories and files that they lead to.

It also makes new directories in the work tree itself, and links to them. Outputs are then on the
right disk and can be watched at once, and two jobs cannot both take `version_0`.

It runs in the job's Python, which may be old, and has no tsq. `tsq/snapshot/tools.py` does the same
for the shell's tools.
"""

import builtins
import errno
import functools
import io
import os
import shutil
import stat
import threading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    # A name in one of the copy's own directories, and the work tree's path that it stands for.
    Place = tuple[str, str]

_LINK_MARK = "/./"  # As in tsq/snapshot/copy.py.
# These are taken over below, and this module needs them as they were.
_unlink, _symlink, _replace, _scandir = os.unlink, os.symlink, os.replace, os.scandir
_lstat, _rmtree = os.lstat, shutil.rmtree


class _State(threading.local):
    is_resolving = False  # `realpath` is at work, and must see the links.


_state = _State()


def _islink(path: "Any") -> bool:
    try:
        return stat.S_ISLNK(_lstat(path).st_mode)
    except OSError:
        return False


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
        if not arguments and "path" in keywords:
            arguments = (keywords.pop("path"),)
        if is_relative_to_a_descriptor or not arguments:
            return self._original(*arguments, **keywords)
        return self._replacement(self._original, *arguments, **keywords)

    def __reduce__(self) -> "Any":
        """Be pickled by name, as the function itself would be."""
        return vars(self)["__name__"]


class _Entry:
    """A directory's entry for one of tsq's links. It answers as what the link leads to would."""

    def __init__(self, entry: "os.DirEntry[Any]") -> None:
        self._entry, self.name, self.path = entry, entry.name, entry.path

    def __fspath__(self) -> "Any":
        return self.path

    def __getattr__(self, name: str) -> "Any":
        if name in ("is_dir", "is_file", "stat"):
            return lambda follow_symlinks=True: getattr(self._entry, name)()
        return (lambda: False) if name == "is_symlink" else getattr(self._entry, name)


class _Entries:
    """What `os.scandir` returns, for one of the copy's own directories."""

    def __init__(self, entries: "list[Any]") -> None:
        self._entries = iter(entries)

    def __iter__(self) -> "_Entries":
        return self

    def __next__(self) -> "Any":
        return next(self._entries)

    __enter__ = __iter__

    def close(self, *_: object) -> None:
        self._entries = iter(())

    __exit__ = close


def _make_link(inside: str, outside: str) -> None:
    directory, name = os.path.split(outside)
    try:
        _symlink(directory.rstrip("/") + _LINK_MARK + name, inside)
    except FileExistsError:
        pass  # Another job of the sweep was quicker.


def _move_across_filesystems(source: "Any", target: "Any") -> None:
    """Do as a rename would: a reader of the target sees all of it, or none."""
    arriving = os.fsdecode(target).rstrip("/") + f".tsq-arriving-{os.getpid()}"
    if os.path.isdir(source):
        shutil.copytree(source, arriving, symlinks=True)
    else:
        shutil.copy2(source, arriving)
    _replace(arriving, target)
    (_rmtree if os.path.isdir(source) else _unlink)(source)


class _Mirror:
    def __init__(self, place: str, top_of_copy: str, top: str) -> None:
        self._place, self._top_of_copy, self._top = place, os.path.realpath(top_of_copy), top

    def _outside(self, directory: str) -> "str | None":
        directory = os.path.realpath(directory)
        if not (directory + "/").startswith(self._top_of_copy + "/"):
            return None
        return self._top + directory[len(self._top_of_copy) :]

    def _locate(self, path: "Any") -> "Place | None":
        if not isinstance(path, (str, bytes, os.PathLike)):
            return None
        directory, name = os.path.split(os.fsdecode(path).rstrip("/"))
        outside = None if name in ("", ".", "..", "__pycache__") else self._outside(directory)
        if outside is None:
            return None
        return os.path.join(os.path.realpath(directory), name), outside + "/" + name

    def _link(self, path: "Any") -> "Place | None":
        """Like `_locate`, but only for one of tsq's links that is where tsq put it."""
        found = self._locate(path)
        if not (found and _islink(found[0])):
            return None
        return found if os.path.normpath(os.readlink(found[0])) == found[1] else None

    def _was_in_the_copy(self, outside: str) -> bool:
        """Ask the snapshot's two records, which `tsq/snapshot/copy.py` describes."""
        import json

        try:
            with open(self._place + ".json") as file, open(self._place + ".ledger") as other:
                manifest, ledger = json.load(file), json.load(other)
        except (OSError, ValueError):
            return True
        copied = (manifest["root"] + name + "/" for name in manifest["files"])
        return outside in ledger["links"] or any(each.startswith(outside + "/") for each in copied)

    def _new_name(self, path: "Any") -> "Place | None":
        """Like `_locate`, but only for a new name that can be made in the work tree instead."""
        found = self._locate(path)
        if not found or os.path.lexists(found[0]):
            return None
        if not all(os.path.isdir(os.path.dirname(each)) for each in found):
            return None
        # What the job has deleted in the copy may still be in the work tree. It must stay gone.
        return None if os.path.lexists(found[1]) and self._was_in_the_copy(found[1]) else found

    def mkdir(self, original: "Any", path: "Any", *arguments: "Any", **keywords: "Any") -> None:
        found = self._new_name(path) or self._link(path)
        if not found:
            original(path, *arguments, **keywords)
            return
        try:
            original(found[1], *arguments, **keywords)
        finally:
            if os.path.isdir(found[1]):  # Even if it was there already, which is an error.
                _make_link(*found)

    def remove(self, original: "Any", path: "Any", *arguments: "Any", **keywords: "Any") -> None:
        found = self._link(path)
        original(found[1] if found else path, *arguments, **keywords)
        if found and not os.path.lexists(found[1]):
            _unlink(found[0])

    def rmtree(self, original: "Any", path: "Any", *arguments: "Any", **keywords: "Any") -> None:
        is_the_copys_own = self._locate(path) and os.path.isdir(path) and not _islink(path)
        for entry in list(_scandir(path)) if is_the_copys_own else ():
            if entry.is_dir() and (self._link(entry.path) or not entry.is_symlink()):
                self.rmtree(original, entry.path, *arguments, **keywords)
            elif self._link(entry.path):
                self.remove(_unlink, entry.path)
        self.remove(original, path, *arguments, **keywords)

    def rename(self, original: "Any", source: "Any", *rest: "Any", **keywords: "Any") -> None:
        if len(rest) != 1:
            original(source, *rest, **keywords)
            return
        (target,) = rest
        moved = self._link(source)
        is_from_the_work_tree = moved or not self._locate(source)
        destination = self._link(target) or (
            self._new_name(target) if is_from_the_work_tree else None
        )
        if moved and not destination and self._locate(target):  # It replaces what is frozen.
            moved = None
        paths = (moved[1] if moved else source), (destination[1] if destination else target)
        try:
            original(*paths, **keywords)
        except OSError as error:
            if error.errno != errno.EXDEV or not any(map(self._locate, paths)):
                raise
            _move_across_filesystems(*paths)  # Without a snapshot, they would be on one.
        if moved:
            _unlink(moved[0])
        if destination:
            _make_link(*destination)

    def symlink(self, original: "Any", target: "Any", *arguments: "Any", **keywords: "Any") -> None:
        """Lead a link to the work tree, so that it outlasts the copy."""
        is_absolute = isinstance(target, (str, os.PathLike)) and os.path.isabs(target)
        if is_absolute and arguments and not self._locate(arguments[0]):
            inside = os.fsdecode(target)
            if inside.startswith(self._top_of_copy + "/"):
                target = self._top + inside[len(self._top_of_copy) :]
        original(target, *arguments, **keywords)

    def lstat(self, original: "Any", path: "Any", **keywords: "Any") -> "Any":
        status = original(path, **keywords)
        if stat.S_ISLNK(status.st_mode) and not _state.is_resolving:
            found = self._link(path)
            return original(found[1]) if found else status
        return status

    def realpath(self, original: "Any", *arguments: "Any", **keywords: "Any") -> "Any":
        """Resolve to the work tree's own path, which stays right when the copy has gone."""
        was_resolving, _state.is_resolving = _state.is_resolving, True
        try:
            return original(*arguments, **keywords)
        finally:
            _state.is_resolving = was_resolving

    def scandir(self, original: "Any", path: "Any") -> "Any":
        is_a_path = isinstance(path, (str, bytes, os.PathLike))
        if not is_a_path or self._outside(os.fsdecode(path)) is None:
            return original(path)
        with original(path) as entries:
            found = list(entries)
        return _Entries([_Entry(e) if e.is_symlink() and self._link(e.path) else e for e in found])

    def open(self, original: "Any", file: "Any", *arguments: "Any", **keywords: "Any") -> "Any":
        """A file that is appended to may be one that the jobs of other snapshots add to as well."""
        mode = arguments[0] if arguments else keywords.get("mode", "r")
        found = self._new_name(file) if isinstance(mode, str) and "a" in mode else None
        if found:
            _make_link(*found)
        return original(file, *arguments, **keywords)


def install(place: str, top_of_copy: str, top: str) -> None:
    """Take over the functions. `top` is the directory that `top_of_copy` mirrors, with "" for /."""
    mirror = _Mirror(place, top_of_copy, top)
    replacements: list[tuple[Any, str, Any]] = [
        (os, "mkdir", mirror.mkdir),
        (os, "rmdir", mirror.remove),
        (os, "unlink", mirror.remove),
        (os, "remove", mirror.remove),
        (os, "rename", mirror.rename),
        (os, "replace", mirror.rename),
        (os, "symlink", mirror.symlink),
        (os, "scandir", mirror.scandir),
        (os, "lstat", mirror.lstat),
        (os.path, "realpath", mirror.realpath),
        (shutil, "rmtree", mirror.rmtree),
        (io, "open", mirror.open),
    ]
    for module, name, replacement in replacements:
        original = getattr(module, name)
        wrapper = _Wrapper(original, replacement, module.__name__)
        setattr(module, name, wrapper)
        for supported in (os.supports_dir_fd, os.supports_fd):
            if original in supported:
                supported.add(wrapper)
    vars(builtins)["open"] = io.open

"""Hashes the source of what a call refers to by name, so that `once` notices an edit."""

import dis
import functools
import hashlib
import os
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator

_INSTALLED = ("site-packages", "dist-packages")


def file_of(value: object) -> str | None:
    """Return the source of this module, or of the one that defines this function or class."""
    module = value
    if issubclass(type(value), type | types.FunctionType):  # `isinstance` would wake a lazy proxy.
        module = sys.modules.get(str(value.__module__))
    if not issubclass(type(module), types.ModuleType):
        return None
    path = vars(module).get("__file__") or ""
    # What `__main__` defines is pickled whole, and a new tsq changes no result.
    is_left_out = vars(module)["__name__"].partition(".")[0] in ("__main__", "tsq")
    return path if path.endswith(".py") and not is_left_out else None


def _is_the_users_own(path: str) -> bool:
    is_installed = any(part in _INSTALLED for part in path.split(os.sep))
    return not is_installed and not path.startswith(sysconfig.get_path("stdlib"))


def _imports(code: types.CodeType) -> Iterator[tuple[int, str]]:
    """Yield the level and the name of all that this code may import, even inside a function."""
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for place, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":  # The two steps before it load its operands.
            level, members, module = (each.argval for each in steps[place - 2 : place + 1])
            for member in ("", *(members or ())):
                yield level, f"{module}.{member}".strip(".")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _imports(constant)


def files_imported_by(code: types.CodeType) -> Iterator[str]:
    """Yield the files of the user's own modules that this code imports. Nothing is imported."""
    for level, name in set(_imports(code)):
        package = os.path.join(os.path.dirname(code.co_filename), *[".."] * (level - 1))
        parts = name.split(".")
        for top in (
            [package] if level else filter(_is_the_users_own, map(os.path.abspath, sys.path))
        ):
            for depth in range(len(parts) if parts[0] != "tsq" else 0):
                stem = os.path.normpath(os.path.join(top, *parts[: depth + 1]))
                yield from filter(os.path.isfile, (f"{stem}.py", f"{stem}/__init__.py"))


@functools.lru_cache(maxsize=1024)
def _read(path: str, *_what_changes_with_it: int) -> tuple[bytes, list[str]]:
    """Return a file's hash, and the files that it imports if it is the user's own."""
    with open(path, "rb") as file:
        source = file.read()
    imported = []
    if _is_the_users_own(path):
        imported = list(files_imported_by(compile(source, path, "exec", dont_inherit=True)))
    return hashlib.blake2b(source).digest(), imported


def digest(paths: Iterable[str]) -> bytes:
    """Hash these files, and all of the user's own that they import, however indirectly."""
    hashes: dict[str, bytes] = {}
    to_read = list(filter(os.path.isfile, paths))
    while to_read:
        if (path := os.path.abspath(to_read.pop())) not in hashes:
            status = os.stat(path)
            hashes[path], imported = _read(path, status.st_size, status.st_ctime_ns)
            to_read += imported
    return b"".join(sorted(hashes.values()))
